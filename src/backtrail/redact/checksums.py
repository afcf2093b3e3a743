"""The check digits of cards and national ids."""

_DOUBLED = str.maketrans("0123456789", "0246813579")
"""The sum of the digits of twice each digit."""
_TAIWAN_LETTERS = "ABCDEFGHJKLMNPQRSTUVXYWZIO"


def is_luhn(digits: str) -> bool:
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0


def is_china_id(text: str) -> bool:
    """ISO 7064 MOD 11-2, as GB 11643 uses it."""
    values = (10 if character in "Xx" else int(character) for character in reversed(text))
    return sum(value << place for place, value in enumerate(values)) % 11 == 1


def is_taiwan_id(text: str) -> bool:
    digits = f"{_TAIWAN_LETTERS.index(text[0]) + 10}{text[1:]}"
    weights = (1, 9, 8, 7, 6, 5, 4, 3, 2, 1, 1)
    return sum(int(digit) * weight for digit, weight in zip(digits, weights, strict=True)) % 10 == 0
