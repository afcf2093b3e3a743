"""Shows a fork's model calls as they were sent. The journal keeps them as the program made them."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from backtrail.assemble.prompts import text_hash
from backtrail.model.messages import History, Message, Prompt
from backtrail.model.run import Run


def apply_edits(run: Run) -> None:
    fork = run.attrs.get("fork")
    if not isinstance(fork, dict) or not isinstance(edit := fork.get("edit"), dict):
        return
    system = _NewSystem(str(edit.get("system")))
    for step in run.llm_steps:
        end = step.attempts[-1].end
        if step.prompt is None or end is None:
            continue
        changes: dict[str, Any] = {
            name: edit[name] for name in end.attrs.get("sent_with", ()) if name in edit
        }
        if changes.pop("system", None) is not None:
            system.put_in(step.prompt)
        step.prompt.params |= changes
        if "model" in changes and "protocol" in step.attrs:
            step.name = str(changes["model"])


class _NewSystem:
    """Takes the place of each prompt's system messages. The rest stay windows on what the prompts share."""

    def __init__(self, text: str) -> None:
        self._message = Message("system", text)
        self._opening = History.of([self._message])
        self._unsent = [self._message]
        self._positions: dict[int, tuple[Sequence[Message], list[int]]] = {}

    def put_in(self, prompt: Prompt) -> None:
        windows = []
        prompt.size += self._message.size
        for pool, window in prompt.messages.windows:
            positions, start = self._systems_in(pool), window.start
            for at in positions[bisect_left(positions, start) : bisect_left(positions, window.stop)]:
                windows.append((pool, range(start, at)))
                prompt.size, start = prompt.size - pool[at].size, at + 1
            windows.append((pool, range(start, window.stop)))
        prompt.messages = self._opening + History(windows)
        prompt.prompt_hash = text_hash(self._message.text.encode())
        prompt.new_messages = self._unsent + [m for m in prompt.new_messages if m.role != "system"]
        self._unsent = []

    def _systems_in(self, pool: Sequence[Message]) -> list[int]:
        # The pool is held too, so that no other can come to have its id.
        if id(pool) not in self._positions:
            self._positions[id(pool)] = pool, [at for at, m in enumerate(pool) if m.role == "system"]
        return self._positions[id(pool)][1]
