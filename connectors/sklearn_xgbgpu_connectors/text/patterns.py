"""Tests of whole cells: regular expressions, and what counts as missing."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Roughly. Arrow compiles a pattern at each call, and \pL would make that take milliseconds.
LETTER = r"[A-Za-z\x{B5}\x{C0}-\x{7FF}]"
# Missing among numbers and dates. In text they are values: NA is Namibia, and None may be a class.
_MARKERS = pa.array(["na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"])


def present(cells: pa.Array, missing_values: Iterable[str], with_markers: bool) -> pa.Array:
    """Trim the cells, and put null for those that are empty or stand for a missing value."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(cells, pa.array(["", *map(str.strip, missing_values)]))
    if not with_markers:
        is_missing = pc.or_(is_missing, pc.is_in(pc.ascii_lower(cells), _MARKERS))
    return pc.if_else(is_missing, None, cells)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False))


def groups(cells: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Extract each named group: empty where it is unused, and null without a match."""
    found = pc.extract_regex(cells, f"^(?:{pattern})$")
    return dict(zip(found.type.names, found.flatten(), strict=True))


def is_filled(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(cells).fill_null(0)) > 0
