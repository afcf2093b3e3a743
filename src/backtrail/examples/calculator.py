"""A calculator whose model loses the operator: "135 * 28" reaches the tool as "13528".

Asked "請計算 135 乘以 28", it sends "135 28" instead, which is a format error.
"""

import backtrail
from backtrail.examples.support.arithmetic import evaluate
from backtrail.examples.support.options import read_options


@backtrail.tool
def calculate(expression: str) -> float:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers, brackets and + - * /.
    """
    return evaluate(expression)


if __name__ == "__main__":
    options = read_options(__doc__, task="請計算 135 * 28")
    agent = backtrail.Agent(
        options.client,
        model=options.model,
        name="calculator",
        system="You are a calculator. Use the tool.",
        tools=[calculate],
    )
    result = agent.run(options.task)
    print(result.answer or f"No answer ({result.stopped}).")
