"""The keys in `key=value` folders, and their types."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from ..text.patterns import matches

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# "007" stays text, so that a code keeps its zeros. pyarrow's hive partitioning would make it 7.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_DAY = r"\d{4}-\d\d-\d\d"
_INSTANT = _DAY + r"[T ]\d\d:\d\d:\d\d(?:\.\d+)?"
_BY_SPELLING = {
    _DAY: pa.date32(),
    _INSTANT: pa.timestamp("us"),
    _INSTANT + r"(?:Z|[+-]\d\d:?\d\d)": pa.timestamp("us", "UTC"),
}
_BY_PANDAS_TYPE = {
    "unicode": pa.string(),
    "bool": pa.bool_(),
    "float32": pa.float32(),
    "float64": pa.float64(),
}


def keys_of(folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def as_listed(values: list[str | None]) -> pa.Array:
    """Integers or text, so that the folders' names can always be had back."""
    text = pa.array(values, pa.string())
    are_integers = all(value is None or _PLAIN_INTEGER.fullmatch(value) for value in values)
    return text.cast(pa.int64()) if are_integers else text


def as_written(
    keys: Mapping[str, pa.Array], pandas_types: Mapping[str, str]
) -> dict[str, pa.Array]:
    """With the types that pandas noted in a file. Without that, only dates speak for themselves."""
    written = {}
    for key, values in keys.items():
        text = values.cast(pa.string())
        spelled = (
            kind for form, kind in _BY_SPELLING.items() if matches(text.drop_null(), form).all()
        )
        if kind := _BY_PANDAS_TYPE.get(pandas_types.get(key, "")) or next(spelled, None):
            # One folder such as day=2024-02-30 makes all of them names.
            with suppress(pa.ArrowInvalid):
                written[key] = text.cast(kind)
    return written
