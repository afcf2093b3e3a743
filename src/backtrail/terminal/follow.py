"""A run as it happens. Lines are only ever added, so the output suits a pipe as well as a terminal."""

from collections.abc import Iterable, Iterator

from backtrail.analysis.news import News
from backtrail.analysis.waterfall import Row
from backtrail.model import formatting
from backtrail.model.run import Run
from backtrail.terminal.events import event_lines
from backtrail.terminal.lines import GAP, cut, hanging, joined, paragraphs, width_of, wrap
from backtrail.terminal.page import page_width, print_lines
from backtrail.terminal.show import closing, name_line, opening, title
from backtrail.terminal.text import Line, marked
from backtrail.terminal.transcript import entry_lines
from backtrail.terminal.waterfall import facts_of


def follow(snapshots: Iterable[Run], view: str) -> None:
    """Print what is new in each snapshot of a run: its rows, or its `transcript` or `events`."""
    news = News()
    for index, run in enumerate(snapshots):
        width = page_width()
        if view == "events":
            print_lines(event_lines(run, news.events(run), width))
            continue
        if index == 0:
            print_lines([*(opening if run.input else title)(run, width), []])
        if view == "transcript":
            print_lines(entry_lines(news.entries(run), width, number_width=3))
        else:
            print_lines(_progress_lines(run, news.rows(run), width))
        if run.status != "running":
            print_lines([[], *paragraphs(wrap(name_line(run), width), closing(run, width))])


def _progress_lines(run: Run, rows: Iterable[Row], width: int) -> Iterator[Line]:
    """A line for each row that began or ended, in the order in which that happened."""
    for row in sorted(rows, key=_news_ms):
        is_step = row.kind in ("llm", "tool")
        lead = [(f"{_news_ms(row) / 1000:7.1f}s {row.step or '':>4}{' ' * GAP}", "muted")]
        if row.kind == "note":
            yield from hanging(lead, marked(f"◆ {row.label}", "warn" if row.warning else "note"), width)
            continue
        name = marked(row.label, row.kind if is_step else "heading" if row.kind == "span" else "muted")
        took = [] if row.duration_ms is None else [(formatting.duration(row.duration_ms), "")]
        yield from hanging(lead, joined([name, joined([took, *facts_of(run, row)])], "  "), width)
        if row.detail:
            yield cut([(" " * (width_of(lead) + GAP), ""), *marked(row.detail, "muted")], width)


def _news_ms(row: Row) -> float:
    """A wait is announced as it begins, and anything else that has ended, at its end."""
    return (row.start_ms or 0) + (0 if row.kind == "wait" else row.duration_ms or 0)
