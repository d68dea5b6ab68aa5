"""Row filters, in the form of `pandas.read_parquet`."""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from .listing import Listing

Condition = tuple[str, str, Any]
Filters = Sequence[Condition] | Sequence[Sequence[Condition]]
# Disjunctive normal form: a row is kept if it meets all the conditions of one inner list.
Dnf = list[list[Condition]]

_COMPARISONS = {
    "=": pc.equal,
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_OF_LISTS = ("in", "not in")
_TEXT = (pa.string(), pa.large_string())


def as_dnf(filters: Any) -> Dnf:
    if filters is None:
        return []
    is_listed = isinstance(filters, list | tuple) and filters and all(filters)
    if not is_listed or isinstance(filters[0], str):
        raise TypeError("filters must be a list of conditions, such as [('year', '>=', 2024)].")
    dnf = [filters] if isinstance(filters[0][0], str) else filters
    return [[_checked(condition) for condition in conditions] for conditions in dnf]


def _checked(condition: Any) -> Condition:
    if len(condition) != 3 or condition[1] not in (*_COMPARISONS, *_OF_LISTS):
        raise DataError(
            f"The filter {condition!r} must be a column, an operator and a value. The operators "
            f"are {', '.join([*_COMPARISONS, *_OF_LISTS])}."
        )
    name, operator, value = condition
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    if is_list != (operator in _OF_LISTS):
        wanted = "one value" if is_list else "a list of values"
        raise TypeError(f"The filter on {name!r} needs {wanted} after {operator!r}.")
    if is_list:
        return (
            name,
            operator,
            [each.as_py() if isinstance(each, pa.Scalar) else each for each in value],
        )
    if pd.isna(value):
        raise DataError(
            f"The filter on {name!r} compares with a missing value, which no row passes. Any "
            "comparison with a real value leaves the missing ones out."
        )
    return name, operator, value


def columns_of(dnf: Dnf) -> set[str]:
    return {condition[0] for conditions in dnf for condition in conditions}


def filtered(table: pa.Table, dnf: Dnf, untyped: Collection[str]) -> pa.Table:
    """The `untyped` columns come from the names of folders."""
    # Arrow cannot filter the views that Polars writes.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    for index, column in enumerate(table.schema):
        if pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type):
            table = table.set_column(index, column.name, table[index].cast(plain[column.type]))
    each = ([_passes(table[c[0]], c, c[0] in untyped) for c in conditions] for conditions in dnf)
    return table.filter(reduce(np.logical_or, (np.logical_and.reduce(masks) for masks in each)))


def prune_files(listing: Listing, dnf: Dnf) -> list[int]:
    """The files that their keys do not rule out."""
    are_loose, n_files = listing.schema is None, len(listing.paths)
    may_pass = np.full(n_files, not dnf)
    for conditions in dnf:
        passes = np.ones(n_files, bool)
        for condition in conditions:
            if (keys := listing.hive_keys.get(condition[0])) is not None:
                # A loose file that is in no such folder may have the column itself.
                is_open = np.asarray(keys.is_null()) & are_loose
                passes &= _passes(keys, condition, are_loose) | is_open
        may_pass |= passes
    return np.flatnonzero(may_pass).tolist()


def _passes(column: Any, condition: Condition, is_untyped: bool) -> np.ndarray:
    """A missing value passes only a list that has one."""
    name, operator, value = condition
    given = value if operator in _OF_LISTS else [value]
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_missing = np.asarray(column.is_null(nan_is_null=True))
    passes = np.full(len(column), operator == "not in")
    try:
        is_huge = any(isinstance(each, int) and each >= 2**63 for each in given)
        values = pa.array(given, pa.decimal128(38) if is_huge else None, from_pandas=True)
        if not is_missing.all() and values.null_count < len(values):
            left, right = _alike(column, values.drop_null(), is_untyped)
            if operator in _OF_LISTS:
                passes ^= np.asarray(pc.is_in(left, right))
            else:
                passes = np.asarray(_COMPARISONS[operator](left, right[0]).fill_null(False))
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"The filters {[condition]} do not fit the types { {name: str(column.type)} }. Give "
            "each value in its column's type, and text in quotes."
        ) from error
    return np.where(is_missing, operator == "in" and values.null_count > 0, passes)


def _alike(column: Any, values: pa.Array, is_untyped: bool) -> tuple[Any, pa.Array]:
    """Both in one type. Left to itself, Arrow finds another for a list than for a comparison."""
    if column.type in _TEXT and pa.types.is_temporal(values.type):
        is_zoned = getattr(values.type, "tz", None)
        column = column.cast(pa.timestamp("ns", "UTC") if is_zoned else pa.timestamp("us"))
    elif column.type in _TEXT and is_untyped and values.type not in _TEXT:
        is_number = pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)
        column = column.cast(pa.decimal256(60, 20) if is_number else values.type)
    elif values.type in _TEXT and (is_untyped or pa.types.is_temporal(column.type)):
        values = values.cast(column.type)
    elif pa.types.is_floating(column.type) and values.type not in _TEXT:
        values = values.cast(column.type, safe=False)  # 0.1 is another number in each precision
    elif pa.types.is_decimal(column.type) and pa.types.is_floating(values.type):
        column = column.cast(pa.string()).cast(pa.float64())
    elif column.type == pa.uint64() and pa.types.is_integer(values.type):
        column = column.cast(pa.decimal128(20))  # Arrow would take both for signed
    common = pc.coalesce(column[:0], values[:0]).type
    return column.cast(common), values.cast(common)
