"""Cells of text files as they were written, in the same pass as their typed values."""

from collections.abc import Sequence
from dataclasses import replace

from ..source import Source
from .scanning import VERBATIM, Span


def with_verbatim(source: Source, names: Sequence[str]) -> tuple[Source, list[str]]:
    """The source, and the names under which its partitions give these columns untouched.

    An ID such as 1.50 or NA must not change, even where it is also a feature or in a filter.
    """
    contents, in_text = [partition.content for partition in source.partitions], set()
    for index, content in enumerate(contents):
        if isinstance(span := getattr(content, "rows", None), Span):
            in_text.update(own := [name for name in names if name in span.stored])
            stored = (*span.stored, *(name + VERBATIM for name in own))
            contents[index] = replace(content, rows=replace(span, stored=stored))
    return source.with_contents(contents), [name + VERBATIM * (name in in_text) for name in names]
