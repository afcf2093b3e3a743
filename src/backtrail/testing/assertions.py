"""Assertions on a run. A tool's name may be a glob."""

from collections.abc import Collection, Mapping
from typing import Any

from backtrail import values
from backtrail.evals import tool_rules
from backtrail.jsontext import loads
from backtrail.model.formatting import cost, count, excerpt
from backtrail.model.run import Run, Step
from backtrail.testing.explaining import current_settings

__tracebackhide__ = True


def assert_tool_called(
    run: Run, name: str, *, times: int | None = None, arguments: Mapping[str, Any] | None = None
) -> Step:
    """The tool was called, with at least these `arguments`, exactly `times` times. Gives the first call."""
    _fail_on(tool_rules.missing_tool(run, [name]))
    calls = tool_rules.calls_of(run, name)
    wanted = _spellings(arguments) if arguments else {}
    matching = [step for step in calls if _has(step.input, wanted)]
    if not matching:
        seen = "".join(f"\n  step {step.number}: {excerpt(step.input, 200)}" for step in calls[:10])
        redacted = {key: spellings[0] for key, spellings in wanted.items()}
        raise AssertionError(f"No call of {name} had the arguments {excerpt(redacted, 200)}:{seen}")
    if times is not None and len(matching) != times:
        steps = ", ".join(str(step.number) for step in matching)
        raise AssertionError(
            f"{name} was called {count(len(matching), 'time')}, not {times} (at step {steps})."
        )
    return matching[0]


def assert_tool_not_called(run: Run, *names: str) -> None:
    _fail_on(tool_rules.forbidden_tool(run, names))


def assert_tool_order(run: Run, *names: str) -> None:
    """The tools were called in this order. Other calls may come before, between and after."""
    _fail_on(tool_rules.out_of_order(run, names))


def assert_no_high_findings(run: Run, *, allow: Collection[str] = ()) -> None:
    """`backtrail why` finds nothing of high severity, other than the kinds in `allow`."""
    from backtrail.analysis.diagnosis import diagnose

    lines = [
        f"{found.kind}{f' at step {found.step}' if found.step else ''}: {found.summary}\n    {found.evidence}"
        for found in diagnose(run, current_settings()).findings
        if found.severity == "high" and found.kind not in allow
    ]
    if lines:
        raise AssertionError("\n  ".join([f"The run has {count(len(lines), 'high finding')}:", *lines]))


def assert_cost_under(run: Run, usd: float) -> None:
    """The run cost less than this, at today's prices. A model with no price fails: it is not free."""
    from backtrail.analysis.pricing import price_run

    price_run(run, current_settings())
    if unpriced := run.unpriced_steps:
        raise AssertionError(
            f"The cost is unknown: step {unpriced[0].number} ({unpriced[0].name}) has no price or no usage. "
            "Give a price under `prices` in [tool.backtrail]."
        )
    if (spent := run.cost_usd or 0.0) >= usd:
        raise AssertionError(f"The run cost {cost(spent)}, which is not under {cost(usd)}.")


def _spellings(arguments: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Each argument as a run may hold it: redacted, as given, or hidden as a secret that it knew of."""
    from backtrail.redact.redactor import Redactor

    redactor, data = Redactor(current_settings(), create_key=False), values.dump(dict(arguments))
    redacted, given = (values.plain(loads(text)) for text in (redactor.json(data), data))
    return {
        key: [hidden, value, *(redactor.stand_ins_for(value) if isinstance(value, str) else ())]
        for (key, value), hidden in zip(given.items(), redacted.values(), strict=True)
    }


def _has(given: Any, wanted: dict[str, list[Any]]) -> bool:
    fields = given if isinstance(given, dict) else {}
    return all(key in fields and fields[key] in spellings for key, spellings in wanted.items())


def _fail_on(breach: tool_rules.Breach | None) -> None:
    if breach:
        raise AssertionError(breach.reason)
