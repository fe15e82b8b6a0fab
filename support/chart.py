"""Renders the Helm chart, and makes what it renders runnable on loopback.

Functions take the chart's values as keywords: `router_config(mode="kafka", kafka={"brokers": [address]})`.
"""

import json
import re
import subprocess
import tempfile

import yaml

from support.go_collector import TOOLS, needs_tool
from support.program import REPOSITORY, environment

CHART = REPOSITORY / "deploy/helm/otel-bridge"
KUBERNETES = TOOLS / "kubernetes/bin"
NAME = "otel-bridge"
ANY_PORT = "127.0.0.1:0"
_REQUIRED = {"endpoint": "http://127.0.0.1:4320"}

needs_helm = needs_tool("Helm", ".tools/kubernetes/installed")


def helm(*arguments, kubeconfig=None, **values):
    """It sees no cluster but that of `kubeconfig`, and nothing of the user's."""
    with tempfile.TemporaryDirectory() as home:
        inherited = {k: v for k, v in environment().items() if not k.startswith(("HELM_", "KUBE", "XDG_"))}
        from_input = () if arguments[0] == "rollback" else ("--values", "-")
        return subprocess.run(
            [KUBERNETES / "helm", *map(str, arguments), *from_input],
            input=json.dumps(_REQUIRED | values),
            capture_output=True,
            text=True,
            env=inherited | {"HOME": home, "KUBECONFIG": str(kubeconfig or f"{home}/none")},
            timeout=120,
        )


def render(**values):
    """The objects, by kind and name."""
    outcome = helm("template", NAME, CHART, **values)
    assert outcome.returncode == 0, outcome.stderr
    return objects_in(outcome.stdout)


def objects_in(text):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def router_config(addresses=(), queues=(), **values):
    """The routers' configuration, listening on any port, with its disk in its working folder.

    `addresses[n]` stands for replica n's Service, and `queues[n]` for the port of its queue.
    """
    text = render(**values)["ConfigMap", f"{NAME}-router"]["data"]["config.yaml"]
    text = re.sub(rf"{NAME}-(\d+)\.\w+\.svc:4317", lambda service: addresses[int(service[1])], text)
    text = re.sub(r"127\.0\.0\.1:20(\d{3})\b", lambda queue: queues[int(queue[1])], text)
    config = yaml.safe_load(text.replace("/var/lib/router/", ""))
    for listener in *config["receivers"]["otlp"]["protocols"].values(), config["extensions"]["health_check"]:
        listener["endpoint"] = ANY_PORT
    [reader] = config["service"]["telemetry"]["metrics"]["readers"]
    reader["pull"]["exporter"]["prometheus"] |= {"host": "127.0.0.1", "port": 0}
    return config


class Pod:
    """Does a kubelet's part for one of our pods: `arguments` and `variables` are then ready to run.

    Volumes appear under `root`, which is the pod's own. `secrets` has each Secret's keys and values.
    """

    def __init__(self, objects, owner, name, root, *, secrets=None, grpc=ANY_PORT):
        spec = objects[owner]["spec"]["template"]["spec"]
        [self.container] = spec["containers"]
        self._root, self._secrets = root, secrets or {}
        self._mounts = {mount["name"]: mount["mountPath"] for mount in self.container["volumeMounts"]}
        for path in self._mounts.values():
            (root / path[1:]).mkdir(parents=True, exist_ok=True)
        for volume in spec["volumes"]:
            for file, text in self._files(objects, volume).items():
                (root / self._mounts[volume["name"]][1:] / file).write_text(text)
        self.variables = {}
        for variable in self.container["env"] or ():
            self.variables[variable["name"]] = self._value(variable, name)
        self.arguments = [
            re.sub(r"(0\.0\.0\.0|\[::\]):\d+", ANY_PORT, self._moved(argument).replace("0.0.0.0:4317", grpc))
            for argument in self.container["args"]
        ]

    def _moved(self, text):
        return re.sub("|".join(self._mounts.values()), lambda path: f"{self._root}{path[0]}", text)

    def _files(self, objects, volume):
        if "configMap" in volume:
            files = objects["ConfigMap", volume["configMap"]["name"]]["data"]
            return {file: self._moved(text) for file, text in files.items()}
        if secret := volume.get("secret"):
            return {
                item["path"]: self._secrets[secret["secretName"]][item["key"]] for item in secret["items"]
            }
        return {}

    def _value(self, variable, pod_name):
        if "value" in variable:
            return re.sub(
                r"\$\((\w+)\)", lambda name: self.variables[name[1]], self._moved(variable["value"])
            )
        if reference := variable["valueFrom"].get("secretKeyRef"):
            return self._secrets[reference["name"]][reference["key"]]
        return {"metadata.name": pod_name}[variable["valueFrom"]["fieldRef"]["fieldPath"]]


def replica(objects, ordinal, root, **options):
    return Pod(objects, ("StatefulSet", NAME), f"{NAME}-{ordinal}", root, **options)


def drain_job(objects, ordinal, root, **options):
    name = f"{NAME}-drain-{ordinal}"
    return Pod(objects, ("Job", name), name, root, **options)
