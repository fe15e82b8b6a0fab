"""Where each instrumentation keeps a call's input and output. The first with content fills a slot."""

import re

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
GENKIT = Dialect(input=("genkit:input",), output=("genkit:output",), always_json=True)
GOOGLE_ADK = Dialect(
    input=("gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.llm_request", "gcp.vertex.agent.data"),
    output=("gcp.vertex.agent.tool_response", "gcp.vertex.agent.llm_response"),
)
MASTRA = Dialect(input=("mastra.*.input",), output=("mastra.*.output",))
SPRING_AI = Dialect(input=("spring.ai.tool.call.arguments",), output=("spring.ai.tool.call.result",))
LIVEKIT = Dialect(
    input=("lk.function_tool.arguments", "lk.chat_ctx", "lk.user_input", "lk.input_text"),
    output=("lk.function_tool.output", "lk.response.text + lk.response.function_calls"),
)
# LiteLLM writes each member of a provider's request and response as `llm.<provider>.<member>`.
LITELLM = Dialect(
    input=("llm.*.system + llm.*.system_instruction + llm.*.messages + llm.*.contents",),
    output=("llm.*.choices", "llm.*.candidates", "llm.*.content"),
    marks=("llm.*.messages", "llm.*.contents", "llm.*.choices"),
)
LITELLM_RESPONSES = Dialect(
    input=("llm.*.instructions + llm.*.input",),
    output=("llm.*.output", "llm.*.data"),
    marks=("llm.*.object", "llm.*.stopReason"),
)
# Names in the GenAI namespace that the conventions never had: OpenLIT's, Sentry's and others'.
GENAI_VARIANTS = Dialect(
    input=("gen_ai.request.messages", "gen_ai.content.prompt", "gen_ai.tool.input", "gen_ai.tool.arguments"),
    output=(
        "gen_ai.response.text + gen_ai.response.tool_calls",
        "gen_ai.content.completion",
        "gen_ai.tool.output",
        "gen_ai.tool.result",
    ),
)

# For a framework that has no row here: its keys' last words. Counts of tokens end in them too.
ANY_INPUT, ANY_OUTPUT = (
    re.compile(rf"(?!.*(?:usage|token|cost|price|size|count))(?:.*\.)?{word}(?:s|_data)?")
    for word in ("input", "output")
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
    GENAI_VARIANTS,
    GENKIT,
    GOOGLE_ADK,
    MASTRA,
    SPRING_AI,
    LIVEKIT,
    LITELLM,
    LITELLM_RESPONSES,
    logfire.REQUEST_DATA,
)
