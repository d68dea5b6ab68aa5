"""Row filters, in the form of `pandas.read_parquet`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import reduce
from itertools import pairwise
from numbers import Number
from operator import and_, or_
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from ..errors import ArgumentError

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
        raise ArgumentError(
            f"The filter {condition!r} must be a column, an operator and a value. The operators "
            f"are {', '.join([*_COMPARISONS, *_OF_LISTS])}."
        )
    name, operator, value = condition
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    if is_list != (operator in _OF_LISTS):
        wanted = "one value" if is_list else "a list of values"
        raise TypeError(f"The filter on {name!r} needs {wanted} after {operator!r}.")
    if is_list:
        return name, operator, [v.as_py() if isinstance(v, pa.Scalar) else v for v in value]
    if pd.isna(value):
        raise ArgumentError(
            f"The filter on {name!r} compares with a missing value, which no row passes. Any "
            "comparison with a real value leaves the missing ones out."
        )
    return name, operator, value


def columns_of(dnf: Dnf) -> set[str]:
    return {name for conditions in dnf for name, _, _ in conditions}


def passing(
    columns: Mapping[str, pa.Array], dnf: Dnf, keys: Collection[str] = (), are_final: bool = True
) -> pa.Array:
    """Mark the rows that pass. The `keys` are the names of folders, which have no type.

    Unless these values `are_final`, a row may still pass by those that are absent or missing.
    """
    # A file stores an empty column of pandas as NaN, whatever its type elsewhere.
    is_empty = {name: c.is_null(nan_is_null=True).false_count == 0 for name, c in columns.items()}
    types = {name: pa.null() if is_empty[name] else c.type for name, c in columns.items()}

    def test(condition: Condition) -> pc.Expression:
        if (name := condition[0]) not in types:
            return pc.scalar(True)
        own = _test(condition, types[name], name in keys)
        return own if are_final else own | pc.field(name).is_null()

    try:
        rows, passes = ds.dataset(pa.table(columns)), {"passes": _expression(dnf, test)}
        return rows.to_table(passes, use_threads=False)["passes"].combine_chunks()
    except (pa.ArrowException, OverflowError) as error:
        shown = {name: str(types[name]) for name in columns_of(dnf) & types.keys()}
        raise ArgumentError(
            f"The filters {dnf if len(dnf) > 1 else dnf[0]} do not fit the types {shown}. Give "
            "each value in its column's type, and text in quotes."
        ) from error


def for_statistics(dnf: Dnf, schema: pa.Schema) -> Dnf:
    """Give filters that pass at least the same rows, with values of exactly their columns' types.

    A table's library rules files out by them. It is for the rows to say what is wrong.
    """
    exact: Dnf = [[] for _ in dnf]
    for own, conditions in zip(exact, dnf, strict=True):
        for name, operator, value in conditions:
            with suppress(KeyError, pa.ArrowException, OverflowError):
                given = pa.array(value if operator in _OF_LISTS else [value], from_pandas=True)
                if values := _exactly(given, schema.field(name).type):
                    own.append((name, operator, values if operator in _OF_LISTS else values[0]))
    return exact if all(exact) else []


def _exactly(values: pa.Array, kind: pa.DataType) -> list[Any]:
    """Cast the values, or give none where statistics would compare them in another way."""
    cast, is_text = values.cast(kind), values.type in _TEXT
    is_same = is_text == (kind in _TEXT) and cast.cast(values.type) == values
    if not (is_same or (is_text and pa.types.is_temporal(kind))):
        return []
    # Statistics say nothing of NaN, which a missing value stands for too. To Delta, "" is missing.
    exact = cast.to_pylist()
    is_plain = all(isinstance(each, str | Number | date) and each != "" for each in exact)
    return exact if is_plain else []


def prune_row_groups(footer: bytes, dnf: Dnf, also: pc.Expression | None) -> list[int]:
    """List the row groups of a Parquet file that its statistics do not rule out."""
    fragment = ds.ParquetFileFormat().make_fragment(pa.py_buffer(footer))
    types = {column.name: column.type for column in fragment.physical_schema}

    def test(condition: Condition) -> pc.Expression:
        name, operator, value = condition
        is_open = name not in types or (operator == "in" and any(map(pd.isna, value)))
        return pc.scalar(True) if is_open else _test(condition, types[name], False)

    with suppress(pa.ArrowException, OverflowError):
        fragment = fragment.subset(_expression(dnf, test)) if dnf and all(dnf) else fragment
        fragment = fragment if also is None else fragment.subset(also)
    return [group.id for group in fragment.row_groups]


def _expression(dnf: Dnf, test: Callable[[Condition], pc.Expression]) -> pc.Expression:
    return reduce(or_, (reduce(and_, map(test, conditions)) for conditions in dnf))


def _test(condition: Condition, kind: pa.DataType, is_key: bool) -> pc.Expression:
    """Express one condition. A missing value passes only a list that has one."""
    name, operator, value = condition
    given = value if operator in _OF_LISTS else [value]
    is_huge = any(isinstance(each, int) and each >= 2**63 for each in given)
    values = pa.array(given, pa.decimal128(38) if is_huge else None, from_pandas=True)
    passes = pc.scalar(operator == "not in")
    if kind != pa.null() and values.null_count < len(values):
        left, right = _alike(name, kind, values.drop_null(), is_key)
        if operator in _OF_LISTS:
            passes = left.isin(right) if operator == "in" else ~left.isin(right)
        else:
            passes = _COMPARISONS[operator](left, right[0])
    is_missing = pc.field(name).is_null(nan_is_null=True)
    return is_missing | passes if operator == "in" and values.null_count else ~is_missing & passes


def _alike(name: str, kind: pa.DataType, values: pa.Array, is_key: bool) -> tuple[Any, pa.Array]:
    """Cast both to one type. Arrow would find another for a list than for a comparison."""
    stored, casts = kind, [kind := kind.value_type if pa.types.is_dictionary(kind) else kind]
    if kind in _TEXT and pa.types.is_temporal(values.type):
        is_zoned = getattr(values.type, "tz", None)
        casts.append(pa.timestamp("ns", "UTC") if is_zoned else pa.timestamp("us"))
    elif kind in _TEXT and is_key and values.type not in _TEXT:
        is_number = pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)
        casts.append(pa.decimal256(60, 20) if is_number else values.type)
    elif values.type in _TEXT and (is_key or pa.types.is_temporal(kind)):
        values = values.cast(kind)
    elif pa.types.is_date(kind) and pa.types.is_timestamp(values.type):
        is_midnight = not values.type.tz and values.cast(kind).cast(values.type) == values
        values = values.cast(kind) if is_midnight else values  # so that statistics apply
    elif pa.types.is_floating(kind) and values.type not in _TEXT:
        values = values.cast(kind, safe=False)  # 0.1 is another number in each precision
    elif pa.types.is_decimal(kind) and pa.types.is_floating(values.type):
        casts += [pa.string(), pa.float64()]
    elif kind == pa.uint64() and pa.types.is_integer(values.type):
        casts.append(pa.decimal128(20))  # Arrow would take both for signed
    common = pc.coalesce(pa.array([], casts[-1]), values[:0]).type
    # Arrow cannot use statistics through more than one cast, even if they change nothing.
    changes = [after for before, after in pairwise([stored, *casts, common]) if after != before]
    return reduce(pc.Expression.cast, changes, pc.field(name)), values.cast(common)
