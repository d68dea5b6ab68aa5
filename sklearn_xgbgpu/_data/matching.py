"""Lining later rows up with the columns of training."""

from dataclasses import replace

import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError, warn
from sklearn_xgbgpu_connectors.files.retyping import is_of_files, with_trained_types
from sklearn_xgbgpu_connectors.text.decisions import Kind, Trained

from . import values
from .inputs import Input
from .schema import Schema

_KINDS: dict[str | None, Kind] = {
    values.NUMBER: "number",
    values.TEXT: "text",
    values.DATE: "date",
    values.ZONED_DATE: "date",
    values.TIME: "time",
    None: "text",  # the model ignores it, and any cell reads as text
}


def matched(data: Input, schema: Schema) -> Input:
    """With the features that stand for the schema's: by name if both have names, else in order."""
    source = data.source
    if _match_by_name(data, schema):
        if taken := {data.roles.label, data.roles.weight} & set(schema.names):
            raise DataError(
                f"Column {taken.pop()!r} is one of the model's features, so it cannot be the "
                "label or the weights."
            )
        data = _with_types(data, schema, schema.names)
        data.source.require(schema.names)
        return data.with_features(schema.names)
    width = source.matrix_width or len(data.roles.features)
    if width != len(schema.columns):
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
    return data if source.matrix_width else _with_types(data, schema, list(data.roles.features))


def _match_by_name(data: Input, schema: Schema) -> bool:
    """The numbers of a frame's columns are names too, where the other side has them as names."""
    source = data.source
    if schema.is_named == source.is_named:
        return schema.is_named
    has_all = set(schema.names) <= set(data.roles.features)
    return has_all and (schema.is_numbered or source.is_numbered)


def _with_types(data: Input, schema: Schema, features: list[str]) -> Input:
    if not is_of_files(data.source):
        return data
    before: dict[str, tuple[str | None, pa.Array | None]] = {
        name: (column.family, column.categories)
        for name, column in zip(features, schema.columns, strict=True)
    }
    if data.roles.label is not None:
        before[data.roles.label] = values.family_of(schema.classes, "The label"), schema.classes
    trained = {
        name: Trained(_KINDS[family], known if family == values.TEXT else None)
        for name, (family, known) in before.items()
        if family in _KINDS
    }
    return replace(data, source=with_trained_types(data.source, trained))
