"""A verdict does not depend on how a random id, a duration or the hour happens to fall."""

import time

import pytest

from backtrail.analysis.periods import Period
from backtrail.replay.difference import first_difference
from backtrail.replay.printed import Printout, first_lost
from backtrail.replay.volatile import Bindings, FreshUuids

DAY_S = 86_400
MONDAY = 1_799_020_800
"""The start of 4 January 2027, in UTC."""
RECORDED = Period(MONDAY + 60, MONDAY + 65, 0)
LIVE = Period(MONDAY + 1.5 * DAY_S, MONDAY + 1.5 * DAY_S + 1, 0)
UUIDS = [
    "6f1c2a9e-1b11-4c22-8d33-4e44f5556a66",
    "12345678-1234-4123-8123-1234567890ab",
    "20270104-ab12-4e33-9f00-123456789012",
    "abcdefab-cdef-4abc-adef-abcdefabcdef",
    "34e56789-0000-4000-8000-00000e000000",
]
SPELLINGS = {
    "whole": str,
    "upper case": str.upper,
    "start": lambda id: id[:8],
    "end": lambda id: id[-12:],
    "after a count": lambda id: f"7:{id}",
    "after a date": lambda id: f"March 4 {id[:8]}",
    "after a prefix": lambda id: f"ORD{id[:8].upper()} id{id[:8]}",
}
PAIRS = [(was, now) for was in UUIDS for now in UUIDS if was != now]


def lost(was, now, uuids=()):
    fresh = FreshUuids(id.replace("-", "") for id in uuids)
    return first_lost(Printout(was, RECORDED, FreshUuids()), Printout(now, LIVE, fresh))


def differs(was, now, uuid):
    fresh = FreshUuids([uuid.replace("-", "")])
    bindings = Bindings(recorded_period=RECORDED, live_period=lambda: LIVE, fresh_uuids=fresh, same_key=bool)
    return first_difference(was, now, bindings)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_fresh_id_is_forgiven_whatever_its_digits(spelling):
    for pair in PAIRS:
        was, now = (f"Ticket {SPELLINGS[spelling](id)} is open" for id in pair)
        assert (differs(was, now, pair[1]), lost(was, now, pair[1:])) == (None, None)


def test_what_is_joined_to_a_fresh_id_must_be_the_same():
    assert differs("A6f1c2a9e", "B12345678", UUIDS[1])
    assert differs("6f1c2a9e-0001", "12345678-0002", UUIDS[1])


@pytest.mark.parametrize("form", ["ORD{at:.0f}", "ORD{at:.3f}", "{day}A", "ORD{day}_{clock}"])
def test_a_moment_is_forgiven_between_letters_that_could_be_hex(form):
    was = form.format(at=RECORDED.start, day="20270104", clock="000100")
    now = form.format(at=LIVE.start, day="20270105", clock="120000")
    assert (differs(was, now, UUIDS[0]), lost(was, now)) == (None, None)
    assert differs(was, now.replace("D", "E").replace("A", "B"), UUIDS[0])


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("id 12345678 is open", "id 1a2b3c4d is open"),
        ("id 1a2b3c4d is open", "id 12345678 is open"),
        ("took 1.2 s in all", "took 950 ms in all"),
        ("took 1m 5s in all", "took 0s in all"),
        ("time: 0.5 in all", "time: 1e-05 in all"),
        ("time: 1e-05 in all", "time: 0.5 in all"),
        ("9.5367431640625e-05 in all", "0.0 in all"),
        ("1.23456 in all", "0.012345 in all"),
        ("3 files in 0:01:05", "3 files in 0:00:00"),
        ("wrote tmpa1_b2c3d.json", "wrote tmp9zy8x7wv.json"),
        ("due Monday at 00:00 sharp, 1a2b3c4d", "due Monday at 00:00 sharp, 5e6f7a8b"),
        ("due Tuesday at 12:00 sharp, 1a2b3c4d", "due Tuesday at 12:00 sharp, 5e6f7a8b"),
        ("[datetime.date(2027, 1, 4)]", "[datetime.date(2027, 1, 5)]"),
    ],
)
def test_printed_lines_that_differ_by_chance_are_the_same(was, now):
    assert lost(was, now) is None


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("total 12345678", "total 12345679"),
        ("order ORD12345678", "order ORD12345679"),
        ("00:01:02 total 42", "12:00:00 total 43"),
        ("total 42 after 1.234567", "total 43 after 0.012345"),
        (f"accuracy {2 / 3}", f"accuracy {1 / 3}"),
        ("score 0.5", "score 0.123456789"),
        ("spent $0.000123", "spent $0.000456"),
        ("相似度 0.8123456", "相似度 0.4123456"),
        ("due 2020-02-02", time.strftime("due %Y-%m-%d", time.gmtime(LIVE.start))),
    ],
)
def test_a_changed_result_is_not_put_down_to_chance(was, now):
    difference = lost(was, now)
    assert (difference.recorded, difference.live) == (was, now)
