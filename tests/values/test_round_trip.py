"""Any value survives recording and replay, with its type."""

import collections
import dataclasses
import enum
import json
import subprocess
from datetime import UTC, date
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import pydantic
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

import backtrail
from backtrail import values
from backtrail.jsontext import loads
from backtrail.record.content import Content
from backtrail.record.context import using
from backtrail.record.runs import end_run, start_run
from backtrail.redact.rulebook import KINDS
from backtrail.replay.scratch import read_journals
from backtrail.settings import Settings
from backtrail.testing import replaying
from backtrail.values.fitting import fit


class Colour(enum.StrEnum):
    RED = "red"


class Name(str):
    pass


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    item: Any


class Model(pydantic.BaseModel):
    field: Any = None


hashable = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**80), 2**80),
    st.text(st.characters(exclude_categories=())),
    st.sampled_from(["$bt", Colour.RED, Name("n"), Path("a/b"), 10**1500]),
    st.binary(),
    st.uuids(),
    st.dates(),
    st.timedeltas(),
    st.fractions(),
)
simple = hashable | st.floats() | st.decimals() | st.datetimes(timezones=st.none() | st.just(UTC))
anything = st.recursive(
    simple | st.frozensets(hashable, max_size=1) | st.binary().map(bytearray),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(hashable, inner, max_size=3),
        st.dictionaries(st.text(), inner, max_size=3).map(collections.OrderedDict),
        st.builds(Pair, inner, inner),
        st.builds(Box, inner),
        st.builds(Model, field=inner),
    ),
    max_leaves=8,
)


def again(value):
    return values.restore(loads(values.dump(value)))


@given(anything)
def test_any_value_survives_record_and_replay(tmp_path_factory, value):
    settings = Settings(home=str(tmp_path_factory.getbasetemp() / "values"), min_free_mb=0, redact_off=KINDS)
    recorder, results = start_run(settings, Content(settings), {}), [value]
    echo = backtrail.tool(lambda argument: results.pop())
    with using(recorder.scope):
        echo(value)
    end_run(recorder)
    with replaying(read_journals(settings, recorder.address.run_id), settings=settings) as replay:
        served = echo(value)
    assert replay.verdict.verdict == "faithful"
    assert (type(served), repr(served)) == (type(value), repr(value))


def raised(function):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        function()
    return caught.value


class Counted(pydantic.BaseModel):
    n: int = pydantic.Field(gt=0)


@pytest.mark.parametrize(
    "error",
    [
        raised(lambda: open("missing.txt")),  # noqa: SIM115
        raised(lambda: json.loads("{")),
        raised(lambda: b"\xff".decode()),
        raised(lambda: Counted(n=0)),
        subprocess.CalledProcessError(2, ["ls"], stderr=b"no"),
        ExceptionGroup("both", [KeyError("a"), ValueError(1, 2)]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_comes_back_with_its_class_and_words(error):
    restored = again(error)
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))


def test_http_errors_come_back_with_their_response_and_without_credentials():
    import openai

    request = httpx2.Request("POST", "http://127.0.0.1/v1", headers={"authorization": "open sesame"})
    response = httpx2.Response(429, json={"n": 1}, headers={"retry-after": "3"}, request=request)
    error = openai.RateLimitError("slow down", response=response, body=None)
    assert b"sesame" not in values.dump(error)
    restored = again(error)
    assert (restored.status_code, restored.response.json(), restored.request.url) == (
        429,
        {"n": 1},
        request.url,
    )

    plain = requests.Response()
    plain.status_code, plain._content = 404, b"gone"
    assert again(raised(plain.raise_for_status)).response.text == "gone"


def test_an_exception_of_a_class_that_is_not_loaded_is_still_caught_by_its_bases():
    data = loads(values.dump(subprocess.TimeoutExpired("ls", 1)))
    restored = values.restore(data | {"type": "absent:TimeoutExpired"})
    assert isinstance(restored, subprocess.SubprocessError)
    assert (type(restored).__name__, str(restored)) == (
        "TimeoutExpired",
        "Command 'ls' timed out after 1 seconds",
    )


def test_arrays_keep_their_type():
    numpy = pytest.importorskip("numpy")
    for value in (numpy.arange(6, dtype="float32").reshape(2, 3), numpy.float64(0.5), numpy.int32(3)):
        assert repr(again(value)) == repr(value)


@pytest.mark.parametrize(
    "kind", ["record", "items", "enum", "pydantic", "mapping", "exception", "http", "subclass"]
)
def test_a_file_cannot_have_just_any_class_called(kind):
    with pytest.raises(values.UnrestorableError):
        values.restore({"$bt": kind, "type": "pathlib:PurePath", "value": {"args": [], "state": {}}})


def test_a_cycle_is_cut():
    cycle = []
    cycle += [cycle, cycle]
    assert "cyclic" in values.unrestorable(loads(values.dump(cycle)))


def test_typed_data_takes_the_recorded_types():
    recorded = values.encode([Box(Pair(date(2027, 1, 4), Colour.RED))])
    fitted = fit([{"item": {"left": "2030-05-06"}}], recorded)
    assert values.restore(fitted) == [Box(Pair(date(2030, 5, 6), Colour.RED))]
    with pytest.raises(ValueError, match="no date"):
        fit([{"item": {"left": "soon"}}], recorded)
