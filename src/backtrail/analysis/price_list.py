"""The bundled price list, remembered model by model in the data folder.

`genai-prices` takes longer to load than a whole command may. It is asked once about each model, and its
answer serves every later run, until another version of it is installed.
"""

import importlib.util
import os
import re
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from xxhash import xxh3_64_hexdigest

from backtrail.settings import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_FORMAT = 2
_DAY_S = 86_400
_MAX_NAME_CHARS = 200
_PROVIDERS = {"openai": "openai", "anthropic": "anthropic", "gemini": "google", "bedrock": "aws"}
_OLLAMA_PORT = ":11434"
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


class Tariff(msgspec.Struct, omit_defaults=True):
    tiers: list[tuple[int, Price]]
    """Each price with the prompt size above which it applies to the whole call, smallest first."""
    per_request: float = 0.0
    since: float | None = None
    daily: tuple[float, float] | None = None
    """The seconds of the UTC day between which it applies."""

    def applies(self, at: float) -> bool:
        if self.daily:
            start, end = self.daily
            return (at - start) % _DAY_S < (end - start) % _DAY_S
        return self.since is None or at >= self.since

    def price(self, input_tokens: int) -> Price:
        return next(
            (price for above, price in reversed(self.tiers) if input_tokens > above), self.tiers[0][1]
        )


class Listing(msgspec.Struct):
    """What the list says of one model. That is nothing, if it does not know the model."""

    context_window: int | None = None
    tariffs: list[Tariff] = []

    def tariff(self, at: float) -> Tariff | None:
        applying = (tariff for tariff in reversed(self.tariffs) if tariff.applies(at))
        return next(applying, self.tariffs[0]) if self.tariffs else None


@cache
def list_version() -> str:
    """The installed version, found without importing the list, or the slow `importlib.metadata`."""
    spec = importlib.util.find_spec("genai_prices")
    package = Path(str(spec and spec.origin)).parent
    installed = next(package.parent.glob("genai_prices-*.dist-info"), None)
    return f"{_FORMAT} {installed.name if installed else package.stat().st_mtime}"


def spellings(name: str) -> list[str]:
    """A model's name, and then the same without each of its prefixes: `openrouter/openai/`, `openai:`."""
    name = name.strip().lower()[:_MAX_NAME_CHARS]
    return [name, *(name[separator.end() :] for separator in re.finditer("[/:]", name))]


@lru_cache(maxsize=1024)
def look_up(home: str, names: tuple[str, ...], host: str, protocol: str) -> Listing:
    """The listing of the first of `names` that has one."""
    path = Path(home, "prices", xxh3_64_hexdigest(repr((list_version(), names, host, protocol)).encode()))
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Listing)
    model = _find(names, host, protocol)
    listing = listing_of(model) if model else Listing()
    # Reading makes no data folder. A torn file does not decode, and is written again.
    with suppress(OSError):
        if os.path.isdir(home):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(msgspec.json.encode(listing))
    return listing


def listing_of(model: "ModelInfo") -> Listing:
    if isinstance(model.prices, list):
        tariffs = [_tariff(entry.prices, entry.constraint) for entry in model.prices]
    else:
        tariffs = [_tariff(model.prices, None)]
    return Listing(model.context_window, [tariff for tariff in tariffs if tariff])


def _find(names: tuple[str, ...], host: str, protocol: str) -> "ModelInfo | None":
    # A model that Ollama runs may have the name of one that is sold, but neither its price nor its window.
    if host.endswith(_OLLAMA_PORT) or any(text.lower().startswith("ollama") for text in (protocol, *names)):
        return None
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    for name in names:
        forms = spellings(name)
        # The host says who bills the call. Failing that a prefix may, then the name, then the protocol.
        attempts: list[tuple[str, str | None, str | None]] = [
            *((form, None, f"https://{host}/") for form in forms if host),
            *(
                (form, provider, None)
                for provider, form in zip(re.split("[/:]", name), forms[1:], strict=False)
            ),
            *((form, None, None) for form in forms),
            *((name, provider, None) for start, provider in _PROVIDERS.items() if protocol.startswith(start)),
        ]
        for form, provider_id, url in attempts:
            with suppress(LookupError):
                return snapshot.find_provider_model(form, None, provider_id, url)[1]
    return None


def _tariff(prices: Any, constraint: Any) -> Tariff | None:
    rates = [getattr(prices, name) for name in _RATES]
    if not any(rates) and any(vars(prices).values()):
        return None  # It is billed by the second or the image, which no step counts.
    starts = sorted({0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))})
    tiers = []
    for start in starts:
        fresh, output, read, written = (_rate(rate, start) for rate in rates)
        tiers.append((start, Price(fresh or 0, output or 0, read, written)))
    tariff = Tariff(tiers, per_request=float(prices.requests_kcount or 0) / 1000)
    if hasattr(constraint, "start_date"):
        tariff.since = _utc_seconds(f"{constraint.start_date}T00:00")
    elif constraint:
        tariff.daily = (
            _utc_seconds(f"1970-01-01T{constraint.start_time}"),
            _utc_seconds(f"1970-01-01T{constraint.end_time}"),
        )
    return tariff


def _rate(rate: Any, above: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= above), rate.base)
    return None if rate is None else float(rate)


def _utc_seconds(text: str) -> float:
    from datetime import UTC, datetime

    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
