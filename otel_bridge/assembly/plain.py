"""Sets up the native short cut for plain spans: those that ended well, and that no rule singles out.

Placing one takes no decision: it gets the next ordinal under its parent. `place` goes through a placing's
spans in order, and returns the position of the first that it leaves to `positions.py`: one that the caller
singled out, that is near a limit, or that might hold a secret.
"""

from otel_bridge.assembly.ledger import DEEPEST_PARENT, Node
from otel_bridge.assembly.step_writer import StepWriter
from otel_bridge.assembly.times import LONGEST_US
from otel_bridge.conventions.plans import Plan
from otel_bridge.conventions.shapes import Shape
from otel_bridge.conventions.translation import Translator, step_name
from otel_bridge.native import speedups
from otel_bridge.records.kinds import STEP_CAP
from otel_bridge.settings import GraphSettings
from otel_bridge.spans import Span


def plain_placer(
    settings: GraphSettings, translator: Translator, steps: StepWriter
) -> "speedups.PlainPlacer | None":
    if not steps.native or translator.redactor.reads_every_span:
        return None

    def plan_of(span: Span, shape: Shape) -> Plan | None:
        return None if shape.has_secret_keys else translator.plan(span, shape, (), False)

    limits = STEP_CAP, DEEPEST_PARENT, LONGEST_US
    return speedups.PlainPlacer(steps.native, Node, plan_of, step_name, settings.redact_defaults, *limits)
