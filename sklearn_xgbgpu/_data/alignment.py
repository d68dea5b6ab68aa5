"""Lining later rows up with the columns of training."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.arrow_types import bytes_as_text
from sklearn_xgbgpu_connectors.errors import DataError, warn
from sklearn_xgbgpu_connectors.source import LABEL, CellError, Conversion, Source, normal_name
from sklearn_xgbgpu_connectors.text.decisions import TextColumn, retyped
from sklearn_xgbgpu_connectors.text.formats import Format, Kind, normal_texts, read_cells

from . import names, values
from .inputs import Input
from .kinds.column import Groups
from .schema import Schema

_KINDS: dict[str | None, Kind] = {
    values.NUMBER: "number",
    values.TEXT: "text",
    values.DATE: "date",
    values.ZONED_DATE: "date",
    values.TIME: "time",
    None: "text",  # free text, or a column that the model ignores
}


def matched(data: Input, schema: Schema) -> Input:
    """Find the schema's columns, by name or else in order, and read them as training did."""
    source = data.source
    if _match_by_name(data, schema):
        if taken := {data.roles.label, data.roles.weight} & set(schema.names):
            raise DataError(
                f"Column {taken.pop()!r} is one of the model's features, so it cannot be the "
                "label or the weights."
            )
        source = _with_names(_with_groups(source, schema), schema.names)
        data = replace(data, source=source).with_roles(features=tuple(schema.names))
        return _as_in_training(data, schema)
    if (width := source.matrix_width or len(data.roles.features)) != len(schema.columns):
        raise DataError(
            f"{source.name} has {width} features, but XGBGPUClassifier is expecting "
            f"{len(schema.columns)} features as input."
        )
    if schema.is_named != source.is_named:
        has, fitted = ("has", "without") if source.is_named else ("does not have valid", "with")
        warn(
            f"{source.name} {has} feature names, but XGBGPUClassifier was fitted {fitted} "
            "feature names. Columns are matched by position."
        )
    return data if source.matrix_width else _as_in_training(data, schema)


def _with_groups(source: Source, schema: Schema) -> Source:
    """Let any other column stand in for the groups, which later rows need not have."""
    for column in schema.columns:
        if isinstance(column, Groups) and column.name not in source.columns:
            other = next((own for own in schema.names if own in source.columns), source.columns[0])
            source = replace(source, columns=(*source.columns, column.name))
            source = source.converted({column.name: Conversion(source.conversion(other).stored)})
    return source


def _match_by_name(data: Input, schema: Schema) -> bool:
    """Whether both sides have names. A frame's numbers count where the other has those names."""
    source = data.source
    if schema.is_named == source.is_named:
        return schema.is_named
    has_all = set(schema.names) <= set(data.roles.features)
    return has_all and (schema.is_numbered or source.is_numbered)


def needs_conversion(cells: list[Any], schema: Schema) -> bool:
    """Whether `matched` might change one of these cells, which are in the schema's order."""
    for cell, name in zip(cells, schema.names, strict=True) if schema.formats else ():
        is_padded = type(cell) is str and (not cell or normal_name(cell) != cell)
        form = schema.formats.get(name)
        if form is not None and (is_padded or "missing_values" in form or "date_format" in form):
            return True
    return bytes in map(type, cells)


def _with_names(source: Source, wanted: list[str]) -> Source:
    """Find the `wanted` columns, also under names with spaces that a text file would lose."""
    if absent := set(wanted).difference(source.columns):
        own = {normal_name(name): name for name in source.columns if name not in wanted}
        found = {own[normal]: name for name in absent if (normal := normal_name(name)) in own}
        source = replace(source, columns=tuple(found.get(name, name) for name in source.columns))
        source.require(wanted)
        return source.converted({new: source.conversion(old) for old, new in found.items()})
    return source


def _as_in_training(data: Input, schema: Schema) -> Input:
    """Give each column the conversion that makes of it what training saw."""
    source, texts, conversions = data.source, {}, {}
    trained = {
        name: (column.family, getattr(column, "categories", None), schema.formats.get(column.name))
        for name, column in zip(data.roles.features, schema.columns, strict=True)
    }
    if data.roles.label is not None:
        family = values.family_of(schema.classes, "The label")
        trained[data.roles.label] = family, schema.classes, schema.formats.get(LABEL)
    for name, (family, categories, stored) in trained.items():
        own, known = source.conversion(name), categories if family == values.TEXT else None
        if isinstance(own.convert, TextColumn) and family in _KINDS:
            # Only training on a frame leaves spaces around categories.
            is_padded = known and stored is None and known != normal_texts(known)
            form, padded = _format(family, stored), known if is_padded else None
            texts[name] = replace(own.convert, trained=form, known=padded)
        elif stored is not None and family in _KINDS:
            convert = partial(_as_in_file, name, _format(family, stored), known, own.convert)
            conversions[name] = Conversion(own.stored, convert)
        elif family in (values.TEXT, None):
            conversions[name] = Conversion(own.stored, bytes_as_text)
        elif name in source.conversions and family in (values.NUMBER, values.DATE, values.BYTES):
            conversions[name] = Conversion(own.stored)  # the model knows it as Arrow reads it
    source = source.converted(conversions)
    return replace(data, source=retyped(source, texts) if texts else source)


def _format(family: str | None, stored: Mapping[str, Any] | None) -> Format:
    """Take the stored format, or else the plainest that gives values of the family."""
    form = Format(**(stored or {}))
    kind = "number" if form.kind in ("integer", "boolean") else form.kind
    return form if kind == _KINDS[family] else Format(_KINDS[family])


def _as_in_file(
    name: str, form: Format, known: pa.Array | None, own_conversion: Any, cells: pa.Array
) -> pa.Array:
    """Read a frame's column as the training file's was read, though pandas may have typed it."""
    cells = bytes_as_text(own_conversion(cells))
    cells = cells.dictionary_decode() if isinstance(cells, pa.DictionaryArray) else cells
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        if form.missing_values:
            missing = pd.to_numeric(list(form.missing_values), errors="coerce")
            cells = pc.if_else(np.isin(values.as_numbers(cells), missing), None, cells)
        if not form.date_format:
            return cells if known is None else _as_codes(cells, known, name)
    elif cells.type not in (pa.string(), pa.large_string()):
        return cells
    # A batch does not show whether later ones have fractions, or times of day.
    form = replace(form, kind="number" if form.kind == "integer" else form.kind, has_clock=True)
    return read_cells(names.as_text(cells).cast(pa.string()), name, form, is_trained=True)


def _as_codes(cells: pa.Array, known: pa.Array, name: str) -> pa.Array:
    """Find the codes, such as 007 or 1.10, that have been read as these numbers."""
    codes = pd.Series(pd.to_numeric(known.to_pandas(), errors="coerce"), dtype=float).dropna()
    if codes.empty:
        return cells
    names.check_not_rounded(cells, known, f"Column {name!r}")
    codes, numbers = codes[codes.abs() < 2**53], values.as_numbers(cells)
    if (is_unclear := np.isin(numbers, codes[codes.duplicated()])).any():
        number = numbers[row := int(is_unclear.argmax())]
        both = " and ".join(repr(known[at].as_py()) for at in codes.index[codes == number][:2])
        raise CellError(row, f"held {both} in training, but has the number {number:g}", "")
    found = pc.index_in(pa.array(numbers, pa.float64()), pa.array(codes.to_numpy()))
    return pc.coalesce(known.take(codes.index.to_numpy()).take(found), names.as_text(cells))
