from datetime import UTC, datetime

import pytest

from backtrail.analysis.periods import Period
from backtrail.replay.volatile import shape_of

# Monday evening in UTC, and already Tuesday in Taipei.
START = datetime(2027, 1, 4, 22, 30, 15, tzinfo=UTC).timestamp()
PERIOD = Period(START, START + 60, utc_offset_s=8 * 3600)


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-04T22:30:15.123456+00:00",
        "2027-01-05 06:30",
        "2027-01-04T17:30:15-05:00",
        "Monday, January 04, 2027 at 10:30 PM",
        "Tue Jan  5 06:30:15",
        "4th of January 2027",
        "01/04/2027, 04.01.2027",
        "2027年1月5日 星期二 上午6点30分",
        "二〇二七年一月四日 周一 晚上10:30",
        "20270105_063015 20270104",
        f"{START:.3f} {START * 1000:.0f}",
    ],
)
def test_an_execution_owns_its_own_time_in_any_spelling(text):
    shape = shape_of(text)
    assert not any(character.isdigit() for character in "".join(shape.fixed))
    assert all(map(PERIOD.owns, shape.tokens))


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-06",
        "2026-01-04",
        "2027-04-01",
        "Friday",
        "星期日",
        "14:30",
        "10:30 AM",
        "22:30+08:00",
        "12345678",
    ],
)
def test_it_owns_no_other(text):
    assert shape_of(text).tokens == [text]
    assert not PERIOD.owns(text)
