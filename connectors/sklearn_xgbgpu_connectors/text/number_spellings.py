"""The ways in which people spell a number."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .patterns import LETTER, groups, is_filled, matches

# What Arrow casts as it is, and what nearly every column of numbers holds.
PLAIN = r"-?(?:0|[1-9]\d{0,17})(?:\.\d+(?:[eE][+-]?\d+)?)?"
# Its mark may set off decimals or thousands.
UNCLEAR = r"-?[1-9]\d{0,2}[.,]\d{3}"
# Pairs of digits are India's grouping only between commas. 10.20.300 is an account.
PAIRS = r"\d\d?(?:[^,\d]\d\d)+[^,\d]\d{3}"
# Digits that a number would lose: leading zeros, more than an integer holds, or their grouping.
CODE = rf"0\d.*|\d{{19,}}|{PAIRS}"

_SPACE = r"[ \x{A0}\x{202F}\x{2009}]"
_MINUS = r"\-\x{2212}\x{2013}"


def _spelling(decimal: str, thousands: str) -> str:
    mark = rf"(?:[{thousands}'\x{{2019}}]|{_SPACE})"
    grouped = rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+|[1-9]\d?(?:{mark}\d\d)+{mark}\d{{3}}"
    digits = rf"(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return rf"(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity)"


# By decimal mark, and without a sign.
SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL"
# Other letters count only after a space, because 12A and 2nd are names.
_UNIT = (
    rf"{_SPACE}?(?:{CURRENCY}|%|°[CF]?|[kmc]?[gm]|m?s|ml|lbs?|[kKMG]B)"
    rf"|{_SPACE}{LETTER}(?:{LETTER}|[/.]){{0,7}}"
)
# Full-width and Arabic digits are not read, but do show that a number was meant.
_DIGITS = "|".join([*SPELLINGS.values(), r"[\x{FF0C}-\x{FF19}\x{660}-\x{66C}]+"])
NUMBER_LIKE = (
    rf"(?P<open>\()?(?P<sign>[+{_MINUS}])?(?:(?P<before>{CURRENCY}){_SPACE}?)?"
    rf"(?P<inner>[{_MINUS}])?(?P<digits>{_DIGITS})(?P<after>{_UNIT})?(?P<close>[){_MINUS}])?"
)


def split_numbers(cells: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Split cells into digits (null if there is no number), unit, and whether they are negative."""
    if matches(cells.drop_null(), rf"-?(?:{_DIGITS})").all():  # far faster than taking groups
        return pc.ascii_ltrim(cells, "-"), pa.repeat("", len(cells)), pc.starts_with(cells, "-")
    part = groups(cells, NUMBER_LIKE)
    is_bracketed = pc.equal(part["close"], ")")
    n_signs = sum(is_filled(part[name]).astype(int) for name in ("sign", "inner", "close"))
    is_valid = pc.and_(pc.equal(is_bracketed, is_filled(part["open"])), n_signs < 2)
    unit = pc.utf8_trim_whitespace(pc.binary_join_element_wise(part["before"], part["after"], ""))
    is_negative = pc.and_(pc.not_equal(part["sign"], "+"), n_signs == 1)
    return pc.if_else(is_valid, part["digits"], None), unit, is_negative


def are_long(cells: pa.Array) -> np.ndarray:
    """Mark the whole numbers that a float would change."""
    is_long = np.asarray(pc.binary_length(cells).fill_null(0)) > 15
    if is_long.any():
        is_long &= matches(cells, r"-?(?:\d{16,}|\d{1,3}(?:\D\d{3}){5,})(?:[.,]0*)?")
    for at in np.flatnonzero(is_long):
        digits = re.sub(r"(?<=\d{4})[.,]0*$|[.,]0{0,2}$|\D", "", cells[at].as_py())
        is_long[at] = len(digits) > 300 or float(digits) != int(digits)
    return is_long
