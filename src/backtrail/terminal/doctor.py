"""`backtrail doctor`."""

from backtrail.capture.checkup import Checkup
from backtrail.capture.libraries import Found
from backtrail.terminal.console import stdout_console
from backtrail.terminal.style import fields, heading, next_step
from backtrail.terminal.text import user_text

_TONES = {"tested": "good", "fits": "warn", "unfit": "bad"}
_LABEL_WIDTH = 15


def print_checkup(checkup: Checkup) -> None:
    console = stdout_console()
    size = "nothing recorded yet" if checkup.home_bytes is None else f"{checkup.home_bytes / 1e6:,.1f} MB"
    replays = "" if checkup.content == "full" else ", which does not replay"
    console.print(heading(f"Backtrail {checkup.backtrail}"))
    setup = [
        ("python", f"{checkup.python}, {checkup.executable}"),
        ("data", f"{checkup.home} ({size})"),
        ("store", checkup.store),
        ("content", checkup.content + replays),
    ]
    if checkup.lost_calls:
        setup.append(("lost calls", f"{checkup.lost_calls:,}, for lack of disk space"))
    console.print(fields(setup, _LABEL_WIDTH))
    console.print()
    for found in checkup.libraries:
        console.print(heading(f"{found.name} {found.version}"), user_text(_fit(found), _TONES[found.fit]))
        if found.problem:
            continue
        rows = [("  replays", found.recorded), ("  not held back", found.not_held_back)]
        console.print(fields(rows, _LABEL_WIDTH))
    console.print()
    for problem in checkup.problems:
        console.print(user_text(problem, "bad"))
    if not checkup.problems:
        console.print(next_step("backtrail run -- python agent.py"))


def _fit(found: Found) -> str:
    if found.fit == "tested":
        return "tested"
    return f"{'cannot be hooked' if found.problem else 'fits'}; {found.tested} is the tested version"
