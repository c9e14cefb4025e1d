"""ncu prints numbers in the user's locale, and scales each column to a unit of its own."""

import math
import re
from collections.abc import Iterable

_PREFIXES = {
    "n": 1e-9,
    "u": 1e-6,
    "\xb5": 1e-6,
    "m": 1e-3,
    "K": 1e3,
    "k": 1e3,
    "M": 1e6,
    "G": 1e9,
    "T": 1e12,
    "P": 1e15,
}
_SCALED = re.compile(r"(.)(s|second|byte|hz|Hz|cycle|inst|sectors?|thread|request|warp)")
_SPACING = re.compile("[ '\xa0\u2009\u202f\u2019\ufffd]")
_PLAIN = re.compile(r"-?\d[\d.,]{0,60}([eE][-+]?\d{1,3})?", re.ASCII)


def unit_scale(unit: str) -> float:
    """To seconds, bytes and cycles: `Gbyte/s`, `usecond`, `cycle/nsecond`."""
    scales = [_SCALED.fullmatch(part) for part in unit.strip().split("/")[:3]]
    first, *rest = (_PREFIXES.get(found[1], 1) if found else 1 for found in scales)
    return first / math.prod(rest)


def bare(cell: str) -> str | None:
    """Without the values of its instances and most digit grouping. None if it is no number."""
    text = _SPACING.sub("", re.split(r" ?[({]", cell.strip(), maxsplit=1)[0])
    return text if _PLAIN.fullmatch(text) else None


def decimal_mark(numbers: Iterable[str]) -> str:
    """ncu never prints three decimals, so a mark that three digits follow groups them."""
    votes = {".": 0, ",": 0}
    for number in numbers:
        if found := re.search(r"([.,])(\d+)$", number):
            mark, other = found[1], "," if found[1] == "." else "."
            groups = len(found[2]) == 3 and other not in number and not number.lstrip("-").startswith("0")
            # A file that another program has written again may have three decimals.
            votes[other if groups else mark] += 1 if groups and number.count(mark) == 1 else 10
    return "," if votes[","] > votes["."] else "."


def value_of(number: str, mark: str) -> float | None:
    try:
        value = float(number.replace("," if mark == "." else ".", "").replace(",", "."))
    except ValueError:
        return None
    return round(value, 15) if 0 <= value < 1e30 else None
