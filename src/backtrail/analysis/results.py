"""Whether a tool's result says that the call failed, found nothing or was cut, though nothing was raised."""

import re
from ast import literal_eval
from collections.abc import Callable
from typing import Any

from backtrail.analysis.wording import Phrase
from backtrail.jsontext import as_text, loads_or_text
from backtrail.model.run import Step

_HEAD_CHARS = 200
"""A result announces its failure at the start. Further in, the word is likely to be part of a document."""
_QUOTE_CHARS = 300
_FAILED_STATUSES = ("error", "fail", "failed", "failure", "timeout", "错误", "失败", "錯誤", "失敗")
_FEW_FIELDS = 4
_FEW_CHARS = 80
_CODE_KEYS = ("code", "errno", "ret", "retcode", "status")
_MESSAGE_KEYS = ("msg", "message", "errmsg", "info", "detail")
_SAYS_SUCCESS = re.compile(r"(?i)succe|\bok\b|成功")
_LONGEST_PRINTED_DICT = 1000
_OPENS_WITH_FAILURE = Phrase(
    r"^\W{0,4}(((an?|tool|api|http|internal|unexpected|unknown|server|validation|execution)[ _]){0,2}"
    r"(error|exception|fatal)(\s*[:：\]>!(]|\s+-|\s*\d{3}\b|\.?\s*$"
    r"| (occurred|while|when|in|during|code|calling|executing|invoking|parsing|running|fetching)\b)",
    r"(?-i:[\w.]*[a-zA-Z](Error|Exception)\s*[:(]|FAILED\b)",
    r"fail(ed|ure)( to\b|\s*[:：]|\.?\s*$)|unable to\b|could not\b|cannot (find|connect|open|read)\b",
    r"(permission|access) denied|invalid[ _]\w+|no such \w+|unknown tool|(request |connection )?timed out",
    r"rate limit (exceeded|reached)|connection (refused|reset)",
    r"(HTTP )?[45]\d\d (bad |unauthorized|forbidden|not found|too many|internal|service|gateway))",
    r"^\s*[\[【]?([^\P{Han}没沒无無未]{0,6}(错误|錯誤|失败|失敗|出错|出錯|超时|超時|逾時)\s*([:：，,。!！\]】]|$)|无法|無法)",
    r"^[^\n.。]{0,60}(not found|does not exist|不存在)\W{0,2}$",
    r"<title>\s*([45]\d\d [a-z]|access denied|just a moment)",
    r"\b(exit(ed with)?[ _]?(code|status)|return[ _]?code)[:= ]{1,3}-?[1-9]",
)
_OPENS_AS_PROSE = Phrase(r"^\W{0,4}invalid \w+s (are|can|will|may)\b|^\s*[无無]法\p{Han}{1,4}的")
"""The same words may begin a document: "Invalid tokens are refreshed by…"."""
_TESTS_FAILED = Phrase(
    r"(?m:^[= ]*(\d+ passed, )?[1-9]\d* (tests? )?failed\b.*|^FAILED \((failures|errors)=.*)"
)
_FAILED_TESTS = re.compile(
    r"(?im)(?:^[= ]*|passed[,;] |tests?: +)(\d{1,9}) failed|(\d{1,9}) tests? failed"
    r"|(?:failures|tests failed|\"failed)\W{1,3}(\d{1,9})"
)
"""Not `order 1042 failed`, nor `request failed: 503`."""
_SAYS_NOTHING_FOUND = Phrase(
    r"^\s*(\[\]|\{\}|(no|0) (\w+ )?(results?|rows?|records?|match(es)?|data)( \w+)?\.?",
    r"(没有|沒有|未)(找到|查到).{0,12}|(无|無|暂无|暫無)(结果|結果|数据|資料)。?)\s*$",
)
_SAYS_CUT = Phrase(r"[\[(<][^\])>]{0,30}truncated[^\])>]{0,30}[\])>]|(\.\.\.|…) ?truncated|已截[断斷]")
TRACEBACK = "Traceback (most recent call last)"


def reported_failure(result: Any) -> str | None:
    """The words with which a result reports a failure, or `None` if it reports none.

    `result` is a step's output or a tool message's text, which may spell JSON.
    """
    result = _unwrapped(result)
    if isinstance(result, dict):
        return _in_fields(result)
    return _in_text(result) if isinstance(result, str) else None


def failure_of(step: Step) -> str | None:
    """Why a step failed, whether it raised or only said so. A cancelled or open step has not failed."""
    if step.status not in ("error", "timeout"):
        return reported_failure(step.output) if step.kind == "tool" else None
    if step.error:
        return f"{step.error.type}: {step.error.message}" if step.error.message else step.error.type
    return as_text(step.output)[:_QUOTE_CHARS] if step.output else step.status


def failed_tests(step: Step) -> int | None:
    """How many tests failed, if the step is a run of tests that says so."""
    hit = _FAILED_TESTS.search(step.error.message if step.error else as_text(step.output))
    return int(hit[hit.lastindex or 0]) if hit else None


def is_empty(result: Any) -> bool:
    """Whether a result says that nothing was found. `None` and `""` may only mean that nothing was to say."""
    if isinstance(result, dict):
        found = [value for value in result.values() if isinstance(value, list | dict)]
        words = sum(len(value) for value in result.values() if isinstance(value, str))
        is_bare = len(result) <= _FEW_FIELDS and words <= _FEW_CHARS and not _is_record(result)
        return not result or (found == [[]] and is_bare)
    return result == [] or (
        isinstance(result, str) and len(result) < 100 and _SAYS_NOTHING_FOUND.is_in(result)
    )


def is_cut(result: Any) -> bool:
    """Whether a result says that there is more, or is JSON that stops short."""
    if isinstance(result, dict):
        return any(result.get(key) is True for key in ("truncated", "has_more", "hasMore", "is_truncated"))
    if not isinstance(result, str):
        return False
    is_open_json = result.startswith(('{"', '[{"')) and not result.rstrip().endswith(("}", "]"))
    return is_open_json or _SAYS_CUT.is_in(result[-80:])


def _unwrapped(result: Any) -> Any:
    """The value in a lone block of MCP content, in JSON text, or in a dict as Python prints it."""
    match result:
        case [{"type": "text", "text": text}]:
            result = text
    if not isinstance(result, str):
        return result
    if result.startswith("{'") and len(result) <= _LONGEST_PRINTED_DICT:
        try:
            return loads_or_text(as_text(literal_eval(result)))
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return result
    return loads_or_text(result) if result[:_HEAD_CHARS].lstrip().startswith("{") else result


def _is_record(result: dict[str, Any]) -> bool:
    return any(
        key == "id" or (key.endswith("_id") and key not in ("request_id", "trace_id")) for key in result
    )


def _in_fields(result: dict[str, Any]) -> str | None:
    flagged = any(
        _FAILURE_FIELDS[key](result[key], result) for key in result.keys() & _FAILURE_FIELDS.keys()
    ) or _has_failed_status(result)
    return as_text(result)[:_QUOTE_CHARS] if flagged else None


def _is_failing_code(code: Any, result: dict[str, Any]) -> bool:
    """A silent 1 is how `grep` and `test` say no."""
    is_silent = result.get("stdout") == result.get("stderr") == ""
    return type(code) is int and code != 0 and not (code == 1 and is_silent)


def _names_an_error(said: Any, result: dict[str, Any]) -> bool:
    """A number under `error` is a measurement, and a result that says it succeeded is believed."""
    is_error = said is True or (bool(said) and isinstance(said, str | dict | list))
    return is_error and result.get("success") is not True


def _is_bare_refusal(message: Any, result: dict[str, Any]) -> bool:
    """An envelope such as `{"code": 40012, "msg": "…"}` with nothing in it. Services number codes freely."""
    has_payload = any(isinstance(value, dict | list) and value for value in result.values())
    if has_payload or len(result) > _FEW_FIELDS or _is_record(result) or not isinstance(message, str):
        return False
    spelled = (str(result.get(key)) for key in _CODE_KEYS)
    # A small code is as likely an order's state or the weather, and a long one a postcode or a share's.
    is_bad_code = any(re.fullmatch(r"-\d+|[3-9]\d\d|[1-9]\d{3,4}", code) for code in spelled)
    has_code = not result.keys().isdisjoint(_CODE_KEYS)
    return (is_bad_code and not _SAYS_SUCCESS.search(message)) or (has_code and bool(_in_text(message)))


_FAILURE_FIELDS: dict[str, Callable[[Any, dict[str, Any]], bool]] = {
    **dict.fromkeys(("success", "ok", "succeeded"), lambda value, _: value is False),
    **dict.fromkeys(("is_error", "isError"), lambda value, _: value is True),
    **dict.fromkeys(("exit_code", "returncode", "errcode"), _is_failing_code),
    **dict.fromkeys(("error", "errors", "错误", "錯誤"), _names_an_error),
    **dict.fromkeys(_MESSAGE_KEYS, _is_bare_refusal),
    "status_code": lambda code, _: type(code) is int and 400 <= code < 600,
}
"""For each field that can report a failure, whether its value in a result does."""


def _has_failed_status(result: dict[str, Any]) -> bool:
    """A record with an id whose status is `failed` is a good answer about something that failed."""
    statuses = {
        value.lower()
        for key, value in result.items()
        if key.lower().endswith("status") and isinstance(value, str)
    }
    return "error" in statuses or (not statuses.isdisjoint(_FAILED_STATUSES) and not _is_record(result))


def _in_text(text: str) -> str | None:
    head = text[:_HEAD_CHARS]
    if TRACEBACK in text[: 10 * _HEAD_CHARS]:
        # The error is the first line after the frames, which are indented. Other output may follow it.
        lines = text.rpartition(TRACEBACK)[2].splitlines()[1:]
        return next((line for line in lines if line[:1].strip()), TRACEBACK)[:_QUOTE_CHARS]
    if _OPENS_WITH_FAILURE.is_in(head) and not _OPENS_AS_PROSE.is_in(head):
        return text[:_QUOTE_CHARS].strip()
    tail = text[-_HEAD_CHARS:]
    summary = _TESTS_FAILED.quote(tail) if "failed" in tail or "FAILED" in tail else None
    return summary.strip("= ") if summary else None
