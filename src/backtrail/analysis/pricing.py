"""What each model step cost, and the size of its model's context window."""

import time
from collections.abc import Mapping
from typing import TypeVar

from backtrail.analysis.price_list import look_up, spellings
from backtrail.model.messages import Usage
from backtrail.model.run import Run, Step
from backtrail.settings import Price, Settings

T = TypeVar("T")


def price_run(run: Run, settings: Settings) -> None:
    """Set `cost_usd` and `attrs["context_window"]` on each model step, as far as they are known.

    A cost that the step itself reported is kept. The user's settings come before the bundled list.
    """
    for step in run.llm_steps:
        _price_step(step, settings)


def model_of(step: Step) -> str:
    """The model that answered, or else the one that was asked for."""
    return _names(step)[0]


def models_in(run: Run) -> str:
    """Every name by which a setting could price one of the run's calls, one to a line."""
    return "\n".join(sorted({name for step in run.llm_steps for name in _names(step)}))


def settings_for(models: str, settings: Settings) -> list[object]:
    """All that the settings say of `models_in` a run."""
    tables: list[Mapping[str, object]] = [settings.prices, settings.context_windows]
    return [_configured(table, (name,)) for table in tables for name in models.split("\n")]


def cost_of(usage: Usage, price: Price) -> float | None:
    """`None` if the counts cannot all be true."""
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    parts = (
        ((usage.input_tokens or 0) - read - written, price.input),
        (read, price.input if price.cache_read is None else price.cache_read),
        (written, price.input if price.cache_write is None else price.cache_write),
        (usage.output_tokens or 0, price.output),
    )
    if any(tokens < 0 for tokens, _ in parts):
        return None
    return round(sum(tokens * rate for tokens, rate in parts) / 1e6, 12)


def _price_step(step: Step, settings: Settings) -> None:
    names, usage = _names(step), step.usage
    price, window = _configured(settings.prices, names), _configured(settings.context_windows, names)
    if price is None or window is None:
        host, protocol = str(step.attrs.get("host", "")), str(step.attrs.get("protocol", ""))
        listing = look_up(settings.home, names, host, protocol)
        window = window or listing.context_window
    if window:
        step.attrs["context_window"] = window
    if step.cost_usd is not None or usage.input_tokens is None:
        return
    if price:
        step.cost_usd = cost_of(usage, price)
    elif tariff := listing.tariff(step.started_at or time.time()):
        cost = cost_of(usage, tariff.price(usage.input_tokens))
        step.cost_usd = None if cost is None else cost + tariff.per_request


def _names(step: Step) -> tuple[str, ...]:
    names = (step.reply and step.reply.model, step.prompt and step.prompt.params.get("model"), step.name)
    return tuple(dict.fromkeys(name for name in names if name and isinstance(name, str))) or ("llm",)


def _configured(by_model: Mapping[str, T], names: tuple[str, ...]) -> T | None:
    if not by_model:
        return None
    folded = {name.lower(): value for name, value in by_model.items()}
    return next((folded[form] for name in names for form in spellings(name) if form in folded), None)
