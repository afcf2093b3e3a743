"""Credentials that a sentence, a command or a statement gives away, with no `:` or `=` after their name."""

import re

from backtrail.redact.engine import compiled
from backtrail.redact.escapes import OPENS_STRING, QUOTES
from backtrail.redact.labels import is_given, is_random
from backtrail.redact.rule import Rule, escaped_or_not, pattern_rule

_Q = f"[{QUOTES}]"
_RAW_Q = rf"\\*{_Q}"
_WORD = rf"[^\s\x00-\x1f\x80-\xff\\`{QUOTES}]"

_PASSWORD = "password|passcode|pass:|requirepass|密码|密碼|口令"
_BECOMES = "改成|改为|改為|修改为|修改成|设置为|設置為|设置成|设为|設為|设成|重置为|換成|换成|就是|还是|還是"
_LINK = (
    r"(?: [|-]|\x27s| for [\w.@-]++ is| (?:is |was |has been )?(?:re)?set to| to| as| was| is (?:now|still)"
    rf"|(?:{_BECOMES})(?:了)?)? ?"
)
_OPENING_MARKS = "「|“|‘|（"
_FIELD = "(?:selector|element|locator|field|label|placeholder)"
_ITS_NAME = "password|密码|密碼"
_NO_PASSWORD = (
    r"(?i)(?:sha|md|aes|rsa|sm|base|pbkdf|pkcs|argon|utf|iso|rfc|cve|oauth|varchar|x|v)"
    r"-?\d{1,4}(?:id?|[lb]e)?(?:[-_.]\w+)*|\d+(?:[-~./:]\d+)+[a-z]{0,2}|\d+[a-z-]+|\d{4}-\d\d-\d\d.*|.*[(\[{<=].*"
)
"""Standards, versions, lengths, times and code, which also follow the word and hold a digit."""
_WORDS = r"/?(?:(?:[A-Z]?[a-z]{1,15}+[A-Z]{0,3}|[A-Z]{1,15}|\d{1,10}|[a-z\d]{1,6})(?:[-_/:.]++|\Z))++"
"""The name of a file, a model or a ticket."""
_VARIABLE = "KEY|TOKEN|SECRET|PASSWORD"
_OTHER_VARIABLE = (
    r"[A-Z0-9_]*(?:PUBLI|CACHE|PRIMARY|SORT|PARTITION|IDEMPOTENCY"
    r"|_(?:FILE|PATH|URL|NAME|ID|ARN|ADDRESS|HASHER|SHA256|FINGERPRINT)\b)"
)


def _is_typed_password(hit: re.Match[bytes]) -> bool:
    return is_given(hit) and not compiled(_NO_PASSWORD).fullmatch(hit[1])


def _is_opaque(hit: re.Match[bytes]) -> bool:
    """People make passwords of words, but no service makes keys of them."""
    return is_random(hit) and (b"PASSWORD" in hit[0] or not compiled(_WORDS).fullmatch(hit[1]))


def _is_login(hit: re.Match[bytes]) -> bool:
    """Other programs take a user and a group, or a host and a path."""
    is_curl = b"curl" in hit.string[max(0, hit.start() - 140) : hit.start()]
    return is_given(hit) and (is_curl or not compiled(r"[a-z_./-]+|:.*").fullmatch(hit[1]))


def _quoted_after(trigger: str, before: str) -> Rule:
    return pattern_rule(
        "password", trigger, rf"{before}{_Q}{OPENS_STRING}([^\r\n\\{QUOTES}]++){_Q}", is_given
    )


def _after_flag(program: str, flag: str) -> Rule:
    before = rf"(?:{program}) (?:[\w.:@=-]+ ){{0,8}}?{flag}"
    value = rf"{_Q}?{OPENS_STRING}((?![-$]|[\d.]+:\d){_WORD}++)"
    return pattern_rule("password", rf"{before}[^ ]", before + value, is_given)


def _random_after(trigger: str, before: str) -> Rule:
    """Where the words are too common to go by alone, the value must be long and random."""
    token = r"(?!0x)([\w+/.-]{19,}[\w+/]=*)"
    return pattern_rule("key", rf"(?:{trigger})[\w+/.\\-]{{20}}", f"(?:{before}){token}", _is_opaque)


RULES = (
    pattern_rule(
        "password",
        rf"{escaped_or_not(_PASSWORD)}(?:{escaped_or_not(_BECOMES)}{escaped_or_not('了')}?"
        rf"|[ |\x27a-z.@-]{{0,24}} )? ?"
        rf"(?:{_RAW_Q})?[!#-+.-Z_a-z-]*\d",
        rf"(?i:{_PASSWORD})(?<![a-z]pass:)(?=[ \x27\x80-\xff]|(?<=[\x80-\xff])){_LINK}\x27?"
        rf"((?={_WORD}*\d){_WORD}{{5,}}(?![.,;:)?|]){_WORD})",
        _is_typed_password,
    ),
    pattern_rule(
        "password",
        rf"(?:PIN|{escaped_or_not('cv[vc]2?|安全码|安全碼')})"
        rf"(?:[ :={QUOTES}\\]|{escaped_or_not('is|：|是|为|為|码|碼')})+\d{{3}}",
        rf"(?<![A-Za-z])(?:PIN(?!\W{{0,4}}\d{{3}}\b)(?:码|碼)?|(?i:cv[vc]2?)|安全码|安全碼)"
        rf"(?:[ :={QUOTES}]|is|：|是|为|為){{0,6}}"
        r"(\d{3,8})(?![.-]\d|\w)",
    ),
    _quoted_after(
        rf"(?i:identified (?:with \w+ )?by|with (?:\w+ )?password)|PASSWORD {_RAW_Q}",
        r"(?:(?:IDENTIFIED|(?i:(?:user|to) (?!is |be )\S{1,80}+ identified)) (?i:(?:with \w+ )?by)"
        r"|(?i:with (?:\w+ )?password)|PASSWORD) ",
    ),
    _quoted_after(rf"(?:[Aa]uth[ =]*|login)\({_RAW_Q}", rf"(?:[Aa]uth[ =]*|login)\({_Q}[\w.@-]++{_Q}, ?"),
    _quoted_after(rf"type={_RAW_Q}password", rf"type={_Q}password{_Q}[^<>]{{0,100}}? value="),
    # As an agent fills in a form.
    pattern_rule(
        "password",
        rf"{_FIELD}{_RAW_Q}: ?{_RAW_Q}[^\x22]*{escaped_or_not(_ITS_NAME)}",
        rf"{_FIELD}{_Q}: ?{_Q}[^\n{{}}]{{0,60}}?(?i:{_ITS_NAME})[^\n{{}}]{{0,80}}?"
        rf"{_Q}(?:text|value){_Q}: ?{_Q}({_WORD}{{4,}}+){_Q}",
        is_given,
    ),
    pattern_rule(
        "password",
        rf"{escaped_or_not('密码|密碼')}(?:{escaped_or_not('是|为|為')})?{escaped_or_not(_OPENING_MARKS)}",
        rf"(?:密码|密碼)(?:是|为|為)?(?:{_OPENING_MARKS})((?={_WORD}*\d){_WORD}{{6,}}+)(?=」|”|’|）)",
        _is_typed_password,
    ),
    pattern_rule(
        "password",
        rf"(?:ps?w|{_Q}pass)(?:{_RAW_Q})?[:=]",
        rf"(?:(?<![A-Za-z0-9+/])ps?w{_Q}?|{_Q}pass{_Q})[:=] ?{_Q}?{OPENS_STRING}"
        rf"((?:(?![,;&(){{}}\[\]]){_WORD})++)",
        is_random,
    ),
    _quoted_after(r"SecretStr\(", r"SecretStr\("),
    pattern_rule(
        "password",
        r"(?:-u|--user)[ \\\x22\x27\xf6-\xff,]+[\w.@-]+:",
        rf"[\s{QUOTES}](?:-u|--user)[ ,{QUOTES}]{{1,4}}[\w.@-]++:"
        rf"(?!//|\d{{1,5}}\b|\$)([^\s\\{QUOTES}]{{4,}}+)",
        _is_login,
    ),
    _after_flag("mysql(?:dump|admin)?", "-p"),
    _after_flag("sshpass|docker login|az login|mongo(?:sh|dump)?", "-p "),
    _after_flag("redis-cli", "-a "),
    # A variable, with anything before or after the word that makes it a secret.
    pattern_rule(
        "key",
        rf"(?:_KEY|(?:{_VARIABLE})_[A-Z0-9_]+)(?:{_RAW_Q})? ?[:=]",
        rf"(?<![A-Z0-9_])(?!{_OTHER_VARIABLE})[A-Z0-9_]{{0,40}}?(?:{_VARIABLE})(?:_[A-Z0-9_]{{1,20}}+)?"
        rf"{_Q}? ?[:=] ?{_Q}?{OPENS_STRING}((?!https?:)(?:(?![,;(){{}}<>\[\]]){_WORD})++)(?![(\[])",
        _is_opaque,
    ),
    _random_after(
        rf"(?i:key)(?: is | provided: | ?{escaped_or_not('是|为|為|：')} ?)",
        r"(?<!public )(?<!primary )(?<!cache )(?<!idempotency )"
        r"(?<![\w-])(?i:key)(?: is | provided: | ?(?:是|为|為|：) ?)",
    ),
    _random_after(
        rf"(?i:token|secret|api.?key) |{escaped_or_not('密钥|秘钥|密鑰|金鑰|令牌')}",
        r"(?<!page )(?<!next )(?i:token|secret|api.?key) |密钥|秘钥|密鑰|金鑰|令牌",
    ),
    # Kubernetes
    pattern_rule(
        "password",
        r"PASSWORD(?:\\+n|\n) *value: ",
        rf"PASSWORD\n *value: {_Q}?{OPENS_STRING}({_WORD}{{4,}}+)",
        is_given,
    ),
    _random_after(
        rf"key-data: |(?:{_VARIABLE})(?:\\+n|\n) *value: ", rf"key-data: |(?:{_VARIABLE})\n *value: "
    ),
    # Short names, as Chinese cloud services and cookies have them.
    _random_after(
        rf"(?:\W(?i:[as]k)|appid|SESS(?:ION)?ID|sessionid|session_key)(?:{_RAW_Q})? ?"
        rf"{escaped_or_not(':|=|：')} ?(?:{_RAW_Q})?",
        rf"(?:(?<![\w-])(?i:[as]k)|[?&]appid|SESS(?:ION)?ID|sessionid|session_key){_Q}? ?(?:[:=]|：) ?{_Q}?",
    ),
)
