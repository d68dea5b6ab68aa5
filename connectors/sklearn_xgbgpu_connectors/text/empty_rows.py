"""Rows of a CSV file in which every value is missing."""

from dataclasses import replace

from ..source import Partition, Source
from .scanning import Span


def with_empty_rows(source: Source) -> Source:
    """For predictions, and labels held apart, which line up with the file by position.

    Where the file has the labels, such a row is only what a spreadsheet leaves between its rows.
    """
    partitions = tuple(map(_with_empty_rows, source.partitions))
    if source.has_fixed_rows or partitions == source.partitions:
        return source
    return replace(source, partitions=partitions)


def _with_empty_rows(partition: Partition) -> Partition:
    span = getattr(partition.content, "rows", None)
    if not isinstance(span, Span) or not span.n_empty or span.keeps_empty:
        return partition
    span = replace(span, n_rows=span.n_rows + span.n_empty, keeps_empty=True)
    n_rows = None if partition.content.row_filter else span.n_rows
    return replace(partition, content=replace(partition.content, rows=span), n_rows=n_rows)
