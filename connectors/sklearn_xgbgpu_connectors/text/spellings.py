"""Labels and categories that are written differently, but read as one number."""

from collections.abc import Iterable

import pyarrow as pa

from ..errors import warn
from ..source import Source
from .dialect import normal_name
from .options import to_open_source
from .scanning import Span
from .verbatim import with_verbatim


def warn_of_merged_spellings(source: Source, names: Iterable[str]) -> None:
    """250 and 250.0 may be two diagnoses. Only a column that could hold such a pair is read."""
    span = getattr(source.partitions[0].content, "rows", None) if source.partitions else None
    if not isinstance(span, Span) or span.columns is None:
        return
    for name in names:
        if span.columns.may_merge(normal_name(name)) and (pair := _first_pair(source, name)):
            warn(
                f"Column {name!r} of {source.name} has {pair[0]!r} and {pair[1]!r}, which are read "
                "as one number. If they mean different things, pass "
                + to_open_source("column_types", {name: "text"})
                + "."
            )


def _first_pair(source: Source, name: str) -> tuple[str, str] | None:
    source, [as_written] = with_verbatim(source, [name])
    spellings: dict[float, str] = {}
    for partition in source.partitions:
        if as_written not in partition.content.rows.stored:
            continue
        for batch in partition.batches([name, as_written]):
            pairs = pa.table([batch[name], batch[as_written]], ["number", "text"]).drop_null()
            distinct = pairs.group_by(pairs.column_names, use_threads=False).aggregate([])
            for number, text in zip(*distinct.to_pydict().values(), strict=True):
                if spellings.setdefault(number, text.strip()) != text.strip():
                    return spellings[number], text.strip()
    return None
