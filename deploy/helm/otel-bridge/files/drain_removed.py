"""Starts a drain job for each volume that a rollback left without a replica, and waits for them.

Usage: drain_removed.py RESOURCE NAME_PREFIX POD_COUNT. Beside it lie job.json, ca.crt and token.
"""

import json
import os
import re
import ssl
import sys
import time
from pathlib import Path
from typing import Any

import httpx

HERE = Path(__file__).parent


def call(method: str, path: str, *, may_be_absent: bool = False, **options: Any) -> Any:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    reply = httpx.request(
        method,
        httpx.URL(scheme="https", host=host, port=port, path=path),
        # The kubelet replaces the token during a long drain.
        headers={"Authorization": f"Bearer {(HERE / 'token').read_text()}"},
        verify=ssl.create_default_context(cafile=HERE / "ca.crt"),
        trust_env=False,
        timeout=60,
        **options,
    )
    if not (reply.is_success or (may_be_absent and reply.status_code == 404)):
        sys.exit(f"{method} {path}: {reply.status_code} {reply.text}")
    return reply.json()


def has_completed(path: str) -> bool:
    while True:
        for condition in call("GET", path)["status"].get("conditions", ()):
            if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
                return bool(condition["type"] == "Complete")
        time.sleep(1)


def main(resource: str, prefix: str, pod_count: int) -> None:
    template = (HERE / "job.json").read_text()
    namespace = json.loads(template)["metadata"]["namespace"]
    jobs, started = f"/apis/batch/v1/namespaces/{namespace}/jobs", []
    for claim in call("GET", f"/api/v1/namespaces/{namespace}/{resource}")["items"]:
        ordinal = re.fullmatch(f"{re.escape(prefix)}([0-9]+)", claim["metadata"]["name"])
        if ordinal and int(ordinal[1]) >= pod_count and "deletionTimestamp" not in claim["metadata"]:
            job = json.loads(template.replace("@ORDINAL@", ordinal[1]))
            name = job["metadata"]["name"]
            # One of that name may be left from an earlier drain.
            call("DELETE", f"{jobs}/{name}", may_be_absent=True, params={"propagationPolicy": "Background"})
            call("POST", jobs, json=job)
            print(f"started {name}", flush=True)
            started.append(name)
    if failed := [name for name in started if not has_completed(f"{jobs}/{name}")]:
        sys.exit(f"not drained: see the logs of {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
