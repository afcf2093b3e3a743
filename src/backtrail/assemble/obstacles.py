"""Why a run cannot be replayed, and what would fix that."""

from collections.abc import Iterator

from backtrail import values
from backtrail.model.run import Obstacle, Run, Step


def find_obstacles(run: Run) -> list[Obstacle]:
    if "source_format" in run.attrs:
        message = f"It came from {run.attrs['source_format']}, which holds no exact requests and results."
        return [Obstacle("foreign", f"{message} Record it with `backtrail run`.")]
    if (mode := run.attrs.get("content", "full")) != "full":
        return [
            Obstacle("content", f'It was recorded with content = "{mode}". Record it with content = "full".')
        ]
    return [*_gaps(run), *_inferred_tools(run), *_lost_results(run)]


def _gaps(run: Run) -> Iterator[Obstacle]:
    if lost := sum(note.metrics.get("lost_events", 0) for note in run.notes if note.type == "recording.gap"):
        yield Obstacle("gap", f"{lost} of its events were lost or damaged. Record it again.")
    for reason in dict.fromkeys(note.attrs["reason"] for note in run.notes if note.type == "capture.unfit"):
        yield Obstacle("unfit", reason)


def _inferred_tools(run: Run) -> Iterator[Obstacle]:
    watched = {step.name for step in run.tool_steps if not step.inferred}
    inferred = [step for step in run.tool_steps if step.inferred and _has_body(run, step, watched)]
    if inferred:
        names = ", ".join(dict.fromkeys(step.name for step in inferred))
        message = (
            "These tools were only inferred from the model's traffic, so replay cannot hold them back: "
            f"{names}. Put @backtrail.tool on each and record again, or let them run with --live-tools."
        )
        yield Obstacle("inferred", message, inferred[0].number)


def _has_body(run: Run, step: Step, watched: set[str]) -> bool:
    asker = run.steps[step.requested_by - 1] if step.requested_by else None
    if asker and asker.attrs.get("dispatcher") == "backtrail":
        # `backtrail.Agent` records every tool that it runs.
        return False
    offered = asker.prompt.tools if asker and asker.prompt else []
    # A provider's own kind of tool, such as a computer, has no schema, and its calls go by other names.
    unknown = bool(offered) and all(
        tool.name != step.name and (tool.parameters is not None or tool.description) for tool in offered
    )
    never_ran = step.status == "cancelled" and (step.name in watched or run.status == "paused")
    return not (unknown or never_ran or (isinstance(step.input, str) and watched))


def _lost_results(run: Run) -> Iterator[Obstacle]:
    steps = {step.id for step in run.steps}
    for step in run.steps:
        end = step.attempts[-1].end if step.attempts else None
        if end is None or step.parent_id in steps or step.attrs.get("live"):
            continue
        if end.attrs.get("oversized"):
            yield Obstacle(
                "result", f"The response of step {step.number} was too large to record.", step.number
            )
        elif (
            step.status == "ok"
            and b'"$bt"' in bytes(end.body)
            and (lost := values.unrestorable(end.read_body()))
        ):
            message = (
                f"Step {step.number} ({step.name}) returned {lost}. Return plain data, a dataclass or a "
                "Pydantic model, or mark the tool live=True."
            )
            yield Obstacle("result", message, step.number)
