"""Differences between texts and between JSON values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.analysis.diff.words import Change, abridged, diff_values, diff_words
from tests.support.stories import marked_changes

texts = st.text("ab 1.,\n請計算", max_size=60)


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ("the quick red fox", "the slow brown fox", "the [-quick red-]{+slow brown+} fox"),
        ("請計算135乘以28", "請幫我計算136乘以28", "請{+幫我+}計算[-135-]{+136+}乘以28"),
        ("costs 1,200.50 now", "costs 1,200.75 now", "costs [-1,200.50-]{+1,200.75+} now"),
        ("", "new", "{+new+}"),
    ],
)
def test_changes_are_whole_words_and_single_chinese_characters(before, after, shown):
    assert marked_changes(diff_words(before, after)) == shown


@given(texts, texts)
def test_the_pieces_spell_both_texts(before, after):
    change = Change("", diff_words(before, after))
    assert (change.before, change.after) == (before, after)


def test_a_long_text_with_changes_at_both_ends_shows_only_those():
    middle = " ".join(map(str, range(40_000)))
    pieces = abridged(diff_words(f"Old {middle} end", f"A new opening {middle} close"), context=6)
    assert marked_changes(pieces) == "[-Old-]{+A new opening+} 0 1 2…39999 [-end-]{+close+}"


def test_values_are_compared_field_by_field():
    before = {
        "n": 1,
        "ok": True,
        "gone": None,
        "stops": ["a", {"city": "old town"}],
        "same": {"x": 1, "y": 2},
    }
    after = {"n": "1", "ok": 1, "stops": ["z", "a", {"city": "new town"}], "same": {"y": 2, "x": 1}}
    assert {change.path: marked_changes(change.words) for change in diff_values(before, after)} == {
        "n": '[-1-]{+"1"+}',
        "ok": "[-true-]{+1+}",
        "gone": "[-null-]",
        "stops[0]": "{+z+}",
        "stops[2].city": "[-old-]{+new+} town",
    }


def test_what_is_nested_very_deeply_is_compared_as_text():
    before, after = 1, 2
    for _ in range(600):
        before, after = [before], [after]
    (change,) = diff_values(before, after)
    assert (change.path, [piece.text for piece in change.words if piece.op != "same"]) == (
        "[0]" * 32,
        ["1", "2"],
    )
