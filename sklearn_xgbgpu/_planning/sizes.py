"""Byte counts as people write them."""

import re
from numbers import Real
from typing import Any

from sklearn_xgbgpu_connectors.errors import ArgumentError

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def format_size(n_bytes: float) -> str:
    power = 0
    while abs(n_bytes) >= 1024 and power < len(_UNITS) - 1:
        n_bytes, power = n_bytes / 1024, power + 1
    return f"{n_bytes:.2f} {_UNITS[power]}" if power else f"{n_bytes:.0f} B"


def parse_size(size: Any, what: str) -> float:
    """Read bytes, or text such as "22GiB" (powers of 1024) or "24GB" (powers of 1000)."""
    n_bytes = size
    if isinstance(size, str) and (found := re.fullmatch(r"([\d.]+) *([KMGT])(i?)B", size, re.I)):
        base = 1024 if found[3] else 1000
        n_bytes = float(found[1]) * base ** (1 + "KMGT".index(found[2].upper()))
    # A small number is most likely gigabytes without the unit.
    if not isinstance(n_bytes, Real) or not float(n_bytes) >= 2**16:
        raise ArgumentError(
            f"`{what}` must be a number of bytes or text like '22GiB', not {size!r}."
        )
    return float(n_bytes)
