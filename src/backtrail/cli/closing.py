"""What `backtrail run` says once the program has ended."""

from collections.abc import Iterator, Sequence

from backtrail.model import formatting
from backtrail.model.run import Run, total
from backtrail.store.base import RunSummary


def closing_lines(summaries: Sequence[RunSummary], runs: Sequence[Run]) -> Iterator[str]:
    if not runs:
        yield "nothing was recorded: the command made no model call and called no decorated function."
        return
    if all("command" in run.attrs and not _saw_python(run) for run in runs):
        yield "no Python process was recorded. Python needs Backtrail installed, and no -I, -E or -S."
    elif not any(run.steps for run in runs) and all(run.status == "ok" and not run.spans for run in runs):
        yield "no model call or tool call was seen. `backtrail doctor` lists the libraries that are recorded."
    if runs[0].attrs.get("faults"):
        from backtrail.policies.faults import unmatched_warning

        # With many runs, a target is amiss only if none of them called it.
        warnings = [unmatched_warning(run) for run in runs]
        if all(warnings):
            yield str(warnings[0])
    yield _summary(summaries, runs)


def _saw_python(run: Run) -> bool:
    return bool(run.steps) or any(event.type == "process.start" for event in run.events)


def _summary(summaries: Sequence[RunSummary], runs: Sequence[Run]) -> str:
    last = summaries[0]
    parts = [formatting.count(sum(run.llm_calls + run.tool_calls for run in summaries), "step")]
    if any(run.llm_calls for run in summaries):
        tokens = total(count for run in summaries for count in (run.input_tokens, run.output_tokens))
        parts.append("tokens unknown" if tokens is None else f"{formatting.tokens(tokens)} tokens")
        cost = total(run.cost_usd for run in summaries)
        partly = "at least " * any(run.unpriced_steps for run in runs)
        parts.append("unpriced" if cost is None else partly + formatting.cost(cost))
    if runs[0].attrs.get("seed_source") == "drawn":
        parts.append(f"seed {runs[0].attrs['seed']}")
    if len(summaries) > 1:
        return f"recorded {len(summaries)} runs: {', '.join(parts)}. Next: backtrail ls"
    status = "" if last.status == "ok" else f" ({last.status})"
    verb = "show" if last.status == "ok" and last.health != "unhealthy" else "why"
    return f"recorded {formatting.short_id(last.id)}{status}: {', '.join(parts)}. Next: backtrail {verb} last"
