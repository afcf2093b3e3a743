"""Commands to copy. The reader's shell is not the server's, so each is spelled for all that differ."""

import re
import shlex

from backtrail.jsontext import dumps
from backtrail.model.run import Run, Step
from backtrail.shell import windows_word

_LONGEST_TYPED_RESULT = 160
_ACTIVE_ON_WINDOWS = re.compile(r'\\([\\"])|([%!$`“”„])')
"""What cmd, PowerShell or the splitting of arguments would act on, even between double quotes."""


def fork_commands(run: Run, step: Step) -> dict[str, str]:
    """By the name of the shell. A short result is spelled out, ready to be changed."""
    fork = f"fork {run.id} --at {step.number}"
    result = dumps(step.output).decode() if step.kind == "tool" and step.status == "ok" else ""
    if not (0 < len(result) <= _LONGEST_TYPED_RESULT and result.isprintable()):
        return {"sh": f"backtrail {fork}"}
    commands = {"sh": f"backtrail {fork} --result {shlex.quote(result)}"}
    if shlex.quote(result) != result:
        fork += f" --result {_for_windows(result)}"
        # PowerShell 5 drops the quotes inside an argument without `--%`, and from 7.3 it splits one with it.
        commands |= {"PowerShell 5": f"backtrail --% {fork}", "cmd, PowerShell 7": f"backtrail {fork}"}
    return commands


def _for_windows(json_text: str) -> str:
    """No quoting stops all expansion there, but JSON can spell any character of a string by its number."""
    inert = _ACTIVE_ON_WINDOWS.sub(lambda found: f"\\u{ord(found[1] or found[2]):04x}", json_text)
    return windows_word(inert)
