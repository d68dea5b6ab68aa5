"""Cells as they were written, in the same pass as their typed values."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from ..errors import DataError
from ..source import Conversion, Source
from .blocks import NESTED
from .decisions import TextColumn


def with_verbatim(source: Source, names: Sequence[str]) -> tuple[Source, list[str]]:
    """Return the source, and the names under which its partitions give these columns untouched.

    An ID such as 1.50 or NA must not change, even where it is also a feature or in a filter.
    """
    copies = {}
    for name in names:
        own = source.conversion(name)
        if isinstance(column := own.convert, TextColumn):
            is_of_folders = column.is_code  # no other column has a role yet
            own = Conversion(name, column.__call__ if is_of_folders else partial(_flat, name))
        copies[f"{name} as written"] = own
    return source.converted(copies), list(copies)


def _flat(name: str, cells: pa.Array) -> pa.Array:
    if cells.index(NESTED).as_py() >= 0:
        raise DataError(f"{name!r} holds lists or objects, which cannot be copied. Flatten it.")
    return cells
