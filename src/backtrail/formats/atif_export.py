"""A run as an ATIF trajectory. ATIF rejects unknown keys, so what it has no field for goes in `extra`."""

from datetime import UTC, datetime

from backtrail.errors import BacktrailError
from backtrail.formats.builder import Json, known
from backtrail.formats.chat_export import model_of, tools_of
from backtrail.jsontext import as_text, dumps
from backtrail.model.messages import Message, ToolCall
from backtrail.model.run import Run, Step, total

SCHEMA_VERSION = "ATIF-v1.8"


def write(run: Run) -> bytes:
    if not (steps := _steps(run)):
        raise BacktrailError(f"Run {run.id} has no messages and no steps, and ATIF needs at least one.")
    agent = known(
        name=run.name or "agent",
        version=str(run.attrs.get("git_commit") or "unknown"),
        model_name=model_of(run),
        tool_definitions=tools_of(run) or None,
    )
    totals = known(
        total_prompt_tokens=run.input_tokens,
        total_completion_tokens=run.output_tokens,
        total_cached_tokens=total(step.usage.cache_read_tokens for step in run.steps),
        total_cost_usd=run.cost_usd,
        total_steps=len(steps),
    )
    trajectory = known(
        schema_version=SCHEMA_VERSION,
        session_id=run.session_id,
        trajectory_id=run.id,
        agent=agent,
        steps=[{"step_id": number} | step for number, step in enumerate(steps, 1)],
        final_metrics=totals,
        extra={"status": run.status},
    )
    return dumps(trajectory) + b"\n"


def _steps(run: Run) -> list[Json]:
    # Tools that the program called by itself, and calls that failed, are in no message.
    told = {line.step for line in run.transcript}
    silent = [step for step in reversed(run.steps) if step.number not in told and not step.requested_by]
    steps: list[Json] = []
    askers: dict[str | int | None, Json] = {}
    for line in run.transcript:
        step = run.steps[line.step - 1] if line.step else None
        while step and silent and silent[-1].number < step.number:
            steps.append(_silent_step(silent.pop()))
        message = line.message
        if message.role == "tool" and steps:
            asker = askers.get(step.requested_by) if step else askers.get(message.tool_call_id or "")
            _observe(asker or steps[-1], message.text, message.tool_call_id, step, failed=message.is_error)
            continue
        steps.append(made := _message_step(message, step))
        askers |= {call["tool_call_id"]: made for call in made.get("tool_calls", ())}
        if step:
            askers[step.number] = made
    for step in run.tool_steps:
        if step.number not in told and not step.inferred and (asker := askers.get(step.requested_by)):
            _observe(asker, _result_of(step), step.call_id, step)
    return steps + [_silent_step(step) for step in reversed(silent)]


def _message_step(message: Message, step: Step | None) -> Json:
    text = "\n".join([message.text, *(f"[{media.kind}]" for media in message.media)])
    if message.role != "assistant":
        return {"source": "system" if message.role == "system" else "user", "message": text}
    calls = [_call(call, f"call_{position}") for position, call in enumerate(message.tool_calls, 1)]
    return known(
        source="agent", message=text, reasoning_content=message.reasoning or None, tool_calls=calls or None
    ) | (_measures(step) if step else {"is_copied_context": True})


def _silent_step(step: Step) -> Json:
    made: Json = {"source": "agent", "message": ""}
    if step.kind == "llm":
        return made | _measures(step)
    made |= known(timestamp=_time(step), llm_call_count=0)
    made["tool_calls"] = [_call(ToolCall(step.name, step.input), step.id)]
    _observe(made, _result_of(step), step.id, step)
    return made


def _measures(step: Step) -> Json:
    metrics = known(
        prompt_tokens=step.usage.input_tokens,
        completion_tokens=step.usage.output_tokens,
        cached_tokens=step.usage.cache_read_tokens,
        cost_usd=step.cost_usd,
    )
    error = step.error and f"{step.error.type}: {step.error.message}"
    extra = known(duration_ms=step.duration_ms, error=error)
    return known(timestamp=_time(step), model_name=step.name, metrics=metrics or None, extra=extra or None)


def _call(call: ToolCall, fallback_id: str) -> Json:
    arguments = call.arguments if isinstance(call.arguments, dict) else known(input=call.arguments)
    return {"tool_call_id": call.id or fallback_id, "function_name": call.name, "arguments": arguments}


def _observe(asker: Json, text: str, call_id: str | None, step: Step | None, *, failed: bool = False) -> None:
    """Add a result, which may name only a call of the same step."""
    results = asker.setdefault("observation", {"results": []})["results"]
    answered = {result.get("source_call_id") for result in results}
    waiting = [call for call in asker.get("tool_calls", ()) if call["tool_call_id"] not in answered]
    by_id = (call for call in waiting if call["tool_call_id"] == call_id)
    by_name = (call for call in waiting if step and call["function_name"] == step.name)
    call = next(by_id, None) or next(by_name, None)
    failed = failed or (step is not None and step.status != "ok")
    extra = known(is_error=failed or None, duration_ms=step and step.duration_ms)
    results.append(known(source_call_id=call and call["tool_call_id"], content=text, extra=extra or None))


def _result_of(step: Step) -> str:
    return f"{step.error.type}: {step.error.message}" if step.error else as_text(step.output)


def _time(step: Step) -> str | None:
    return None if step.started_at is None else datetime.fromtimestamp(step.started_at, UTC).isoformat()
