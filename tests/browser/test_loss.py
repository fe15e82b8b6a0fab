"""What a graph's page says of what the graph lacks."""

import re

import pytest

from support import otlp
from support.local_server import closing, opening, step, step_open
from support.program import ANY_PORTS, Program, run_python
from tests.browser.graphs import path, span, timed, with_slots

# The root ends, and the app exits while a task that it began is still in its second step.
APP = """
import sys, time
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from otel_bridge import ExecutionGraphProcessor

provider = TracerProvider(resource=Resource({"service.name": "shop"}))
provider.add_span_processor(ExecutionGraphProcessor(sys.argv[1], open_after=0.01))
tracer = provider.get_tracer("app")
with tracer.start_as_current_span("checkout"):
    task = tracer.start_span("send receipt")
time.sleep(1)
upload = tracer.start_span("upload", trace.set_span_in_context(task))
time.sleep(0.05)
provider.force_flush()
sys.exit()
"""


@pytest.fixture
def header(page):
    return page.locator(".graph-header")


def test_a_real_app_that_exits_in_mid_run_shows_where_it_stopped(served, page, header, details, expect):
    done = run_python("-c", APP, served.server.url)
    assert done.returncode == 0, done.stderr
    (graph,) = served.get("/v1/traces")["traces"]
    assert graph["status"] == "ok"
    page.goto(f"{served.server.url}/?graph={graph['trace_id']}")
    expect(header.locator(".notice")).to_have_text(
        [re.compile("^2 steps never ended. The graph closed during upload. Usually the app exited")]
    )
    expect(header.locator(".state")).to_have_text("Unfinished")
    expect(header.locator(".about")).to_contain_text(re.compile(r"≥\s[\d.]+ s"))
    header.get_by_role("link", name="upload").click()
    expect(details).to_contain_text("StatusUnfinishedPresumed serviceshop")


def test_a_missing_span_that_arrives_late_is_no_longer_lost(tmp_path, page, header, names, expect):
    waits = ("--settle", "0.1", "--max-wait", "0.1", "--orphan-wait", "0.1")
    collector = Program("collect", *ANY_PORTS, "--data-dir", tmp_path, *waits)
    try:
        collector.post(otlp.request(otlp.span(1), otlp.span(3, 2))).raise_for_status()
        page.goto(f"{collector.server_url}/?graph={otlp.TRACE:032x}")
        expect(header).to_contain_text(re.compile("1 lost.*1 span missing"))
        collector.post(otlp.request(otlp.span(2, 1))).raise_for_status()
        expect(names).to_have_text(["s1", "s2", "s3"])
        expect(header).to_contain_text("1 missing span arrived late")
        expect(header).not_to_contain_text("lost")
    finally:
        collector.stop()


def test_each_cause_is_given_for_its_own_share_of_the_loss(view, served, header, names, expect):
    notices = header.locator(".notice strong")
    placeholders = [step_open(at, name="(missing span)") for at in (path(), path(0), path(1))]
    view(*placeholders, step(path(0, 0), name="a"), step_open(path(1, 0), name="b"), closing(records_lost=3))
    expect(names).to_have_text(["(missing span)", "a", "(missing span)", "b"])
    known = ["1 step never ended.", "2 spans missing."]
    expect(notices).to_have_text(known)
    served.send(closing(records_lost=5))
    expect(notices).to_have_text([*known, "At least 2 other records lost."])
    expect(header).to_contain_text(re.compile("not known from the graph.*tenant's quota"))
    served.send(closing(truncated=True))
    expect(notices).to_have_text([*known, "Truncated. At least 2 other records lost."])
    expect(header).not_to_contain_text("not known from the graph")


def test_a_graph_that_only_reports_loss_blames_no_parent(view, header, expect):
    view(opening(), step_open(name="(missing span)"), closing(records_lost=4))
    expect(header.locator(".notice strong")).to_have_text(["At least 4 records lost."])


def test_a_running_step_has_its_parents_service(view, page, details, expect):
    view(
        opening(tags={"service.name": "shop"}),
        step_open(name="job"),
        *with_slots(step(path(0), **timed(1, 1)), logs=span(service="billing")),
        step_open(path(0, 0), name="charge"),
    )
    expect(page.locator(".badge.service")).to_have_text(["shop", "billing"])
    page.get_by_role("treeitem", name="charge").click()
    expect(details).to_contain_text("Presumed servicebilling")
