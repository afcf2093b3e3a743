"""Figures and times, as people read and type them."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from backtrail.errors import BacktrailError
from backtrail.model import formatting
from backtrail.model.moments import parse_moment

TAIPEI = timezone(timedelta(hours=8))
NOW = datetime(2027, 3, 10, 15, 30, tzinfo=TAIPEI)


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        (formatting.duration, {0: "0ms", 0.01: "<0.1ms", 2.34: "2.3ms", 999.7: "1.00s", 12_540: "12.5s"}),
        (formatting.duration, {59_990: "1m 00s", 185_000: "3m 05s", 7_620_000: "2h 07m"}),
        (formatting.tokens, {0: "0", 9_500: "9,500", 95_000: "95.0k", 999_990: "1.00M"}),
        (
            formatting.cost,
            {0: "$0", 1e-9: "<$0.000001", 0.00002: "$0.00002", 0.0012: "$0.0012", 1234.5: "$1,234.50"},
        ),
        (formatting.percent, {0: "0%", 0.001: "<1%", 0.5: "50%", 0.999: ">99%", 1: "100%"}),
        (formatting.number, {0: "0", 1200: "1,200", 2.5: "2.5", 0.004: "0.004"}),
    ],
)
def test_figures_round_without_misleading_and_unknown_is_never_zero(form, shown):
    assert {value: form(value) for value in shown} == shown
    assert form(None) == "unknown"


def test_times():
    assert [formatting.age(1000 - ago, 1000) for ago in (-5, 0.2, 90, 86_400 * 3)] == [
        "just now",
        "just now",
        "1m ago",
        "3d ago",
    ]
    assert formatting.iso_time(1_800_000_000.25) == "2027-01-15T08:00:00.250Z"
    assert formatting.iso_time(1e18) is None


@pytest.mark.parametrize(
    ("spellings", "meant"),
    [
        (
            ["2h", "2H", "120m", "2 hours ago", "1h60m", "2小时前", "２ｈ", "13:30", "1:30 pm"],
            "2027-03-10 13:30",
        ),
        (["7d", "1w", "7 days", "7天前"], "2027-03-03 15:30"),
        (["yesterday", " Yesterday ", "昨天", "tuesday"], "2027-03-09 00:00"),
        (
            [
                "2027-01-04",
                "2027/1/4",
                "2027.1.4",
                "20270104",
                "Jan 4",
                "4 January 2027",
                "2027年1月4日",
                "1月4号",
            ],
            "2027-01-04 00:00",
        ),
        (["25/12/2026", "12/25/2026", "25.12.2026", "Dec 25", "12月25日"], "2026-12-25 00:00"),
        (
            ["2027-01-04 09:30", "2027-01-04T01:30Z", "2027-01-04 09:30 UTC+8", "2027年1月4日 9:30"],
            "2027-01-04 09:30",
        ),
    ],
)
def test_every_spelling_of_a_time_means_the_same(spellings, meant):
    expected = datetime.fromisoformat(meant).replace(tzinfo=TAIPEI).timestamp()
    assert {text: parse_moment(text, NOW) for text in spellings} == dict.fromkeys(spellings, expected)


@pytest.mark.parametrize(
    ("text", "end"),
    [("yesterday", "2027-03-10"), ("2027-02", "2027-03-01"), ("2027-01-04 09:30", "2027-01-04 09:30")],
)
def test_until_includes_the_whole_day_or_month(text, end):
    now = NOW.replace(tzinfo=UTC)
    assert parse_moment(text, now, end=True) == datetime.fromisoformat(end).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2027", "January 2 or February 1"),
        ("27-01-04", "year first or last"),
        ("09:30 CST", "several time zones"),
        ("1M", "minutes or months"),
        *((bad, "is not a time") for bad in ("", "5", "soon", "2027-13-40", "3 parsecs")),
    ],
)
def test_an_ambiguous_or_senseless_time_is_refused(text, message):
    with pytest.raises(BacktrailError, match=message):
        parse_moment(text, NOW)
