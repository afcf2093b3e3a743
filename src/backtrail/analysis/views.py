"""Runs and steps as plain JSON data: the one shape that `--json`, MCP and the web API share."""

from typing import TYPE_CHECKING, Any

from msgspec import to_builtins

from backtrail.model.formatting import iso_time
from backtrail.model.run import Attempt, Run, Span, Step, Timed

if TYPE_CHECKING:
    from backtrail.store.base import RunSummary

View = dict[str, Any]


def summary_view(summary: "RunSummary") -> View:
    """A run in a list."""
    return {**to_builtins(summary), "started_at": iso_time(summary.started_at)}


def run_view(run: Run) -> View:
    """A run with its steps. Its size follows the conversation's, however often that was resent."""
    return {**run_outline(run), "steps": [step_view(step) for step in run.steps]}


def run_outline(run: Run) -> View:
    """A run without its steps."""
    return {
        "id": run.id,
        "name": run.name,
        "status": run.status,
        **_times(run),
        "llm_calls": len(run.llm_steps),
        "tool_calls": len(run.tool_steps),
        **_fields(run, "input_tokens output_tokens cost_usd"),
        "unpriced_steps": len(run.unpriced_steps),
        **_fields(run, "trace_id origin parent_run_id session_id user_id tags metadata"),
        **_fields(run, "input answer reason error scores"),
        "replayable": not run.obstacles,
        "obstacles": to_builtins(run.obstacles),
        "spans": [_span_view(span) for span in run.spans],
    }


def step_view(step: Step) -> View:
    """A step in a list. A model call's `input` is the messages that it adds to the run."""
    return {
        "step": step.number,
        **_fields(step, "kind name status"),
        "input": to_builtins(step.prompt.new_messages) if step.prompt else step.input,
        "output": to_builtins(step.reply.message) if step.reply else step.output,
        "attempts": len(step.attempts),
        **_times(step),
        **_fields(step.usage, "input_tokens output_tokens"),
        **_fields(step, "estimated_input_tokens cost_usd first_token_ms error"),
        "finish_reason": step.reply.finish_reason if step.reply else None,
        "injected": [attempt.injected for attempt in step.attempts if attempt.injected],
        **_fields(step, "estimated inferred incomplete served_from requested_by id parent_id code"),
    }


def step_detail(step: Step) -> View:
    """One step in full. A model call's `input` is every message that it sent."""
    view = step_view(step) | {
        "attempt_log": [_attempt_view(attempt) for attempt in step.attempts],
        "events": [{"type": note.type, **_fields(note, "ts attrs metrics")} for note in step.notes],
        **_fields(step, "call_id attrs"),
    }
    if step.prompt:
        view |= {
            "input": to_builtins(list(step.prompt.messages)),
            "tools": to_builtins(list(step.prompt.tools)),
            **_fields(step.prompt, "params prompt_hash schema_hash"),
            **_fields(step.usage, "cache_read_tokens cache_write_tokens reasoning_tokens"),
        }
    return view


def _span_view(span: Span) -> View:
    return _fields(span, "id parent_id name kind status") | _times(span)


def _attempt_view(attempt: Attempt) -> View:
    return _fields(attempt, "status error injected") | _times(attempt)


def _times(timed: Timed) -> View:
    return {"started_at": iso_time(timed.started_at), "duration_ms": timed.duration_ms}


def _fields(source: object, names: str) -> View:
    view: View = to_builtins({name: getattr(source, name) for name in names.split()})
    return view
