"""Row filters, in the form of `pandas.read_parquet`."""

from collections.abc import Sequence
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .listing import Listing

Condition = tuple[str, str, Any]
Filters = Sequence[Condition] | Sequence[Sequence[Condition]]
# Disjunctive normal form: a row is kept if it meets all the conditions of one inner list.
Dnf = list[list[Condition]]


def as_dnf(filters: Any) -> Dnf:
    if filters is None:
        return []
    is_listed = isinstance(filters, list | tuple) and filters and all(filters)
    if not is_listed or isinstance(filters[0], str):
        raise TypeError("filters must be a list of conditions, such as [('year', '>=', 2024)].")
    dnf = [filters] if isinstance(filters[0][0], str) else filters
    for condition in chain.from_iterable(dnf):
        if condition[-1] is None:
            raise ValueError(
                f"The filter on {condition[0]!r} compares with a missing value, which no row "
                "passes. Any comparison with a real value leaves the missing ones out."
            )
    return [[tuple(condition) for condition in conditions] for conditions in dnf]


def columns_of(dnf: Dnf) -> set[str]:
    return {condition[0] for conditions in dnf for condition in conditions}


def filtered(table: pa.Table, dnf: Dnf) -> pa.Table:
    # Arrow cannot filter the views that Polars writes.
    for index, column in enumerate(table.schema):
        if pa.types.is_string_view(column.type):
            table = table.set_column(index, column.name, table[index].cast(pa.large_string()))
    try:
        compared, conditions = _with_dates(table, dnf)
        return compared.filter(pq.filters_to_expression(conditions)).select(table.column_names)
    except pa.ArrowException as error:
        types = {column: str(table[column].type) for of in dnf for column, _, _ in of}
        raise ValueError(
            f"The filters {dnf} do not fit the types {types}. Give each value in its "
            "column's type, and text in quotes."
        ) from error


def _with_dates(table: pa.Table, dnf: Dnf) -> tuple[pa.Table, Dnf]:
    """A folder such as day=2024-07-01 gives text. A date is compared with a copy of it as dates."""
    copies: dict[str, pa.ChunkedArray] = {}

    def redirected(name: str, operator: str, value: Any) -> Condition:
        if isinstance(value, date) and table[name].type in (pa.string(), pa.large_string()):
            copies[f"{name} as a date"] = table[name].cast(pa.timestamp("us"))
            return f"{name} as a date", operator, value
        return name, operator, value

    conditions = [[redirected(*condition) for condition in each] for each in dnf]
    for name, dates in copies.items():
        table = table.append_column(name, dates)
    return table, conditions


def prune_files(listing: Listing, dnf: Dnf) -> list[int]:
    on_keys = [[c for c in conditions if c[0] in listing.hive_keys] for conditions in dnf]
    if not on_keys or not all(on_keys):
        return list(range(len(listing.paths)))
    files = pa.table({**listing.hive_keys, "": np.arange(len(listing.paths))})
    return sorted(filtered(files, on_keys)[""].to_pylist())
