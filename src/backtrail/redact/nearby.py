"""Credentials in any wording: a value that looks like one, in a sentence that speaks of one."""

import re
from collections.abc import Callable

from backtrail.redact.engine import compiled
from backtrail.redact.escapes import OPENS_STRING, QUOTES
from backtrail.redact.labels import is_given
from backtrail.redact.rule import Rule, escaped_or_not, follows, pattern_rule

_OTHER_KINDS = "public|pub|primary|cache|idempotency|host|page|object|sort|partition|row|redacted"
_NOT_AFTER = "".join(f"(?<!{kind})(?<!{kind}[ _-])" for kind in _OTHER_KINDS.split("|"))
_NAMED_OTHERWISE = (
    r"(?:(?i:\b(?:id|hash|md5|checksum|etag|commit|trace|request|order|ref|reference|address|fingerprint|sha256))"
    rf"|[a-z_]I[Dd]|_id|编号|編號|单号|單號|哈希|地址)(?:[ :=#`{QUOTES}]|is|：|是|为|為){{0,6}}"
)

_WORD_END = r"[ ,:)*\n\x80-\xf5]"
"""In prose. A name in code goes on, or is followed by a bracket or a sign."""

# The way from the word to the value. It ends with the sentence or the string, and passes no stand-in,
# so that a second redaction reaches no further than the first.
_GAP = (
    r"(?:(?!redacted-|\d{4}|[.?!] |。|://|\x27[,:}\]])[^\n\\\x22\xf6-\xff]"
    rf"|(?<=[ =\x80-\xf5])[\xf6-\xff]{OPENS_STRING}){{0,70}}?"
    r"(?:(?:(?<=:)|(?<=：)|(?<=(?i:key))|(?<=(?i:token))|(?<=(?i:password)))\s{1,4}(?:```[a-z]{0,9}\n)?)?"
)
_RAW_GAP = r"(?:[^\x22\\.\n]|\\+[u/\x22]|\.\w)*?(?:(?:\\+n|\n)+(?:```[a-z]*(?:\\+n|\n))?[ \w+/-]*)?"
_IS = r"(?:is|was|as) (?:my|the|your|our) (?:[\w-]+ ){0,2}"
_IS_IN_CHINESE = "是|就是|这是|這是|作为|作為|这个|這個"
_WHOSE = r"(?:[\w \x80-\xf5]{1,18}?的)?(?: ?(?i:api) ?| )?"
_RAW_WHOSE = rf"(?:(?:[\w \x80-\xf5]|\\+u)+{escaped_or_not('的')})?(?: ?(?i:api) ?| )?"

_OPAQUE = r"(?<![\w+/.-])((?!0x)(?=[\w+/-]{0,40}?[A-Za-z0-9]{14})[\w+/-]{20,}+=*+)(?![.(]\w)"
_TYPED = r"(?<![\w.@#$%&?=-])(\w[\w!@#$%^&*+~-]{7,40}+)(?![.(/=]\w)"
_WORDS = r"(?:[A-Z]{0,2}[a-z]{3,}+|[A-Z]{2,5}(?![a-z])|In|To|Of|By|Id|\d{1,14}+|[-_/]|[vV])++"
_OBJECT_ID = r"(?:[a-z]{2,10}[-_]){1,2}[A-Za-z0-9]+"
"""As in `cus_…` and `chatcmpl-…`."""
_NO_PASSWORD = r"(?:[a-z\d_-]+|[A-Z\d_-]+)!|[a-z\d_-]+(?:@(?:[a-z][a-z\d-]*|\d\d?)|[*^][a-z\d_]+)"
"""A name that ends an exclamation, a user at a host, a package at a version, or arithmetic."""


def _is_opaque(hit: re.Match[bytes]) -> bool:
    """Letters of both cases and digits at random, or 32 hexadecimal digits."""
    is_random = compiled(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])|(?=.*[a-f])[0-9a-f]{32}\Z").match(hit[1])
    is_name = compiled(f"{_WORDS}|{_OBJECT_ID}").fullmatch(hit[1])
    return bool(is_random) and not is_name and not follows(hit, _NAMED_OTHERWISE)


def _is_typed(hit: re.Match[bytes]) -> bool:
    """As sign-up forms demand: letters, a digit and a sign."""
    is_mixed = compiled(r"(?=.*\d)(?=.*[A-Za-z]{2})(?!.*%[0-9A-F]{2}).*(?:[!@$%^&*]|#(?!\d{1,3}\Z))")
    return bool(is_mixed.match(hit[1])) and not compiled(_NO_PASSWORD).fullmatch(hit[1]) and is_given(hit)


def _rules(
    kind: str, english: str, chinese: str, hint: str, value: str, accept: Callable[[re.Match[bytes]], bool]
) -> tuple[Rule, Rule]:
    """One for a value after its word, and one for "… is my key". Each value holds the pattern `hint`."""
    word = rf"(?i:(?={english}){_NOT_AFTER}(?:{english})s?(?={_WORD_END})|{chinese})"
    raw_word = rf"(?:(?i:{english})s?(?:{_WORD_END}|\\+[un])|{escaped_or_not(chinese)})"
    after = pattern_rule(kind, f"{raw_word}{_RAW_GAP}{hint}", f"{word}{_GAP}{value}", accept)
    words = f"{english}|{chinese}"
    # Each value has a digit. Without it, every "was the" in prose would lead the scan into its rarer states.
    raw_is = rf"(?:\d[!-+/-9=@-z~-]* {_IS}| ?{escaped_or_not(_IS_IN_CHINESE)}{_RAW_WHOSE})"
    before = pattern_rule(
        kind,
        rf"(?:`|\\*[{QUOTES}])?{raw_is}{escaped_or_not(words)}",
        rf"{value}[`{QUOTES}]?(?: {_IS}| ?(?:{_IS_IN_CHINESE}){_WHOSE})(?i:{words})",
        accept,
    )
    return after, before


RULES = (
    # A field whose name is too common to go by alone. In hexadecimal, its value is more often a hash.
    pattern_rule(
        "key",
        rf"(?i:key|jwt|appcode)(?:\\*[{QUOTES}](?:: ?| value=)\\*[{QUOTES}]| )[\w+/\\-]{{20}}",
        rf"(?i:(?=key){_NOT_AFTER}key|jwt|appcode)(?:[{QUOTES}](?:: ?| value=)[{QUOTES}]| ){_OPAQUE}",
        lambda hit: _is_opaque(hit) and not hit[1].islower(),
    ),
    *_rules(
        "key",
        "key|token|secret|credential|licen[cs]e",
        "密钥|秘钥|密鑰|金鑰|令牌|凭证|憑證|凭据|授权码|激活码",
        r"[A-Za-z]\d+[A-Za-z]",
        _OPAQUE,
        _is_opaque,
    ),
    *_rules(
        "password",
        "password|passwd|passphrase|pwd|pw|cred|credential|login|log in|sign in",
        "密码|密碼|口令|账号|帐号|帳號|账密|登录|登入",
        r"\w[!@#$%^&*]",
        _TYPED,
        _is_typed,
    ),
)
