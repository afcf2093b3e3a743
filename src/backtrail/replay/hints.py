"""What to tell of a replay beside its verdict: the likely causes, or what it leaves unproved."""

from collections.abc import Iterator

from backtrail.jsontext import dumps
from backtrail.model.formatting import excerpt
from backtrail.model.run import Run
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.replay.aftermath import Effects, end_labels, seen
from backtrail.replay.difference import Difference
from backtrail.replay.printed import OUTPUT
from backtrail.replay.tape import redaction_of


def likely_causes(
    recorded: Run, replayed: Run, difference: Difference | None, effects: Effects
) -> Iterator[str]:
    if difference and difference.only_order:
        yield (
            "Only the order differs. The likely cause is a set, whose order changes from process to process, "
            "or results that are collected as they finish. Sort them."
        )
    if difference and difference.path == OUTPUT and recorded.tool_steps:
        yield "Served tools change nothing in the process. If this line depends on that, mark them live=True."
    if unbound := _unbound_stand_ins(recorded, replayed):
        differing = f"{difference.recorded} {difference.live}" if difference else ""
        unbound.sort(key=lambda stand_in: stand_in not in differing)
        yield (
            f"Redaction may be the cause: the program was given {unbound[0]} in place of a value that it "
            f"never sent. If it computes on that value, give it: --value '{unbound[0]}=VALUE'"
        )
    if redaction_of(recorded).get("kinds") != redaction_of(replayed).get("kinds"):
        yield "Redaction may be the cause: its rules are not those that the run was recorded with."
    for target in effects.blocked[:1]:
        # The kernel's seal is set before the program can say which of its tools are live now.
        tool = _newly_live(recorded, replayed)
        fix = f"If {tool} made it, add --live-tools={tool}" if tool else "Make it inside a tool"
        yield f"A connection to {target} was blocked. {fix}, or add --allow-host {target}"
    if tools := effects.live_tools:
        yield f"A tool that ran for real may have given another result this time: {', '.join(tools[:5])}."
    elif started := [process for process in effects.processes if "python" not in process.lower()]:
        held = "may have been" if started[0] in effects.unguarded else "was"
        yield (
            f"The program started `{excerpt(started[0], 60)}`, which {held} refused its connections, and "
            "whose output was not recorded. Start it inside a @backtrail.tool, or add --allow-host HOST"
        )
    was, now = (run.attrs.get("packages") or {} for run in (recorded, replayed))
    if changed := [
        f"{name} {was[name]} → {now[name]}" for name in was if now.get(name, was[name]) != was[name]
    ]:
        yield f"Packages have changed: {', '.join(changed[:5])}."
    was, now = (run.attrs.get("git_commit") for run in (recorded, replayed))
    if was and now and was != now:
        yield f"It was recorded at commit {was[:8]}, and this is {now[:8]}."


def caveats(recorded: Run, replayed: Run, effects: Effects, *, is_whole: bool) -> Iterator[str]:
    """None is a divergence: libraries report home, and download what they have not cached yet."""
    for target in effects.blocked[:1]:
        yield (
            f"The program went on without {target}, so what it does with that connection was not replayed. "
            f"Make the connection inside a tool, or add --allow-host {target}"
        )
    for command in effects.unguarded[:1]:
        yield f"`{excerpt(command, 60)}` could have connected anywhere. Its connections are not listed."
    served = {label for call in replayed.io_calls for label in end_labels(call, "served_from")}
    if is_whole and (skipped := [call.name for call in recorded.io_calls if call.id not in served]):
        yield f"Recorded HTTP calls that were not made again: {', '.join([*dict.fromkeys(skipped)][:5])}."


def _newly_live(recorded: Run, replayed: Run) -> str | None:
    was, now = (
        {step.name for step in run.tool_steps if step.attrs.get("live")} for run in (recorded, replayed)
    )
    return min(now - was, default=None)


def _unbound_stand_ins(recorded: Run, replayed: Run) -> list[str]:
    served = [step for step in (*replayed.steps, *replayed.io_calls) if step.served_from]
    texts = [bytes(attempt.end.body) for step in served for attempt in step.attempts if attempt.end]
    texts += [bytes(event.body) for event in recorded.events if event.type == "stdin"]
    texts += [dumps(recorded.input)] * ("entry" in replayed.attrs)
    found = dict.fromkeys(stand_in.text for text in texts for stand_in in find_stand_ins(text.decode()))
    bound = set(seen(replayed, "stand_ins"))
    return [text for text in found if text not in bound]
