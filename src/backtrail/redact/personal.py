"""Personal data: e-mail addresses, phone numbers, payment cards and national ids."""

import re

from backtrail.redact.checksums import is_china_id, is_luhn, is_taiwan_id
from backtrail.redact.engine import compiled
from backtrail.redact.escapes import QUOTES
from backtrail.redact.rule import escaped_or_not, follows, pattern_rule

# A number stands alone if it is no part of a word, a float or a UUID.
_START = r"(?:(?<![\w+])(?<!\d[.-])(?<![0-9a-f]{4}-)|(?<=\+86)|(?<=\+86-))"
_AFTER_86 = r"(?<=86)(?<![\w.+]86)|(?<=0086)(?<![\w.+]0086)"
_END = r"(?![\w+]|[.-]\d|-[0-9a-f]{4})"
_TRIGGER_START = r"(?:^|[^\w.]|\D\.|\\[nrtbf]|\\u[0-9a-fA-F]{4}|\+86)"
_TRIGGER_END = r"(?:\W|$)"
_GAP = rf"(?:[ _-]?(?i:number|num|no\.?)|号码|號碼|字號|号|號)?(?:[\s:=#*\[{QUOTES}]|：|是|为|為|is){{0,8}}"

_PHONE_NAMES = (
    "phone|mobile|my cell|tel|fax|whatsapp|(?:call|text|reach|contact) me (?:at|on)|my number|"
    "手机|手機|电话|電話|座机|市話|联系方式|聯絡方式"
)
_ID_NAMES = "ssn|social.security|id.?card|national.?id|身份证|身份證|身分證|证件|證件"
_CARD_NAMES = "card.?number|card.?no|credit.?card|卡号|卡號|银行卡|銀行卡|信用卡"
_OTHER_NUMBER = (
    r"(?:(?i:order|invoice|tracking|ticket|serial|sku|isbn|imei|seed|hash|ref|reference|timestamp|amount|total|"
    r"count|size|bytes|(?<![a-z])ids?)|Ids?|IDs?|订单|訂單|单号|單號|编号|編號|流水|金额|金額)"
    rf"{_GAP}|[#$]|¥|￥"
)
_PERSON_ID = rf"(?i:(?:user|customer|member|account|login|用户|用戶|会员|會員)[._ ]?id){_GAP}"
"""Many services know people by their mobile numbers."""
_RESERVED_DOMAIN = r"(?i)(?:.*\.)?(?:example\.(?:com|org|net)|example|test|invalid|localhost)"
_FILE_ENDING = r"(?i).*\.(?:png|jpe?g|gif|svg|webp|js|css|json|txt|html?|pdf|ya?ml|service|tgz|lock|patch)"
_ISSUERS = r"4\d{15}|(?:5[1-5]|2[2-7]|35|6[045])\d{14}|3[47]\d{13}|3[068]\d{12}|62\d{14,17}"
_TABLE_ROW = r"(?:[\dA-F]{4} ){8}[\dA-F]{4}"
"""More groups than two cards have. In a table, one group in ten starts a valid number."""
_MOBILE = r"1(?:3\d|4[5-9]|5[0-35-9]|6[2567]|7[0-8]|8\d|9[0-35-9])"
_WIDE_DIGIT = r"\xef\xbc[\x90-\x99]"
_BIRTH = r"(?:19|20)\d\d[01]\d[0-3]\d"
_PHONE_DIGITS = r"(?:\d{1,15}+|\(\d{1,4}\))(?:[ .-]?(?:\d{1,8}+|\(\d{1,4}\))){0,5}(?<=\d)"
_NOT_A_PHONE = r".*\d\.\d+(?: .*)?(?<!\.\d{4})(?<!\.\d\d\.\d\d)|\+?\d+\.\d+|\d{4}-\d\d-\d\d.*"
"""Decimals and dates."""


def _digits(hit: re.Match[bytes]) -> str:
    return hit[1].translate(None, b" -.()+").decode()


def _is_unclaimed(hit: re.Match[bytes]) -> bool:
    """Whether nothing before the number calls it something else."""
    return not follows(hit, _OTHER_NUMBER)


def _is_email(hit: re.Match[bytes]) -> bool:
    user, _, domain = hit[1].replace(b"%40", b"@").partition(b"@")
    if compiled(_RESERVED_DOMAIN).fullmatch(domain) or compiled(_FILE_ENDING).fullmatch(domain):
        return False
    return user != b"git" and not follows(hit, rf"://[^\s/{QUOTES}]*")


def _is_card(hit: re.Match[bytes]) -> bool:
    digits = _digits(hit)
    if not (re.fullmatch(_ISSUERS, digits) and is_luhn(digits)):
        return False
    if compiled(_TABLE_ROW).search(hit.string, max(0, hit.start() - 25), hit.end() + 25):
        return False
    return _is_unclaimed(hit) or follows(hit, r"(?i:card)[\w -]{0,8}\W{0,6}")


def _is_mobile(hit: re.Match[bytes]) -> bool:
    if follows(hit, _PERSON_ID):
        return True
    # As a JSON number it is far more often a count, unless a phone's name says otherwise.
    is_json_number = follows(hit, rf"[{QUOTES}]: ?|-|\d, ?") and not follows(hit, r"86-")
    is_listed = hit.string[hit.end() : hit.end() + 1] in (b",", b"]", b"}")
    return _is_unclaimed(hit) and not (is_json_number and is_listed)


def _has_phone_length(hit: re.Match[bytes]) -> bool:
    return 7 <= len(_digits(hit)) <= 15 and not compiled(_NOT_A_PHONE).fullmatch(hit[1])


def _is_international(hit: re.Match[bytes]) -> bool:
    # A mainland mobile gets the same stand-in with its country code as without.
    is_mainland = compiled(rf"\+86[ -]?{_MOBILE}(?:[ -]?\d{{4}}){{2}}").fullmatch(hit[1])
    return not is_mainland and len(_digits(hit)) >= 9 and _has_phone_length(hit)


def _labelled(names: str) -> str:
    words = escaped_or_not("number|num|no|is|号码|號碼|字號|号|號|：|是|为|為")
    gap = rf"(?:[\s\\:=#*\[(.{QUOTES}]|\\[nt]|[_-]?{words})*"
    return rf"{escaped_or_not(names)}{gap}[A-Z]?\d[\d ().-]{{5}}"


def _other_than(domain: str) -> str:
    """For a trigger, where RE2 cannot look ahead: the start of any domain but this one."""
    forks = (rf"{re.escape(domain[:index])}[^{letter}\s]" for index, letter in enumerate(domain))
    return rf"(?:{'|'.join(forks)}|{re.escape(domain)}[.-]?\w)"


RULES = (
    pattern_rule(
        "email",
        rf"[\w+-](?:@|%40){_other_than('example.com')}",
        r"(?<![\w%+-])(\w[\w.%+-]{0,63}?(?:@|%40)(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24}+)(?![\w(])",
        _is_email,
    ),
    pattern_rule(
        "card",
        rf"{_TRIGGER_START}[2-6]\d{{3}}(?:\d{{10}}|[ -]\d{{4}}[ -]\d{{4}}[ -]\d{{4}}|[ -]\d{{6}}[ -]\d{{4}})",
        rf"(?=[2-6]){_START}(\d{{14,19}}|62\d\d(?:[ -]\d{{4}}){{3}}[ -]\d{{3}}|\d{{4}}(?:[ -]\d{{4}}){{3}}"
        rf"|\d{{4}}[ -]\d{{6}}[ -]\d{{4,5}}){_END}",
        _is_card,
    ),
    # Not every UnionPay card passes the Luhn check.
    pattern_rule(
        "card", _labelled(_CARD_NAMES), rf"(?i:{_CARD_NAMES}){_GAP}([2-6](?:[ -]?\d){{14,18}}+){_END}"
    ),
    pattern_rule(
        "national_id",
        rf"{_TRIGGER_START}[1-8]\d{{5}}{_BIRTH}\d{{3}}[\dXx]{_TRIGGER_END}",
        rf"(?=[1-8]){_START}(\d{{6}}{_BIRTH}\d{{3}}[\dXx]){_END}",
        lambda hit: is_china_id(hit[1].decode()),
    ),
    pattern_rule(
        "national_id",
        rf"{_TRIGGER_START}[A-Z][1289]\d{{8}}{_TRIGGER_END}",
        rf"(?=[A-Z]){_START}([A-Z][1289]\d{{8}}){_END}",
        lambda hit: (
            is_taiwan_id(hit[1].decode()) and not follows(hit, rf"(?:(?i:order)|订单|訂單)(?:.?id)?{_GAP}|#")
        ),
    ),
    pattern_rule(
        "national_id",
        r"\d{3}-\d\d-\d{4}",
        rf"(?=[0-8]){_START}((?!000|666)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}){_END}",
        lambda hit: not follows(hit, rf"(?:(?i:order|part|sku|invoice)|订单|訂單)(?:.?id)?{_GAP}|#"),
    ),
    pattern_rule(
        "national_id",
        _labelled(_ID_NAMES),
        rf"(?i:{_ID_NAMES}){_GAP}"
        rf"(\d{{6}} ?\d{{8}} ?\d{{3}}[\dXx]|\d{{15}}|[A-Z]?\d{{9}}|\d{{3}}[ -]\d\d[ -]\d{{4}}){_END}",
    ),
    pattern_rule(
        "phone",
        rf"{_TRIGGER_START}(?:86|0086)?1[3-9]\d(?:\d{{8}}|[ -]\d{{4}}[ -]\d{{4}}){_TRIGGER_END}",
        rf"(?=1)(?:{_START}|{_AFTER_86})({_MOBILE}(?:\d{{8}}|[ -]\d{{4}}[ -]\d{{4}})){_END}",
        _is_mobile,
    ),
    pattern_rule(
        "phone",
        r"\+[1-9][\d ().-]{8}",
        rf"(?=\+)(?<![\w+)])(\+(?=[1-9][\d ().-]{{8}}){_PHONE_DIGITS}){_END}",
        _is_international,
    ),
    pattern_rule(
        "phone",
        r"\d{3}(?:\) ?|[.-])\d{3}[.-]\d{4}|\(0\d{1,3}\) ?\d{3}|"
        rf"{_TRIGGER_START}0(?:9\d\d[ -]?\d{{3}}[ -]?\d{{3}}|\d{{2,3}}-\d{{7}})",
        # North America; mobiles in Taiwan; landlines there and in mainland China.
        rf"(?=[\d(]){_START}((?:1-)?(?:\([2-9][0-8]\d\) ?|[2-9][0-8]\d[.-])\d{{3}}[.-]\d{{4}}"
        rf"|09\d\d[ -]?\d{{3}}[ -]?\d{{3}}|0[1-9]\d\d?-[2-9]\d{{6,7}}"
        rf"|\(0\d{{1,3}}\) ?[2-9]\d{{2,3}}[ -]?\d{{4}}){_END}",
        _is_unclaimed,
    ),
    # A mobile number as a Chinese input method types it, in full-width digits.
    pattern_rule(
        "phone",
        rf"(?:{_WIDE_DIGIT}|(?i:\\+uff1\d)){{11}}",
        rf"(?<!{_WIDE_DIGIT})(１\xef\xbc[\x93-\x99](?:{_WIDE_DIGIT}){{9}})(?!{_WIDE_DIGIT})",
        _is_unclaimed,
    ),
    pattern_rule(
        "phone",
        _labelled(_PHONE_NAMES),
        rf"(?:(?<![a-z])(?i:(?:tele|cell)?(?:{_PHONE_NAMES}))|Phone|Mobile|手机|手機|电话|電話){_GAP}"
        rf"(\d{{7,15}}+|{_PHONE_DIGITS}){_END}",
        _has_phone_length,
    ),
)
