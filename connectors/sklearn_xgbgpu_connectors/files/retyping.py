"""Text files and folder names carry no types, so later ones are read with those of training."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from ..source import Source
from ..text.decisions import Columns, Trained
from ..text.dialect import normal_name
from ..text.evidence import Evidence
from ..text.options import TextError, TextOptions
from ..text.parsers import if_not_normal
from ..text.scanning import Span
from .reading import FilePart


def is_of_files(source: Source) -> bool:
    return {type(partition.content) for partition in source.partitions} == {FilePart}


def with_trained_types(source: Source, trained: Mapping[str, Trained]) -> Source:
    """For a source that `is_of_files`."""
    parts = [partition.content for partition in source.partitions]
    keys = [key for key in parts[0].hive_keys if key in trained]
    retyped = {key: _key_values(key, parts, trained[key]) for key in keys}
    parts = [
        replace(part, retyped_keys={**part.retyped_keys, **{k: retyped[k][index] for k in keys}})
        for index, part in enumerate(parts)
    ]
    if isinstance(parts[0].rows, Span) and parts[0].rows.columns:
        # A frame keeps the spaces around a column's name, which a text file's reader drops.
        spelled = {
            normal_name(n): n
            for n in trained
            if normal_name(n) == n or normal_name(n) not in trained
        }
        by_name = {
            normal: Trained(trained[name].kind, if_not_normal(trained[name].values))
            for normal, name in spelled.items()
        }
        columns = replace(parts[0].rows.columns, trained=by_name)
        for index, part in enumerate(parts):
            stored = tuple({*part.rows.stored, *(spelled.get(n, n) for n in part.rows.stored)})
            parts[index] = replace(part, rows=replace(part.rows, columns=columns, stored=stored))
        source = replace(source, columns=tuple(spelled.get(name, name) for name in source.columns))
    return source.with_contents(parts)


def _key_values(key: str, parts: list[FilePart], trained: Trained) -> pa.Array:
    values = pa.array([part.hive_keys[key] for part in parts], parts[0].hive_keys[key].type)
    if values.type == pa.int64() and trained.kind == "text":
        return values.cast(pa.string())
    if values.type == pa.string() and trained.kind != "text":
        evidence, options = Evidence(), TextOptions()
        evidence.add(values, options, str)
        with suppress(TextError):  # as text, it gets the usual error for a change of type
            return Columns({key: evidence}, options, True, {key: trained}).parser(key)(values)
    return values
