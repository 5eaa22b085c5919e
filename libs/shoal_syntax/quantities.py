"""Counts and memory sizes."""

import re
from collections.abc import Mapping
from decimal import Decimal
from math import ceil

MAX_COUNT = 2**31 - 1
MAX_MEGABYTES = 2**40
UNITS = "KMGTP"

_COUNT = re.compile(r"\+?([0-9]{1,18})([kmgt]?)", re.IGNORECASE)
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?)(?:([kmgtp])(?:i?b)?)?", re.IGNORECASE)


def parse_count(text: str, least: int = 0, most: int = MAX_COUNT) -> int:
    """A whole number, where k, m, g and t multiply by powers of 1,024."""
    if not (match := _COUNT.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a whole number")
    count = int(match[1]) << (10 * (UNITS.index(match[2].upper()) + 1) if match[2] else 0)
    if not least <= count <= most:
        raise ValueError(f"{text} is not between {least} and {most}")
    return count


def parse_positive(text: str) -> int:
    return parse_count(text, least=1)


def parse_signed(text: str) -> int:
    return -parse_count(text[1:]) if text.startswith("-") else parse_count(text)


def parse_range(text: str, least: int = 0) -> tuple[int, int]:
    """`2` or `2-8`."""
    first, dash, last = text.partition("-")
    low, high = parse_count(first, least), parse_count(last if dash else first, least)
    if high < low:
        raise ValueError(f"the range {text} runs backwards")
    return low, high


def parse_megabytes(text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a size; use a number and K, M, G or T, such as 4G")
    power = UNITS.index((match[2] or "M").upper()) - 1
    megabytes = ceil(Decimal(match[1]) * Decimal(1024) ** power)
    if megabytes > MAX_MEGABYTES:
        raise ValueError(f"{text} is more than any machine holds")
    return megabytes


def format_size(amount: float, unit: str = "M", *, convert: bool = True, to: str = "") -> str:
    """In the unit `to`, or else the largest unit that shows the amount in whole halves."""
    if not amount:
        return "0"
    power = UNITS.index(unit)
    if to:
        amount, power = amount * 1024.0 ** (power - UNITS.index(to)), UNITS.index(to)
    while convert and not to and amount >= 1024 and amount % 512 == 0 and power + 1 < len(UNITS):
        amount, power = amount / 1024, power + 1
    return f"{amount:.{0 if amount == int(amount) else 2}f}{UNITS[power]}"


def parse_choice(text: str, choices: Mapping[str, object] | tuple[str, ...]) -> str:
    """The one of `choices` that `text` spells, in any letter case."""
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise ValueError(f"{text!r} is not one of {', '.join(choices)}")


def parse_yes_no(text: str) -> bool:
    answers = {"yes": True, "no": False, "1": True, "0": False, "true": True, "false": False}
    return answers[parse_choice(text, answers)]


def parse_list(text: str) -> tuple[str, ...]:
    return tuple(item for part in text.split(",") if (item := part.strip()))
