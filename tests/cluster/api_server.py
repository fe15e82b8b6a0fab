"""A Kubernetes API server and its etcd, on loopback. No controller or kubelet runs, so no pod does."""

import contextlib
import json
import secrets
import ssl
import subprocess
import time

import httpx
import trustme

from support.chart import KUBERNETES
from support.ports import held_port
from support.program import environment
from support.waiting import eventually

_COLLECTIONS = {"v1": "/api/v1"}


class ApiServer(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self._directory = directory
        self.kubeconfig = directory / "kubeconfig"

    def start(self):
        store, peer, port = (self.enter_context(held_port()) for _ in range(3))
        store_url, peer_url = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peer}"
        url, token = f"https://127.0.0.1:{port}", secrets.token_hex()
        self.port, self.authority = port, self._write_credentials(url, token)
        self._run(
            *("etcd", "--data-dir=etcd", f"--initial-cluster=default={peer_url}"),
            *(f"--listen-client-urls={store_url}", f"--advertise-client-urls={store_url}"),
            *(f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"),
        )
        self._process = self._run(
            *("kube-apiserver", f"--etcd-servers={store_url}", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--tls-cert-file=server.pem", "--tls-private-key-file=server.pem", "--token-auth-file=tokens"),
            *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
            *(f"--service-account-issuer={url}", "--service-cluster-ip-range=10.96.0.0/24"),
            "--authorization-mode=RBAC",
        )
        trust = ssl.create_default_context(cafile=self.authority)
        headers = {"Authorization": f"Bearer {token}"}
        self._client = httpx.Client(base_url=url, headers=headers, verify=trust, trust_env=False, timeout=60)
        self.callback(self._client.close)
        eventually(self._is_ready, 120)

    def create(self, item, namespace=None, **parameters):
        version = item["apiVersion"]
        within = f"/namespaces/{namespace}" if namespace else ""
        route = f"{_COLLECTIONS.get(version, f'/apis/{version}')}{within}/{item['kind'].lower()}s"
        reply = self._client.post(route, json=item, params={"fieldValidation": "Strict"} | parameters)
        assert reply.status_code == 201, reply.text
        # Pod security objects to a workload's template by a warning only.
        assert "warning" not in reply.headers, reply.headers["warning"]

    def request(self, method, route, **options):
        """None if there is no such object."""
        reply = self._client.request(method, route, **options)
        assert reply.is_success or reply.status_code == 404, reply.text
        return reply.json() if reply.is_success else None

    def complete_job(self, route):
        """Does the job controller's part."""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
        headers = {"Content-Type": "application/merge-patch+json"}
        assert self.request("PATCH", f"{route}/status", json={"status": status}, headers=headers)

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        return name

    def _write_credentials(self, url, token):
        authority, file = trustme.CA(), self._directory / "ca.pem"
        authority.cert_pem.write_to_path(file)
        certificate = authority.issue_cert("127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(self._directory / "server.pem")
        certificate.private_key_pem.write_to_path(self._directory / "key.pem")
        (self._directory / "tokens").write_text(f"{token},tests,1,system:masters\n")
        config = {
            "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": str(file)}}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config | {"current-context": "it"}))
        return file

    def _run(self, program, *arguments):
        with (self._directory / f"{program}.log").open("w") as log:
            command = [KUBERNETES / program, *arguments]
            process = subprocess.Popen(command, cwd=self._directory, stderr=log, env=environment())
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def _is_ready(self):
        assert self._process.poll() is None, (self._directory / "kube-apiserver.log").read_text()[-2000:]
        with contextlib.suppress(httpx.TransportError):
            return self._client.get("/readyz").is_success
        return False
