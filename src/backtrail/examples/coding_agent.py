"""A coding agent that guesses at a fix, and fails its tests until it reaches the turn limit."""

from typing import Any

import backtrail
from backtrail.examples.support.arithmetic import evaluate
from backtrail.examples.support.options import read_options

CASES = {0: 32, 100: 212, -40: -40}
source = {"to_fahrenheit": "celsius * 9 / 5 + 23"}


@backtrail.tool
def read_spec() -> str:
    """Read what the function is meant to do."""
    return "to_fahrenheit(celsius): water freezes at 32 degrees Fahrenheit, and boils at 212."


# Both run for real in a replay or a fork: they touch only `source`, and the tests must see each edit.
@backtrail.tool(live=True)
def edit(expression: str) -> str:
    """Replace what to_fahrenheit(celsius) returns with an arithmetic expression."""
    source["to_fahrenheit"] = expression
    return "saved"


@backtrail.tool(live=True)
def run_tests() -> dict[str, Any]:
    """Run the tests."""
    passed = [evaluate(source["to_fahrenheit"], celsius=given) == wanted for given, wanted in CASES.items()]
    return {"success": all(passed), "summary": f"{passed.count(False)} failed, {passed.count(True)} passed"}


if __name__ == "__main__":
    options = read_options(
        __doc__, task=f"Make the tests pass. to_fahrenheit returns {source['to_fahrenheit']}"
    )
    agent = backtrail.Agent(
        options.client,
        model=options.model,
        name="coding_agent",
        system="You are a programmer. Edit, then test.",
        tools=[read_spec, edit, run_tests],
    )
    result = agent.run(options.task)
    print(result.answer or f"No answer ({result.stopped}).")
