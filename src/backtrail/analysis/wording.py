"""Turns of phrase that give away what a model or a tool meant, in English and Chinese."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

_SENTENCE_ENDS = re.compile(r"(?<=[.!?])\s|\n|\\n|(?<=[。！？])")
_MOST_QUOTES = 10
_REACH = 160
"""How far a quoted sentence may run on either side of what was found in it."""


class Phrase:
    """A pattern that ignores case. RE2 keeps the search linear, and is loaded on first use."""

    def __init__(self, *alternatives: str) -> None:
        self._source = "(?i)" + "|".join(alternatives)

    @cached_property
    def _pattern(self) -> Any:
        import re2

        return re2.compile(self._source.encode())

    def is_in(self, text: str) -> bool:
        return self._pattern.search(text.encode(errors="replace")) is not None

    def quote(self, text: str) -> str | None:
        """The first sentence of `text` that holds the phrase."""
        return next(self.quotes(text), None)

    def quotes(self, text: str) -> Iterator[str]:
        data = text.encode(errors="replace")
        for hit in islice(self._pattern.finditer(data), _MOST_QUOTES):
            yield sentence_at(text, *(len(data[:offset].decode()) for offset in hit.span()))


def sentence_at(text: str, start: int, stop: int) -> str:
    before = _SENTENCE_ENDS.split(text[max(0, start - _REACH) : start])[-1]
    after = _SENTENCE_ENDS.split(text[stop : stop + _REACH], maxsplit=1)[0]
    return f"{before}{text[start:stop]}{after}".strip()


def words_of(text: str) -> set[str]:
    """Words of three letters or more, and for Chinese each pair of characters."""
    words = set(re.findall(r"[a-z]{3,}|\d+", text.lower()))
    if not text.isascii():
        words.update(re.findall(r"(?=([^\W\x00-\x7f]{2}))", text))
    return words


def overlap(first: set[str], second: set[str]) -> float:
    """The share of all their words that two texts have in common."""
    return len(first & second) / (len(first | second) or 1)


COMMON_WORDS = words_of(
    "the and for with from what how that this are was were has have you your can will get use returns given"
)
_FAILURE_WORDS = (
    r"\b(sorry|apolog|unfortunately|unable|error|fail|unavailable|invalid|timed? ?out|trouble|try again)",
    r"\b(denied|reject|refus|declin|insufficient)|\b(could|did|was)( not|n('|’)t)\b|\bit (seems|appears)\b",
    "抱歉|对不起|對不起|遗憾|遺憾|无法|無法|未能|失败|失敗|错误|錯誤|出错|出錯|异常|異常",
    "超时|超時|逾時|不存在|不可用|不足|不到|不了|未找到|不成功|稍后|稍後|有误|有誤",
)
MENTIONS_FAILURE = Phrase(*_FAILURE_WORDS)
_ADMITS_TROUBLE = Phrase(
    *_FAILURE_WORDS,
    r"\b(cannot|problem|issue\b|missing|incomplete|partial|truncat|estimate|it looks like)",
    r"\b(no|not|none|nothing|empty|zero|clear|free)\b|n('|’)t\b",
    "不能|没|沒|问题|問題|暂无|暫無|空|估计|估計|估算|部分",
)
_NO_ADMISSION = re.compile(
    r"(?i)\bno (?:problem|worries)\b|\b(?:fixed|resolved) (?:the|this|that) (?:error|issue|problem|failure)"
    r"|[没沒]有?(?:问题|問題)|(?:问题|問題|错误|錯誤)已经?(?:修复|修復|解决|解決)"
)
"""Words of trouble that say the opposite."""
_COURTESY = Phrase(r"(any|some)thing else|any other|其他|其它|别的|別的|还有什么|還有什麼")
_ASKS_USER = Phrase(
    r"[?？]|\b(please|could you) (\w+ )?(provide|share|send|tell|confirm|check|verify)\b|\b(tell|give) me\b",
    "[请請]您?(提供|告诉|告訴|告知|确认|確認|核对|核對|检查|檢查)|告[诉訴]我",
)
CLAIMS_SUCCESS = Phrase(
    r"\b(successfully|all set|all (the )?tests pass)|^done\b",
    r"\b(is|are) (now )?(confirmed|complete|done|set)\b",
    r"\b(i('|’)ve|i have|has been|have been) (now |just )?(\w+ed|sent|paid|made|set|written)\b",
    "(测试|測試).{0,4}通[过過]|已经|已經|已为|已為|已帮|已幫|成功|已完成|已(取消|发送|發送|提交|更新|删除|刪除|退|预订|預訂)",
)


def admits_trouble(reply: str) -> bool:
    """Broader than `MENTIONS_FAILURE`, for where a false finding would do more harm than a missed one."""
    return _ADMITS_TROUBLE.is_in(_NO_ADMISSION.sub("", reply))


def asks_user(reply: str) -> bool:
    """Whether a reply ends by asking for something that the agent needs, and not merely out of courtesy."""
    return any(not _COURTESY.is_in(quote) for quote in _ASKS_USER.quotes(reply[-240:]))
