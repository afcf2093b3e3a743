"""The checks of a case. They are made before any trial, so that a mistake in one costs nothing."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import msgspec

from backtrail import values
from backtrail.errors import BacktrailError
from backtrail.evals import matching, tool_rules
from backtrail.evals.cases import Case
from backtrail.evals.model import FailureClass
from backtrail.jsontext import as_text, loads, loads_or_text
from backtrail.model.run import Run

COMPARISONS = ("contains", "exact", "number", "regex", "schema", "judge", "none")
_BUDGETS: dict[str, tuple[str, Callable[["Attempt"], float | None]]] = {
    "max_steps": ("steps", lambda attempt: len(attempt.run.steps)),
    "max_tokens": ("tokens", lambda attempt: _tokens(attempt.run)),
    "max_cost": ("US dollars", lambda attempt: known_cost(attempt.run)),
    "max_seconds": ("seconds", lambda attempt: attempt.duration_ms / 1000),
}


class Rules(msgspec.Struct, kw_only=True):
    """What the command asks of every case that does not say otherwise."""

    checks: tuple[str, ...] = ()
    """Names in `COMPARISONS`, and functions as `MODULE:FUNCTION`."""
    tolerance: str | None = None
    schema: Any = None
    judge: str | None = None
    max_steps: float | None = None
    max_tokens: float | None = None
    max_cost: float | None = None
    max_seconds: float | None = None


class Attempt:
    """What a check sees of one trial. The answer is the live one, and the run is redacted."""

    def __init__(self, answer: Any, duration_ms: float, read_run: Callable[[], Run]) -> None:
        self.answer = answer
        self.duration_ms: float = duration_ms
        self._read_run = read_run

    @cached_property
    def run(self) -> Run:
        return self._read_run()

    @cached_property
    def data(self) -> Any:
        """The answer as plain JSON data."""
        return self.answer if type(self.answer) is str else values.plain(loads(values.dump(self.answer)))


class Miss(NamedTuple):
    """Why a check failed. `reason` has a `{}` for each of `quoted`, which are redacted, then cut."""

    reason: str
    quoted: tuple[Any, ...] = ()
    failure: FailureClass = "wrong_answer"
    step: int | None = None


Check = Callable[[Attempt], Miss | None]
OwnCheck = Callable[[Case, Attempt], Miss | None]


def checks_of(case: Case, rules: Rules, own: dict[str, OwnCheck]) -> dict[str, Check]:
    """By name. `own` holds the user's functions, and under `judge` the model judge."""
    try:
        return dict(_of_answer(case, rules, own)) | dict(_of_run(case, rules))
    except (ValueError, re.error) as error:
        raise BacktrailError(f"{case.place}: {error}.") from None


def known_cost(run: Run) -> float | None:
    return None if run.unpriced_steps else run.cost_usd or 0.0


def _of_answer(case: Case, rules: Rules, own: dict[str, OwnCheck]) -> Iterator[tuple[str, Check]]:
    tolerance = case.tolerance or rules.tolerance
    # A file of cases is data: only the command line names code to import.
    if unknown := [name for name in case.check if name.lower() not in COMPARISONS]:
        raise ValueError(f"there is no check {unknown[0]}. The checks are {', '.join(COMPARISONS)}")
    named = [name.lower() for name in case.check] or [name for name in rules.checks if name in COMPARISONS]
    functions = [name for name in rules.checks if name not in COMPARISONS]
    if not named:
        default = (
            "number" if case.tolerance else "judge" if rules.judge else "number" if tolerance else "contains"
        )
        named = [] if functions and default == "contains" else [default]
    if case.rubric or ("judge" in named and case.expected is not None):
        if "judge" not in own:
            raise ValueError("the case needs a model judge. Name one with --judge MODEL")
        yield "judge", partial(own["judge"], case)
    if case.expected is not None:
        comparisons = (name for name in named if name not in ("judge", "none"))
        yield from ((name, _comparing(name, case.expected, tolerance)) for name in comparisons)
    if case.regex:
        yield "pattern", _comparing("regex", case.regex, None)
    if (schema := rules.schema if case.schema is None else case.schema) is not None:
        yield "shape", _comparing("schema", schema, None)
    yield from ((name, partial(own[name], case)) for name in functions)


def _comparing(name: str, expected: Any, tolerance: str | None) -> Check:
    match name:
        case "contains":
            return partial(_contains, expected)
        case "exact":
            return partial(_exact, expected)
        case "number":
            number = _one_number(expected, "the expected value")
            return partial(_number, number, _margin(number, tolerance))
        case "regex":
            return partial(_regex, re.compile(as_text(expected)))
        case _:
            return partial(_schema, _validator(as_text(expected)))


def _contains(expected: Any, attempt: Attempt) -> Miss | None:
    if attempt.data is not None and matching.holds(attempt.data, expected):
        return None
    # A spreadsheet's cell can only spell a list or an object.
    if isinstance(expected, str) and isinstance(data := loads_or_text(expected), list | dict):
        return _contains(data, attempt)
    return Miss(
        "Expected {}, and got {}" if attempt.data is None else "Expected {} in {}", (expected, attempt.data)
    )


def _exact(expected: Any, attempt: Attempt) -> Miss | None:
    return (
        None
        if matching.equals(attempt.data, expected)
        else Miss("Expected {}, not {}", (expected, attempt.data))
    )


def _number(expected: Decimal, margin: Decimal, attempt: Attempt) -> Miss | None:
    if not (numbers := list(matching.numbers_in(as_text(attempt.data)))):
        return Miss("There is no number in {}", (attempt.data,), "format_error")
    if abs(numbers[-1] - expected) <= margin:
        return None
    return Miss(
        f"Expected {{}} ± {float(margin):g} as the last number of {{}}", (str(expected), attempt.data)
    )


def _one_number(value: Any, what: str) -> Decimal:
    if len(numbers := list(matching.numbers_in(matching.with_decimal_point(as_text(value))))) != 1:
        raise ValueError(f"{what} is not one number, written as in 1234.5")
    return numbers[0]


def _margin(expected: Decimal, tolerance: str | None) -> Decimal:
    if tolerance is None:
        return abs(expected) * Decimal("1e-9")
    amount = tolerance.rstrip("%％ ")
    margin = abs(_one_number(amount, "the tolerance"))
    return margin if amount == tolerance.rstrip() else abs(expected) * margin / 100


def _regex(pattern: re.Pattern[str], attempt: Attempt) -> Miss | None:
    if attempt.data is not None and pattern.search(as_text(attempt.data)):
        return None
    return Miss("The pattern {} does not match {}", (pattern.pattern, attempt.data))


@cache
def _validator(text: str) -> Any:
    from jsonschema import SchemaError, validators
    from referencing import Registry

    if not isinstance(schema := loads_or_text(text), dict):
        raise ValueError("the schema is not a JSON object")
    kind = validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"the schema is not valid: {error.message}") from None
    # With a registry of its own, a `$ref` to an address is never fetched.
    return kind(schema, registry=Registry())


def _schema(validator: Any, attempt: Attempt) -> Miss | None:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(validator.iter_errors(matching.parse_json(attempt.data)))
    except ValueError:
        return Miss("The answer is not JSON: {}", (attempt.data,), "format_error")
    except Unresolvable as error:
        raise BacktrailError(f"A schema refers to {error.ref}, which is not inside it.") from None
    if error is None:
        return None
    # The library's own message quotes the value without its key, which may be what marks it as a secret.
    rule = {error.validator: error.validator_value}
    return Miss("At {}, the answer breaks {}: {}", (error.json_path, rule, attempt.data), "format_error")


def _of_run(case: Case, rules: Rules) -> Iterator[tuple[str, Check]]:
    for name, rule in (
        ("tools", tool_rules.missing_tool),
        ("tool_order", tool_rules.out_of_order),
        ("forbidden_tools", tool_rules.forbidden_tool),
    ):
        if names := getattr(case, name):
            yield name, partial(_tools, rule, names)
    for name in _BUDGETS:
        if (limit := getattr(rules if getattr(case, name) is None else case, name)) is not None:
            yield name, partial(_budget, name, limit)


def _tools(
    rule: Callable[[Run, Any], tool_rules.Breach | None], names: list[str], attempt: Attempt
) -> Miss | None:
    breach = rule(attempt.run, names)
    return breach and Miss(breach.reason, (), "instruction_error", breach.step)


def _budget(name: str, limit: float, attempt: Attempt) -> Miss | None:
    unit, measure = _BUDGETS[name]
    if (used := measure(attempt)) is None:
        cause = "a model has no price (set `prices`)" if name == "max_cost" else "a model reported no usage"
        return Miss(f"{name} cannot be shown to hold: {cause}.", (), "instruction_error")
    if used > limit:
        return Miss(f"It took {used:g} {unit}, and {name} is {limit:g}.", (), "instruction_error")
    return None


def _tokens(run: Run) -> int | None:
    if any(step.status == "ok" and step.usage.input_tokens is None for step in run.llm_steps):
        return None
    return (run.input_tokens or 0) + (run.output_tokens or 0)
