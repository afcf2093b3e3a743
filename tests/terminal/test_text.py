"""Recorded text stays text, and lines keep to their width."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.text import Text

from backtrail.terminal.console import stdout_console
from backtrail.terminal.lines import fit, wrap
from backtrail.terminal.listing import Column, Listing
from backtrail.terminal.progress import progress
from backtrail.terminal.style import table
from backtrail.terminal.text import marked

AWKWARD = "[red]:smile:[/] \x1b[2J\x00\x9b\u202e\ud800"
SHOWN = "[red]:smile:[/] ␛[2J␀\ufffd\ufffd\ufffd"
texts = st.text("ab 請計算，。\n\té", max_size=120)


def plain(line):
    return "".join(text for text, _ in line)


def in_table(text):
    grid = table("title")
    grid.add_row(text)
    return grid


@pytest.mark.parametrize("draw", [str, Text, in_table, lambda text: Listing([Column("title")], [[text]])])
def test_markup_and_control_characters_are_shown_and_never_obeyed(draw, capsys):
    stdout_console().print(draw(AWKWARD))
    assert SHOWN in capsys.readouterr().out


def test_a_stand_in_is_marked_even_without_colour(capsys):
    stdout_console().print("key redacted-secret-0123456789ab, order 42")
    assert capsys.readouterr().out == "key ‹redacted-secret-0123456789ab›, order 42\n"


@given(texts, st.integers(8, 40))
def test_wrapping_keeps_every_character_within_the_width(text, width):
    lines = [plain(line).rstrip() for line in wrap(marked(text), width)]
    assert max(map(cell_len, lines)) <= width
    assert "".join("".join(lines).split()) == "".join(text.split())


def test_chinese_fills_its_lines_and_no_line_opens_with_punctuation():
    assert [plain(line) for line in wrap(marked("ok 早上搭火車，再轉公車。"), 12)] == [
        "ok 早上搭火",
        "車，再轉公",
        "車。",
    ]


@given(st.text("ab 請計", max_size=30), st.integers(0, 20), st.booleans())
def test_a_cell_is_exactly_as_wide_as_its_column(text, width, right):
    assert cell_len(plain(fit([(text[:3], "good"), (text[3:], "")], width, right=right))) == width


def test_a_narrow_listing_cuts_names_before_it_drops_columns():
    columns = [Column("name", shrink_to=6), Column("empty"), Column("cost", right=True, optional=1)]
    listing = Listing(columns, [["a long long name", "", "unknown"]])
    assert [[plain(line).rstrip() for line in listing.lines(width)] for width in (40, 12, 10)] == [
        ["name              cost", "a long long name     ?"],
        ["name    cost", "a lon…     ?"],
        ["name", "a long lo…"],
    ]


@pytest.mark.parametrize("in_terminal", [True, False])
def test_progress_shows_only_in_a_terminal_and_only_on_standard_error(in_terminal, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(in_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with progress("forking [1]", 2) as advance:
        advance(2)
    out, err = capsys.readouterr()
    assert (out, "forking [1]" in err, bool(err)) == ("", in_terminal, in_terminal)
