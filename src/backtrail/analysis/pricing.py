"""What each model step cost."""

from datetime import UTC, datetime

from backtrail.model.run import Run, Step
from backtrail.settings import Settings


def price_run(run: Run, settings: Settings) -> None:
    """Set `cost_usd` on each model step that has usage and a known model."""
    for step in run.llm_steps:
        if step.cost_usd is None and step.usage.input_tokens is not None:
            step.cost_usd = _listed_price(step)


def _listed_price(step: Step) -> float | None:
    import genai_prices

    usage = step.usage
    try:
        price = genai_prices.calc_price(
            genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cache_read_tokens,
                cache_write_tokens=usage.cache_write_tokens,
            ),
            (step.reply and step.reply.model) or step.name,
            genai_request_timestamp=datetime.fromtimestamp(step.started_at, UTC) if step.started_at else None,
        )
    except (LookupError, ValueError):
        return None
    return float(price.total_price)
