"""What a tool call does, as far as its name and arguments tell."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from backtrail.analysis.wording import Phrase
from backtrail.jsontext import as_text
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

AMOUNT_KEY = re.compile(r"(?i:amount|price|cost|total$)|金额|金額|价格|價格")
"""Finds the keys of arguments and results that hold money."""
FETCHES_DATA = Phrase(
    r"query|sql|data|table|search|look.?up|report|price|balance|查询|查詢|数据|數據|資料|搜"
)
"""Finds, in a tool's name or description, a sign that it has figures which no model knows by heart."""

_READS = (
    "get list find search read fetch query check lookup look view show describe count 查 搜 获取 獲取 读 讀"
)
_ADDS = (
    "add append book buy charge create insert issue order pay place post publish purchase refund reserve "
    "schedule send submit 发送 發送 创建 創建 新增 预订 預訂 支付 退款 下单 下單 提交"
)
_CHANGES = (
    "apply approve cancel change close commit delete deploy disable drop edit enable exchange merge modify "
    "move patch put remove rename replace reset resume return revoke save set suspend transfer update upload "
    "write 取消 修改 更新 删除 刪除 保存 设置 設置 写 寫"
)
_LOOKED_UP = ("status", "info", "details", "history", "policy", "rate", "rates")
_ONLY_VERBS = ("add", "create", "delete", "edit", "modify", "remove", "save", "set", "update")
_SHELLS = frozenset({"bash", "shell", "terminal", "exec", "command", "python", "interpreter"})
_EDITS = frozenset({"edit", "patch", "overwrite", "write", "replace"})
_EFFECTS = {
    verb: effect
    for effect, verbs in (("reads", _READS), ("adds", _ADDS), ("changes", _CHANGES))
    for verb in verbs.split()
}


@lru_cache(maxsize=1024)
def words_in(name: str) -> tuple[str, ...]:
    """Of a tool's name, however they are joined. Of a Chinese name, only the verbs are told apart."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return (*words, *(verb for verb in _EFFECTS if not verb.isascii() and verb in name))


@lru_cache(maxsize=1024)
def _effect(name: str) -> str | None:
    words = words_in(name)
    effects = [_EFFECTS[word] for word in words if word in _EFFECTS]
    # Nouns pass for verbs, as in `order.get` and `refund_status`.
    if "reads" in effects or (words and words[-1] in _LOOKED_UP and words[0] not in _ONLY_VERBS):
        return "reads"
    return "changes" if "changes" in effects else next(iter(effects), None)


def is_read(name: str) -> bool:
    """Whether a tool of this name only looks something up. A name may tell neither way."""
    return _effect(name) == "reads"


def is_write(name: str) -> bool:
    """Whether a tool of this name changes something outside the agent."""
    return _effect(name) in ("adds", "changes")


def is_additive(name: str) -> bool:
    """Whether calling it twice does the thing twice, as sending and paying do."""
    return _effect(name) == "adds"


def is_shell(name: str) -> bool:
    """Whether it runs any command or code that it is given, so that its name says nothing of a call."""
    return not _SHELLS.isdisjoint(words_in(name))


def edits_text(name: str) -> bool:
    """Whether it rewrites a file or the like, which can be done any number of times and ways."""
    return not _EDITS.isdisjoint(words_in(name))


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each scalar within a value, with the nearest key above it."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from leaves(inner, inner_key)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, key)
    else:
        yield key, value


def target_of(step: Step) -> str | None:
    """The thing that a call is about. Tools take it first."""
    return next((as_text(value) for _, value in leaves(step.input) if value not in (None, "")), None)


def spelled(name: str, arguments: Any) -> str:
    """A call as evidence quotes it."""
    return f"{name}({excerpt(arguments, 160) if arguments else ''})"
