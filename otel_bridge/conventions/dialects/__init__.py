"""Where each instrumentation keeps a call's input and output. The first that matches fills a slot."""

from otel_bridge.conventions.dialects import genai, logfire
from otel_bridge.conventions.dialects.dialect import Dialect

LANGFUSE = Dialect(
    input=("langfuse.observation.input", "langfuse.trace.input"),
    output=("langfuse.observation.output", "langfuse.trace.output"),
)
VERCEL_AI = Dialect(
    input=("ai.prompt.messages", "ai.prompt"),
    output=(
        "ai.response.text + ai.response.object + ai.response.toolCalls",
        "ai.result.text + ai.result.object + ai.result.toolCalls",
    ),
)
VERCEL_AI_VALUES = Dialect(
    input=("ai.toolCall.args", "ai.toolCall.input", "ai.value", "ai.values"),
    output=("ai.toolCall.result", "ai.toolCall.output", "ai.embedding", "ai.embeddings"),
    always_json=True,
)
MLFLOW = Dialect(input=("mlflow.spanInputs",), output=("mlflow.spanOutputs",), always_json=True)
OPENLLMETRY_ENTITIES = Dialect(
    input=("traceloop.entity.input",), output=("traceloop.entity.output",), always_json=True
)
OPENLLMETRY = Dialect(
    input=("gen_ai.prompt.N", "llm.prompts.N", "gen_ai.prompt"),
    output=("gen_ai.completion.N", "llm.completions.N", "gen_ai.completion"),
)
OPENINFERENCE = Dialect(
    input=("input.value", "llm.input_messages.N"),
    output=("output.value", "llm.output_messages.N", "retrieval.documents.N"),
    mime_types={"input.value": "input.mime_type", "output.value": "output.mime_type"},
)

DIALECTS = (
    LANGFUSE,
    VERCEL_AI,
    VERCEL_AI_VALUES,
    *logfire.DIALECTS,
    MLFLOW,
    OPENLLMETRY_ENTITIES,
    OPENINFERENCE,
    OPENLLMETRY,
    genai.DIALECT,
    logfire.REQUEST_DATA,
)
