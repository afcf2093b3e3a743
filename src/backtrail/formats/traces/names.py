"""What each dialect calls things. In each list, the first name that a span has wins.

The dialects are OpenTelemetry GenAI (`gen_ai.`), OpenInference (`llm.`, `input.`, `tool.`), OpenLLMetry
(`traceloop.`), Vercel AI (`ai.`), MLflow, Langfuse, Logfire, Pydantic AI, and Google's ADK (`gcp.`).
"""

import re


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


RUN_ID = "backtrail.run.id"
"""One trace can hold several of Backtrail's own runs."""

KIND = _names("""
    backtrail.span.kind langfuse.observation.type openinference.span.kind mlflow.spanType ai.operationId
    gen_ai.operation.name traceloop.span.kind llm.request.type langsmith.span.kind mcp.method.name
""")
KINDS = {
    word: kind
    for kind, words in {
        "llm": """llm chat_model generation chat completion text_completion generate_content
            ai.generatetext.dogenerate ai.streamtext.dostream ai.generateobject.dogenerate
            ai.streamobject.dostream""",
        "tool": "tool execute_tool ai.toolcall tools/call",
        "agent": "agent invoke_agent ai.generatetext ai.streamtext ai.generateobject ai.streamobject",
        "guardrail": "guardrail",
        "handoff": "handoff",
        "node": "node",
        "retriever": "retriever retrieval reranker rerank",
        "embedding": "embedding embeddings ai.embed ai.embed.doembed ai.embedmany ai.embedmany.doembed",
        "span": "chain workflow invoke_workflow task create_agent evaluator prompt fetch_response",
    }.items()
    for word in words.split()
}
IMPLIED_KINDS = {
    "gen_ai.tool.name": "tool",
    "pydantic_ai.all_messages": "agent",
    "all_messages_events": "agent",
    "gen_ai.request.model": "llm",
    "llm.model_name": "llm",
    "request_data": "llm",
}
"""For a span that states no kind, by an attribute that it has."""
PHASE = re.compile(r"((?:tool|backend)\.[\w.]+)\.(start|success|error|finish)-[0-9]+")
"""BeeAI writes a span for each phase of a call, and says so in its name."""

INPUT = _names("""
    langfuse.observation.input input.value traceloop.entity.input mlflow.spanInputs ai.prompt
    gen_ai.input.messages gen_ai.prompt gen_ai.retrieval.query.text reranker.query langfuse.trace.input
""")
OUTPUT = _names("""
    langfuse.observation.output output.value traceloop.entity.output mlflow.spanOutputs ai.response.text
    ai.response.object final_result gen_ai.output.messages gen_ai.completion gen_ai.retrieval.documents
    langfuse.trace.output
""")
AGENT_NAME = _names("gen_ai.agent.name agent.name agent_name ai.telemetry.functionId traceloop.entity.name")

TOOL_NAME = _names("gen_ai.tool.name tool.name ai.toolCall.name traceloop.entity.name")
TOOL_CALL_ID = _names("gen_ai.tool.call.id tool.id tool_call.id ai.toolCall.id")
TOOL_INPUT = (
    *_names("gen_ai.tool.call.arguments tool_arguments ai.toolCall.args gcp.vertex.agent.tool_call_args"),
    *INPUT,
)
TOOL_OUTPUT = (
    *_names("gen_ai.tool.call.result tool_response ai.toolCall.result gcp.vertex.agent.tool_response"),
    *OUTPUT,
)

MODEL = _names("""
    gen_ai.request.model langfuse.observation.model.name llm.request.model_name llm.model_name ai.model.id
    mlflow.llm.model embedding.model_name
""")
RESPONSE_MODEL = _names("gen_ai.response.model llm.response.model_name ai.response.model")
RESPONSE_ID = _names("gen_ai.response.id ai.response.id")
PROVIDER = _names("""
    gen_ai.provider.name llm.provider ai.model.provider mlflow.llm.provider gen_ai.system llm.system
""")
HOST = ("server.address",)
PARAMETERS = _names("llm.invocation_parameters langfuse.observation.model.parameters")
PARAMETER = {
    f"gen_ai.request.{name}": name
    for name in _names("temperature max_tokens top_p top_k seed stream frequency_penalty presence_penalty")
}
SYSTEM = ("gen_ai.system_instructions",)
PROMPT = (
    *_names("gen_ai.input.messages ai.prompt.messages mlflow.chat.messages gcp.vertex.agent.llm_request"),
    "llm.prompts",
    *INPUT,
    "request_data",
)
REPLY = (*_names("gen_ai.output.messages gcp.vertex.agent.llm_response response_data"), *OUTPUT)
REPLY_CALLS = ("ai.response.toolCalls",)
REPLY_REASONING = ("ai.response.reasoning",)
TOOLS = _names("gen_ai.tool.definitions ai.prompt.tools mlflow.chat.tools")
FINISH_REASON = _names("""
    gen_ai.response.finish_reasons llm.finish_reason ai.response.finishReason anthropic.message.stop_reason
""")
FINISH_REASONS = {
    **dict.fromkeys(_names("stop end_turn stop_sequence"), "stop"),
    **dict.fromkeys(_names("tool_calls tool_call tool-calls tool_use function_call"), "tool_calls"),
    **dict.fromkeys(_names("length max_tokens max_output_tokens"), "length"),
    **dict.fromkeys(_names("content_filter content-filter safety refusal"), "content_filter"),
}
FIRST_TOKEN_MS = {"gen_ai.response.time_to_first_chunk": 1000, "ai.response.msToFirstChunk": 1}
"""With the factor that gives milliseconds."""

NUMBERED = {
    "llm.input_messages": "prompt",
    "gen_ai.prompt": "prompt",
    "llm.output_messages": "reply",
    "gen_ai.completion": "reply",
    "llm.tools": "tools",
    "llm.request.functions": "tools",
}
"""Lists that are flattened into attributes, as in `gen_ai.prompt.0.role`."""
DOCUMENT = re.compile(r"(?:retrieval\.|reranker\.output_)documents\.([0-9]{1,9})\.document\.(\w+)")
WRAPPER_KEYS = frozenset(_names("message message_content tool_call tool"))
"""Parts of OpenInference's flattened names that add nothing."""

USAGE = {
    "input_tokens": _names("""
        gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt ai.usage.inputTokens
        ai.usage.promptTokens ai.usage.tokens
    """),
    "output_tokens": _names("""
        gen_ai.usage.output_tokens gen_ai.usage.completion_tokens llm.token_count.completion
        ai.usage.outputTokens ai.usage.completionTokens
    """),
    "cache_read_tokens": _names("""
        gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens
        gen_ai.usage.details.cache_read_tokens llm.token_count.prompt_details.cache_read
        ai.usage.inputTokenDetails.cacheReadTokens ai.usage.cachedInputTokens
    """),
    "cache_write_tokens": _names("""
        gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens
        gen_ai.usage.cache_creation_input_tokens gen_ai.usage.details.cache_write_tokens
        llm.token_count.prompt_details.cache_write ai.usage.inputTokenDetails.cacheWriteTokens
    """),
    "reasoning_tokens": _names("""
        gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens llm.usage.reasoning_tokens
        gen_ai.usage.details.reasoning_tokens llm.token_count.completion_details.reasoning
        ai.usage.reasoningTokens
    """),
    "total_tokens": _names("""
        gen_ai.usage.total_tokens llm.usage.total_tokens llm.token_count.total ai.usage.totalTokens
    """),
}
LANGFUSE_USAGE = "langfuse.observation.usage_details"
USAGE_OBJECTS = (LANGFUSE_USAGE, "mlflow.chat.tokenUsage")
USAGE_KEYS = {
    "input_tokens": _names("input input_tokens prompt_tokens promptTokens"),
    "output_tokens": _names("output output_tokens completion_tokens completionTokens"),
    "cache_read_tokens": _names("""
        cache_read_input_tokens input_cache_read input_cached_tokens prompt_details.cache_read
        prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens
    """),
    "cache_write_tokens": _names("""
        cache_creation_input_tokens input_cache_creation input_cache_write prompt_details.cache_write
    """),
    "reasoning_tokens": _names("""
        output_reasoning output_reasoning_tokens completion_details.reasoning
        completion_tokens_details.reasoning_tokens output_tokens_details.reasoning_tokens
    """),
    "total_tokens": _names("total total_tokens totalTokens"),
}
"""Inside one of `USAGE_OBJECTS`."""
COST_PARTS = _names("llm.cost.prompt llm.cost.completion")
COST = _names("""
    langfuse.observation.cost_details gen_ai.usage.cost llm.cost.total operation.cost mlflow.llm.cost
""")

RUN_LABELS = {
    "name": _names("langfuse.trace.name mlflow.traceName"),
    "session_id": _names("""
        session.id langfuse.session.id gen_ai.conversation.id traceloop.association.properties.session_id
        ai.telemetry.metadata.sessionId
    """),
    "user_id": _names("""
        user.id langfuse.user.id traceloop.association.properties.user_id ai.telemetry.metadata.userId
    """),
    "tags": _names("langfuse.trace.tags tag.tags logfire.tags"),
}
STATUS = "backtrail.status"
NOISE = _names("input.mime_type output.mime_type logfire.json_schema")
"""They only describe how other attributes are encoded."""

MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
CHOICE_EVENT = "gen_ai.choice"
DETAILS_EVENTS = _names("""
    gen_ai.client.inference.operation.details gen_ai.content.prompt gen_ai.content.completion
""")
"""Their attributes belong to the model call."""
SCORE_EVENT = "gen_ai.evaluation.result"
