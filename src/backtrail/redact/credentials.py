"""Credentials that their own shape, or their place in a URL, gives away."""

import re

from backtrail.redact.engine import compiled
from backtrail.redact.escapes import QUOTES
from backtrail.redact.labels import is_given, is_random
from backtrail.redact.rule import pattern_rule

# The prefix of each vendor's keys, and the rest.
_VENDORS = {
    "sk-": r"[\w-]{20,}",  # OpenAI, Anthropic, DeepSeek, Qwen, Moonshot, OpenRouter, Langfuse
    "[sr]k_(?:live|test)_|whsec_": r"\w{16,}",  # Stripe
    "gh[pousr]_|github_pat_": r"\w{30,}",
    "glpat-|xox[abeprs]-|xapp-|tvly-|GOCSPX-": r"[\w-]{20,}",  # GitLab, Slack, Tavily, Google
    "hf_|gsk_|r8_|npm_|xai-|pplx-|shpat_|dop_v1_": r"[A-Za-z0-9]{30,}",
    "lsv2_|pcsk_|nvapi-|pypi-AgE": r"[\w-]{30,}",
    "AKIA|ASIA": r"[A-Z0-9]{16}",  # AWS
    "LTAI|AKID": r"[A-Za-z0-9]{12,32}",  # Alibaba Cloud, Tencent Cloud
    "ALTAK-": r"\w{16,}/[0-9a-f]{32,}",  # Baidu Cloud
    "AIza": r"[\w-]{35}",  # Google
    r"ya29\.": r"[\w.-]{30,}[\w-]",
    r"SG\.": r"[\w-]{22}\.[\w-]{43}",  # SendGrid
}
_SHAPES = "|".join(f"(?:{prefix}){rest}" for prefix, rest in _VENDORS.items())
_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{2}))"
_BASE64_RUN = 40
_PEM = "-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
_PEM_LINE = r"(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]*+|[A-Za-z0-9+/=]++(?=[\r\n]| *-----)"
_USER = rf"[^\s/:@?#\\{QUOTES}]"
_WEBHOOKS = (
    r"hooks\.slack\.com/services/|discord\.com/api/webhooks/|api\.telegram\.org/bot|"
    r"open\.feishu\.cn/open-apis/bot/v2/hook/"
)


def _is_key(hit: re.Match[bytes]) -> bool:
    start, key = hit.start(1), hit[1]
    before = hit.string[max(0, start - _BASE64_RUN) : start]
    # By chance, a long enough run of base64 holds every prefix.
    in_base64 = compiled(rf"[\w+/-]{{{_BASE64_RUN}}}").fullmatch(before) and _is_noise(before)
    is_slug = compiled(r"[a-z]{1,15}(?:[-_][a-z]{1,15}){2,}").fullmatch(key)
    return not in_base64 and not is_slug


def _is_noise(text: bytes) -> bool:
    capitals = sum(65 <= byte <= 90 for byte in text)
    return capitals >= len(text) // 6 and sum(map(text.count, b"/-_")) <= 6


RULES = (
    pattern_rule(
        "key",
        rf"(?:{'|'.join(_VENDORS)})[\w-]{{12}}",
        rf"{_START}((?:{_SHAPES}))(?![A-Za-z0-9])",
        _is_key,
    ),
    pattern_rule(
        "key",
        r"(?:^|[^\w-]|\\[nrtbf]|\\u....)eyJ[\w-]{12,}",
        r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{3,}+(?:\.[\w-]*+){1,3}(?<!\.))",
    ),
    pattern_rule("key", r"(?i:bearer) [\w.~+/\\-]{8}", r"(?i:bearer) ([\w.~+/-]{7,}[\w~+/-]=*)", is_random),
    pattern_rule(
        "key",
        _WEBHOOKS.replace("/", r"\\*/"),
        rf"(?:{_WEBHOOKS})((?:\w++/){{0,2}}?[\w:-]{{20,}})",
        is_random,
    ),
    pattern_rule(
        "key",
        r"(?i:cookie)\\*[\x22\x27\xf6-\xff]? ?[:,]",
        rf"(?i:cookie)(?:: ?|[{QUOTES}] ?[:,] ?b?[{QUOTES}])([\w.-]++=[^\r\n\\{QUOTES}]++)",
    ),
    pattern_rule(
        "private_key",
        _PEM,
        # One that was cut short ends with its last line of base64.
        rf"({_PEM}(?:(?:\s++|{_PEM_LINE}|[A-Za-z0-9+/=]{{16,}}+|[A-Za-z0-9+/=]++\Z)++"
        r"(?:-----END [A-Z ]{0,40}-----)?))",
        lambda hit: len(hit[1]) > 60,
    ),
    pattern_rule(
        "password",
        r':\\*/\\*/[^\s/:@"]*:[^\s"/@]+(?:/[^\s"/@]*)?@',
        rf"://{_USER}*+:(?!\d+/)([^\s/\\{QUOTES}]{{1,2000}}(?:/[^\s/\\{QUOTES}]{{0,99}})?)@[\w\[]",
        is_given,
    ),
    pattern_rule("key", r":\\*/\\*/[\w-]{16,}@", r"://([\w-]{16,}+)@", is_random),
    # Zhipu
    pattern_rule(
        "key", r"[0-9a-f]{2}\.[A-Za-z0-9]{16}", r"(?<!\w)([0-9a-f]{32}\.[A-Za-z0-9]{16})(?!\w)", is_random
    ),
)
