"""The shipped alerts, in the real promtool, on series scraped from a collector each minute."""

import json
import random
import subprocess

import pytest
import yaml

from support.go_collector import TOOLS, needs_tool
from support.program import REPOSITORY
from tests.retry_traces import Trace

pytestmark = needs_tool("promtool", ".tools/prometheus/installed")
RULES, MINUTES = REPOSITORY / "deploy/alerts.yaml", 40


def checkout(number, is_down, draw):
    """A gateway tries three times, and so does the service behind it."""
    fails = ["Timeout"] * 3
    if is_down:
        return Trace(number).nested(("POST /pay", fails), ("charge", fails))
    return Trace(number).nested(("POST /pay", [None]), ("charge", [*fails[: draw.random() < 0.1], None]))


def recorded(collector, outage):
    """Sixteen checkouts a minute."""
    series, draw = {}, random.Random(1)
    for minute in range(MINUTES):
        traces = (checkout(1 + 16 * minute + n, minute in outage, draw) for n in range(16))
        collector.offer(*(span for trace in traces for span in trace.spans()))
        collector.advance(60)
        collector.deliver()
        for line in collector.get("/metrics").text.splitlines():
            if line.startswith("otel_bridge_"):
                name, _, value = line.rpartition(" ")
                series.setdefault(name, ["_"] * MINUTES)[minute] = value
    return [{"series": name, "values": " ".join(values)} for name, values in series.items()]


@pytest.mark.parametrize(
    ("outage", "firing"), [((), ()), (range(15, 20), (16, 20, 25))], ids=["quiet", "outage"]
)
def test_only_an_outage_fires_and_only_the_storm_alert(bench, tmp_path, caplog, outage, firing):
    storm = 'ALERTS{alertname="OtelBridgeRetryStorm",alertstate="firing",operation="charge",service="app",'
    checks = [
        {
            "expr": "ALERTS",
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": storm + 'severity="warning"}', "value": 1}] * (minute in firing),
        }
        for minute in (5, 14, 16, 20, 25, 35)
    ]
    test = {"interval": "1m", "input_series": recorded(bench().serve(running=False), outage)}
    file = tmp_path / "test.yaml"
    file.write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test | {"promql_expr_test": checks}]})
    )
    done = subprocess.run([TOOLS / "prometheus/usr/bin/promtool", "test", "rules", file], capture_output=True)
    assert done.returncode == 0, json.dumps((done.stdout + done.stderr).decode())
    logged = "retry storm: POST /pay [app] x3 > charge [app] x3 made 9 calls, as in graph 0"
    assert (logged in caplog.text) == bool(outage)
