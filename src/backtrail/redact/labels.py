"""Credentials that only their name gives away: in JSON, headers, query strings, flags, code and prose."""

import re
from collections.abc import Iterator
from functools import partial

from backtrail.redact.engine import compiled
from backtrail.redact.escapes import OPENS_STRING, QUOTES, Flat, depth_of, quotes_to
from backtrail.redact.rule import Rule, escaped_or_not

PASSWORD_NAMES = (
    "password_?(?:confirm(?:ation)?|[12])|password|passwd|passphrase|passcode|pwd|[_-]pass|cvv|密码|密碼|口令"
)
KEY_NAMES = (
    "secret|token|authorization|credentials?|auth|"
    "(?:api|app|access|secret|private|account|subscription|license|master|signing|encryption)[ _-]?key|"
    "密钥|秘钥|密鑰|金鑰|令牌|授权码|授權碼"
)
_QUERY_NAMES = "[?&](?:key|sig|signature|x-amz-signature|x-goog-signature)"
_VERBS = "是|为|為"

NOT_CREDENTIALS = (
    r"(?i)(?:page|next|prev|continuation|pagination|cursor|sync|resume|progress|cancel(?:lation)?|idempotency|"
    r"[be]os|pad|unk|sep|cls|mask|stop|start|end|first|last|per|max)[_-]?token$|"
    r"(?:^|old)pwd$|public|publishable"
)
"""Names that end like a credential's and are none."""
_VAGUE = r"(?i)(?:^(?:token|令牌)|auth|credentials?|(?<!db)(?<!mtp)(?<!user)[_-]pass|[?&]key|sig|signature)$"
"""Names that are often something else, so that only a random value counts."""

_Q = f"[{QUOTES}]"
_AFTER_NAME = (
    rf"(?:(?P<pair>{_Q},\s{{0,40}}(?:{_Q}value{_Q}: ?)?)(?=b?{_Q})"
    rf"|(?P<key>\\?{_Q}\]?)?(?:\*\*)?(?:: ?\w{{1,12}}(?= ?= ?{_Q}))? {{0,8}}"
    r"(?P<sign>=>|:=|=(?!=)|:|：|>(?=[^\s<]{1,999}</))(?:\*\*)? {0,8}"
    # A typed value, as Backtrail and OTLP write one.
    r'(?:\{[^{}]{0,80}?"(?:value|stringValue)": ?(?="))?'
    rf"|(?P<verb> is:? | ?(?:{_VERBS})(?::|：)? ?)"
    r"|(?P<space> ))"
    rf"(?:[bfru]?\\?(?P<quote>[`{QUOTES}]))?(?:(?i:bearer|basic|token|bot|apikey) )?"
)
_BARE = rf"[^\s\x00-\x1f\x80-\xff\\`,;<>(){{}}\[\]{QUOTES}]"
_LIST_ITEM = (
    rf"\s*+b?(?P<quote>{_Q}){OPENS_STRING}(?:(?i:bearer|basic) )?"
    rf"(?P<value>[^{QUOTES}\r\n]*+)(?:(?P=quote)\s*+,?|\Z)"
)
_PLACEHOLDER = (
    r"(?is)[\W_x]*|<.*>|\[.*\]|\$?\{.*\}|\$\(.*|%\(?\w*\)?s|%\w+%|(?-i:\$[A-Z_]+)|.*(?:\*{3}|\.{3}|…).*|"
    r"(?:your|insert|enter)[ _-].*|.*[_-]here|"
    r"true|false|null|none|nil|undefined|empty|str|string|text|int|bool|bytes|any|"
    r"optional|required|secretstr|password|token|secret|bearer|basic|"
    r"redacted|hidden|missing|invalid|incorrect|wrong|expired|unknown|n/a|yes|no"
)
_CODE = (
    r"[A-Za-z_]\w*(?:\.[A-Za-z_]{1,20}\d?)+|[A-Za-z]+(?:_[A-Za-z]+)+\d?|"
    r"\$[a-z_]+|(?:~|\.{0,2})(?:/[a-z_.-]+)+"
)
_CLASS = r"(?=.*[a-z]{5})_?(?:[A-Z]++[a-z]{2,}+){2,}"
_NAME = r"[a-z_]+\d?|[A-Z\d]+(?:_[A-Z\d]+)+"
_PROSE_WORDS = frozenset(
    {"a", "and", "argument", "flag", "for", "if", "in", "is", "option", "or", "the", "to"}
)


def is_placeholder(value: str) -> bool:
    return bool(re.fullmatch(_PLACEHOLDER, value))


def looks_random(value: str) -> bool:
    """Whether `value` is unlike a word, a name in code or a sentence."""
    if len(value) < 8 or " " in value or not value.isascii() or re.fullmatch(f"{_CODE}|{_CLASS}", value):
        return False
    return bool(re.search(r"\d|[a-z][A-Z]{2}|[A-Z]{2}[a-z]", value)) or (len(value) >= 24 and value.isalpha())


def is_given(hit: re.Match[bytes]) -> bool:
    return not is_placeholder(hit[1].decode(errors="replace"))


def is_random(hit: re.Match[bytes]) -> bool:
    return is_given(hit) and looks_random(hit[1].decode(errors="replace"))


def _find(kind: str, names: str, flat: Flat) -> Iterator[tuple[int, int, str]]:
    text, position = flat.text, 0
    labels = compiled(f"(?P<name>(?i:{names})){_AFTER_NAME}")
    while label := labels.search(text, position):
        position = label.end("name")
        stem = compiled(r"[\w-]*\Z").search(text, max(0, label.start() - 40), label.start())
        name = text[stem.start() if stem else label.start() : position].decode(errors="replace")
        if label["name"][0] in b"?&":
            name = label["name"].decode()
        if (re.search(NOT_CREDENTIALS, name) and name not in ("pwd", "Pwd")) or not _is_label(label, name):
            continue
        start, (end, depth) = label.end(), _value_end(label, name)
        if end > start and _is_credential(kind, label, name, value := flat.value(start, end, depth), end):
            yield start, end, value
        # What a rejected value holds is looked at again, but only so often.
        position = end if end - start > 200 else position


def _find_in_lists(kind: str, names: str, flat: Flat) -> Iterator[tuple[int, int, str]]:
    """As in `"api_keys": ["...", "..."]`."""
    text = flat.text
    opening = compiled(rf"(?i:{names})[sS]?(?:{_Q}\]?)? ?[:=] ?[\[(]")
    for label in opening.finditer(text):
        stem = compiled(r"[\w-]*\Z").search(text, max(0, label.start() - 40), label.start())
        written = text[stem.start() if stem else label.start() : label.end()].decode(errors="ignore")
        name, position = re.sub(r"(?i)((?<!s)s)?\W+$", "", written), label.end()
        while not re.search(NOT_CREDENTIALS, name) and (item := compiled(_LIST_ITEM).match(text, position)):
            depth = None if item["quote"] == b"'" else depth_of(item["quote"])
            value, position = flat.value(*item.span("value"), depth), item.end()
            if re.search(_VAGUE, name):
                is_credential = looks_random(value) and len(value) >= 20 and "/" not in value
            else:
                is_credential = looks_random(value) or (kind == "password" and " " not in value)
            if is_credential and not is_placeholder(value):
                yield *item.span("value"), value


def _is_label(label: re.Match[bytes], name: str) -> bool:
    if label["space"] and not name.startswith("-") and name.isascii():
        return False
    quote = label["quote"]
    if quote in (None, b"`") or quote in (label["key"] or label["pair"] or b""):
        return True
    # In `"Password: ", ...` the quote ends a string, and opens none.
    return quote != b'"' and label.string[label.end() : label.end() + 1] not in b",:)]} \r\n"


def _value_end(label: re.Match[bytes], name: str) -> tuple[int, int | None]:
    """Where the value ends, and its depth if it is in double quotes."""
    quote, depth = label["quote"], None
    if quote is None:
        in_query = label["sign"] == b"=" and (name[0] in "?&" or _before(label, name) in b"?&")
        body = rf"(?:(?![&#]){_BARE})*+" if in_query else rf"(?:(?!&\w+=){_BARE})*(?<![.:])"
    elif quote in b"'`":
        body = rf'(?:(?![\xf6-\xff][,:}}\]]|\\\x27)[^{quote.decode()}"\r\n])*+'
    else:
        depth = depth_of(quote)
        # After a key in quotes, the string is JSON's own and may span lines.
        body = f"[^{quotes_to(depth)}]*+" if label["key"] else rf"[^\r\n{quotes_to(depth)}]*+"
    value = compiled(body).match(label.string, label.end())
    return value.end() if value else label.end(), depth


def _before(label: re.Match[bytes], name: str) -> bytes:
    start = label.end("name") - len(name.encode())
    return label.string[max(0, start - 1) : start] or b" "


def _is_credential(kind: str, label: re.Match[bytes], name: str, value: str, end: int) -> bool:
    after = label.string[end : end + 1]
    is_own_name = not label["quote"] and value.lower() == name.lower()
    if is_own_name or is_placeholder(value) or (not label["quote"] and after and after in b"(["):
        return False
    if label["pair"] and label.string[end + 1 : end + 2] == b":":
        return False
    if name.startswith("-") and not re.search(r"-(?:no|ask|skip)-|\w-(?:auth|pass)$", name):
        is_metavar = re.fullmatch(r"[A-Z_]+|\$\w+", value)
        return not (value.startswith("-") or is_metavar or value in _PROSE_WORDS)
    if label["pair"] and b"value" not in label["pair"]:
        # A header and its value, or just two names in a list?
        closes = compiled(r".\s*[\])]").match(label.string, end)
        return bool(closes) and looks_random(value) and not re.fullmatch(_NAME, value)
    if re.search(_VAGUE, name):
        return looks_random(value) and not value.startswith(("0x", "http:", "https:"))
    if kind == "key":
        return looks_random(value) or (_is_literal(label, name, after) and _may_be_key(value))
    return _is_password(label, name, value, after)


def _is_literal(label: re.Match[bytes], name: str, after: bytes) -> bool:
    """Whether the value is surely data: in quotes, or as `name=value` outside a call's arguments."""
    if label["quote"]:
        return True
    if label["sign"] != b"=" or b" " in label[0] or label.string[label.end()] in b"$/":
        return False
    return name.isupper() or _before(label, name) in b"?&;" or after not in (b",", b")")


def _may_be_key(value: str) -> bool:
    is_variable_name = re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+|(?:self|args|config|settings)\..*", value)
    return len(value) >= 6 and value.isascii() and " " not in value and not is_variable_name


def _is_password(label: re.Match[bytes], name: str, value: str, after: bytes) -> bool:
    if label["quote"]:
        is_description = re.search(r"(?i) password|password |密码|密碼", value)
        return not is_description or value[-1].isdigit()
    if label["key"] and value.isdigit():
        return len(value) > 2
    if len(value) < 4:
        return False
    if _is_literal(label, name, after) and not value.startswith("self."):
        return True
    if re.fullmatch(_CODE, value):
        return False
    if re.search(r"\d|[^\w.?!'-]|\w[!?]\w", value):
        return not re.fullmatch(r"\d{1,2}[-~+]\w*|\d+(?:[:/]\d\d?){2}", value)
    # A plain word counts only where it stands alone, as in YAML or on a form.
    stands_alone = label["sign"] in (b":", "：".encode()) and not label["key"]
    return stands_alone and (after in b'\r\n"' or after[0] > 0x7F)


def _trigger(names: str) -> str:
    signs = rf"\\*{_Q},|(?:\\*{_Q}\]?|\*\*)? *(?:[:=>]|{escaped_or_not('：|' + _VERBS)})| is:? "
    chinese = "|".join(name for name in names.split("|") if not name.isascii())
    return rf"{escaped_or_not(names)}(?:{signs})|-(?i:{names}) |{escaped_or_not(chinese)} [!-~]"


def _list_rule(kind: str, names: str) -> Rule:
    trigger = rf"{escaped_or_not(names)}[sS]?(?:\\*{_Q}\]?)? ?[:=] ?[\[(]"
    return Rule(kind, trigger, partial(_find_in_lists, kind, names), far_reaching=True)


RULES = (
    _list_rule("password", PASSWORD_NAMES),
    _list_rule("key", KEY_NAMES),
    Rule("password", _trigger(PASSWORD_NAMES), partial(_find, "password", PASSWORD_NAMES)),
    Rule(
        "key",
        rf"{_trigger(KEY_NAMES)}|(?i:{_QUERY_NAMES})=",
        partial(_find, "key", f"{KEY_NAMES}|{_QUERY_NAMES}"),
    ),
)
