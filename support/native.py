"""Places the same spans with and without the native module's plans, to compare the bytes."""

from unittest import mock

import msgspec

from otel_bridge.assembly import step_writer
from otel_bridge.assembly.assembler import END_OF_TIME, Assembler, Trace
from otel_bridge.counters import Counters
from otel_bridge.settings import WaitSettings
from otel_bridge.statistics.attempts import PlacedAttempts
from otel_bridge.statistics.fold import Statistics


def assemblers(settings):
    """The one that is shipped, the reference, and one that redacts every span without searching first."""
    with mock.patch.object(step_writer, "IS_BUILT", False):
        reference, thorough = (Assembler(settings, WaitSettings()) for _ in range(2))
    thorough._rules.translator.redactor.reads_every_span = True
    return Assembler(settings, WaitSettings()), reference, thorough


def placed(assembler, *batches):
    """The records, ledger, counts and statistics after each batch of one trace's spans is placed in turn."""
    trace, counters, entries = Trace(), Counters(attempts=PlacedAttempts()), []
    for spans in batches:
        trace.waiting.add_spans(spans, trace.ledger, counters)
        entries += assembler.advance(trace, END_OF_TIME, counters)
    if counters.error:
        raise counters.error
    statistics = Statistics(1000)
    statistics.add_placed(counters.attempts)
    return entries, msgspec.structs.astuple(trace.ledger), counters.by_name(), statistics.operations


def assert_placed_alike(trio, *batches):
    shipped, reference, thorough = (placed(assembler, *batches) for assembler in trio)
    assert shipped == reference
    assert reference == thorough
