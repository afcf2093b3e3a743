"""Shows a fork's model calls as they were sent. The journal keeps them as the program made them."""

from typing import Any

from backtrail.assemble.prompts import text_hash
from backtrail.model.messages import History, Message, Prompt
from backtrail.model.run import Run


def apply_edits(run: Run) -> None:
    fork = run.attrs.get("fork")
    if not isinstance(fork, dict) or not isinstance(edit := fork.get("edit"), dict):
        return
    system, is_new = Message("system", str(edit.get("system"))), True
    for step in run.llm_steps:
        end = step.attempts[-1].end
        if step.prompt is None or end is None:
            continue
        changes: dict[str, Any] = {
            name: edit[name] for name in end.attrs.get("sent_with", ()) if name in edit
        }
        if changes.pop("system", None) is not None:
            _replace_system(step.prompt, system, is_new)
            is_new = False
        step.prompt.params |= changes
        if "model" in changes and "protocol" in step.attrs:
            step.name = str(changes["model"])


def _replace_system(prompt: Prompt, system: Message, is_new: bool) -> None:
    messages = [system, *(message for message in prompt.messages if message.role != "system")]
    prompt.size += sum(message.size for message in messages) - sum(
        message.size for message in prompt.messages
    )
    prompt.messages, prompt.prompt_hash = History.of(messages), text_hash(system.text.encode())
    prompt.new_messages = [system] * is_new + [m for m in prompt.new_messages if m.role != "system"]
