"""Settings: `[tool.backtrail]` in `pyproject.toml`, then `BACKTRAIL_*` variables, then flags."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import as_text, loads_or_text

Positive = Annotated[float, msgspec.Meta(gt=0)]
Amount = Annotated[float, msgspec.Meta(ge=0)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens. Cached tokens cost as much as fresh ones unless priced."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    home: str = ""
    """The data folder. By default the nearest `.backtrail/`, or a new one in the working folder."""
    store: str = ""
    """A `clickhouse://` or `chdb://` URL. By default SQLite, in the data folder."""

    content: Literal["full", "preview", "none"] = "full"
    """How much of prompts, arguments and results is kept. Only `full` replays."""
    redact_off: tuple[str, ...] = ()
    """Kinds of value to leave as they are."""
    redact_patterns: dict[str, str] = {}
    """More kinds to redact, as a name and an RE2 pattern each."""
    redact_key: str = ""
    """The key of stand-ins, for machines that share a store. By default one per data folder."""
    log_events: bool = False
    """Also send each event, as JSON, to the `backtrail.events` logger."""
    min_free_mb: Count = 64
    """Recording pauses while the disk has less than this free."""
    upkeep: bool = True
    """Let a long-lived program start a helper process that folds, forwards and prunes its runs."""
    live_tools: tuple[str, ...] = ()
    """Tools, by name or glob, that run for real in every replay."""
    strict: bool = False
    """Fail where a fallback would be used."""

    forward: tuple[str, ...] = ()
    """Where runs are sent: `otlp`, `langfuse` or an OTLP/HTTP address. By default nowhere."""
    server: str = ""
    """The address of a fleet's `backtrail serve`: where `pull` looks, and where runs go if `ship` is on."""
    ship: bool = False
    """Send every run to `server`. The token is `BACKTRAIL_INGEST_TOKEN`, which is no setting."""
    max_unshipped_mb: Count = 1024
    """While `server` is out of reach, the oldest runs are dropped once they take more. 0 is no cap."""
    keep_shipped_hours: Amount = 24
    """How long a machine keeps its own copy of a run that `server` has."""
    auto_prune: bool = False
    """Let a service or `serve` apply the retention settings by itself."""
    cold_after_days: Amount = 7
    """`prune` moves older runs to cold storage."""
    delete_after_days: Amount = 30
    """`prune` deletes a run this long after it was due for cold storage."""
    max_store_mb: Count = 0
    """`prune` also deletes the oldest runs until the store is this small. 0 is no cap."""

    prices: dict[str, Price] = {}
    """Prices by model name, ahead of the bundled list."""
    context_windows: dict[str, int] = {}
    """Context windows in tokens by model name, ahead of the bundled list."""
    max_tokens: Count = 10_000
    """A run that uses more tokens is reported."""
    max_llm_calls: Count = 5
    """A run that makes more model calls is reported."""
    slow_call_s: Positive = 10.0
    """A model call that takes longer is reported."""
    mute: tuple[str, ...] = ()
    """Kinds of finding that are never reported."""
    detectors: tuple[str, ...] = ()
    """Your own detectors, each as `MODULE:FUNCTION`."""
    language: Literal["", "en", "zh"] = ""
    """The language of `why`'s explanations. By default the locale's."""
    slos: tuple[str, ...] = ()
    """Objectives that the dashboard checks, such as `p95<2s`."""

    @property
    def sends_runs(self) -> bool:
        return bool(self.forward) or self.ship

    @property
    def home_path(self) -> Path:
        return Path(self.home)


def load_settings(**flags: Any) -> Settings:
    """The settings in force here, with `home` made absolute. A flag that is `None` was not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    values = _from_pyproject() | _from_environment() | given
    try:
        settings = msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        hint = f" The settings are: {', '.join(Settings.__struct_fields__)}." * ("unknown" in str(error))
        raise BacktrailError(f"Bad setting: {error}.{hint}") from None
    home = settings.home or _nearest(".backtrail") or ".backtrail"
    return msgspec.structs.replace(settings, home=os.path.abspath(os.path.expanduser(home)))


def as_variables(settings: Settings, names: Iterable[str]) -> dict[str, str]:
    """The variables that give another process the named settings, which are texts or tables."""
    return {f"BACKTRAIL_{name.upper()}": as_text(getattr(settings, name)) for name in names}


def make_home(home: Path) -> None:
    """Create the data folder: owner-only, and ignoring itself in git."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / "journal").mkdir(mode=0o700, exist_ok=True)
    if not (ignore := home / ".gitignore").exists():
        ignore.write_text("*\n")


def _nearest(name: str) -> Path | None:
    here = Path.cwd()
    return next((folder / name for folder in (here, *here.parents) if (folder / name).exists()), None)


def _from_pyproject() -> dict[str, Any]:
    path = _nearest("pyproject.toml")
    # Most projects have no section of ours, and need not pay for importing a TOML parser.
    if path is None or b"tool.backtrail" not in (data := path.read_bytes()):
        return {}
    import tomllib

    try:
        section = tomllib.loads(data.decode("utf-8-sig")).get("tool", {}).get("backtrail", {})
    except ValueError as error:
        raise BacktrailError(f"Cannot read {path}: {error}") from None
    values = {name.replace("-", "_"): value for name, value in section.items()}
    if isinstance(values.get("home"), str):
        values["home"] = str(path.parent / os.path.expanduser(values["home"]))
    return values


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, annotation in Settings.__annotations__.items():
        if not (text := os.environ.get(f"BACKTRAIL_{name.upper()}")):
            continue
        container: Any = get_origin(annotation)
        if container is tuple:
            values[name] = [item.strip() for item in text.split(",") if item.strip()]
        else:
            values[name] = loads_or_text(text) if container is dict else text
    return values
