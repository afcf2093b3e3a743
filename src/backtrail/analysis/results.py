"""Whether a tool's result says that the call failed, though nothing was raised."""

import re
from typing import Any

from backtrail.jsontext import as_text, loads_or_text
from backtrail.model.run import Step

_HEAD_CHARS = 200
"""A result announces its failure at the start. Further in, the word is likely to be part of a document."""
_QUOTE_CHARS = 300
_FAILED_STATUSES = ("error", "fail", "failed", "failure", "timeout", "错误", "失败", "錯誤", "失敗")
_OPENS_WITH_FAILURE = re.compile(
    r"""\W{0,4}(?:
        (?i:(?:(?:an?|tool|api|http|internal|unexpected|unknown|server|validation|execution|value)[\ _]){0,2}
            (?:error|exception|fatal)(?:\s*[:：\]>!(-]|\s*\d{3}\b|\.?\s*$
                |\ (?:occurred|while|when|in|during|code|invoking|parsing|\w+ing)\b))
      | [\w.]*[a-z](?:Error|Exception)\s*[:(]
      | (?i:fail(?:ed|ure)(?:\ to\b|\s*[:：]|\.?\s*$)|unable\ to\b|could\ not\b|cannot\ (?:find|connect|open|read)\b
          |(?:permission|access)\ denied|invalid\ \w+|no\ such\ \w+|(?:request\ |connection\ )?timed\ out
          |rate\ limit\ (?:exceeded|reached)|connection\ (?:refused|reset)|unknown\ tool)
      | (?i:(?:HTTP\ )?[45]\d\d\ (?:bad\ |unauthorized|forbidden|not\ found|too\ many|internal|service|gateway))
      | FAILED\b
      | (?!没有|沒有|无|無|未)[一-鿿]{0,6}(?:错误|錯誤|失败|失敗|异常|異常|出错|出錯|超时|超時|逾時)(?:\s*[:：，,。!！]|\s*$)
      | 无法|無法
    )""",
    re.VERBOSE,
)
_EXITED_BADLY = re.compile(r"(?i)\b(?:exit(?:ed with)?[ _]?(?:code|status)|return[ _]?code)\W{1,3}-?[1-9]")
_TESTS_FAILED = re.compile(r"(?m)^[= ]*[1-9]\d* (?:tests? )?failed\b.*|^FAILED \((?:failures|errors)=.*")
_TRACEBACK = "Traceback (most recent call last)"


def reported_failure(result: Any) -> str | None:
    """The words with which a result reports a failure, or `None` if it reports none.

    `result` is a step's output or a tool message's text, which may spell JSON.
    """
    if isinstance(result, str) and result.startswith("{"):
        result = loads_or_text(result)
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


def _in_fields(result: dict[str, Any]) -> str | None:
    flagged = (
        any(result.get(key) is False for key in ("success", "ok", "succeeded"))
        or any(result.get(key) is True for key in ("is_error", "isError"))
        or any(_is_nonzero(result.get(key)) for key in ("exit_code", "returncode", "errcode"))
        or (type(code := result.get("status_code")) is int and 400 <= code < 600)
        or _names_an_error(result)
        or _has_failed_status(result)
    )
    return as_text(result)[:_QUOTE_CHARS] if flagged else None


def _is_nonzero(code: Any) -> bool:
    return type(code) is int and code != 0


def _names_an_error(result: dict[str, Any]) -> bool:
    """A number under `error` is a measurement, and a result that says it succeeded is believed."""
    said = result.get("error") or result.get("errors") or result.get("错误") or result.get("錯誤")
    return (said is True or isinstance(said, str | dict | list)) and result.get("success") is not True


def _has_failed_status(result: dict[str, Any]) -> bool:
    """A record with an id whose status is `failed` is a good answer about something that failed."""
    status = result.get("status")
    if not isinstance(status, str) or status.lower() not in _FAILED_STATUSES:
        return False
    return status.lower() == "error" or not any(key == "id" or key.endswith("_id") for key in result)


def _in_text(text: str) -> str | None:
    head = text[:_HEAD_CHARS]
    if _TRACEBACK in text[: 10 * _HEAD_CHARS]:
        return text.rstrip().rpartition("\n")[2].strip()[:_QUOTE_CHARS]
    if _OPENS_WITH_FAILURE.match(head) or _EXITED_BADLY.search(head):
        return text[:_QUOTE_CHARS].strip()
    tail = text[-_HEAD_CHARS:]
    summary = _TESTS_FAILED.search(tail) if "failed" in tail or "FAILED" in tail else None
    return summary[0].strip("= ") if summary else None
