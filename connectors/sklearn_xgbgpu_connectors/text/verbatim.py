"""Cells of text files as they were written, in the same pass as their typed values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from ..source import Source
from .blocks import NESTED
from .decisions import Parser
from .options import TextError
from .scanning import Span

# A column is found by its name less the spaces around it, so this makes a second name for it.
_MARK = "\N{EM SPACE}" * 3


@dataclass(frozen=True)
class _VerbatimSpan(Span):
    def parsers(self, names: Sequence[str]) -> dict[str, Parser]:
        typed = super().parsers([name for name in names if not name.endswith(_MARK)])
        return {name: typed.get(name, partial(_untouched, name.strip())) for name in names}


def _untouched(name: str, cells: pa.Array) -> pa.Array:
    if cells.index(NESTED).as_py() >= 0:
        raise TextError(f"{name!r} holds lists or objects, which cannot be copied. Flatten it.")
    return cells


def with_verbatim(source: Source, names: Sequence[str]) -> tuple[Source, list[str]]:
    """The source, and the names under which its partitions give these columns untouched.

    An ID such as 1.50 or NA must not change, even where it is also a feature or in a filter.
    """
    partitions, in_text = list(source.partitions), set()
    for index, partition in enumerate(partitions):
        if isinstance(span := getattr(partition.content, "rows", None), Span):
            in_text.update(own := [name for name in names if name in span.stored])
            stored = (*span.stored, *(name + _MARK for name in own))
            rows = replace(_VerbatimSpan(**vars(span)), stored=stored)
            partitions[index] = replace(partition, content=replace(partition.content, rows=rows))
    aliases = [name + _MARK * (name in in_text) for name in names]
    return replace(source, partitions=tuple(partitions)), aliases
