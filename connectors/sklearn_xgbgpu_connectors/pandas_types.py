"""pandas' periods and intervals, which Arrow holds as bare counts and pairs with a note.

A period becomes the date of its start. An interval, and a period among categories, becomes text.
"""

import json
from typing import Any

import pandas as pd
import pyarrow as pa

_NAME, _NOTE = b"ARROW:extension:name", b"ARROW:extension:metadata"
# Each with a name of the same length that Arrow does not know.
_DISGUISES = {b"pandas.period": b"PANDAS.period", b"pandas.interval": b"PANDAS.interval"}
_NAMES = {*_DISGUISES, *_DISGUISES.values()}


def open_arrow_file(handle: Any) -> pa.RecordBatchFileReader:
    """Arrow hands pandas the wrong half of a categorical, such as `pd.cut` makes, and pandas then
    refuses the whole file. So the footer is read with the names of these types disguised.
    """
    file = _Disguising(handle)
    reader = pa.ipc.open_file(file)
    file.disguises = {}
    return reader


class _Disguising:
    closed, disguises = False, _DISGUISES

    def __init__(self, handle: Any) -> None:
        self._read, self.seek, self.tell = handle.read, handle.seek, handle.tell

    def read(self, size: int) -> bytes:
        data: bytes = self._read(size)
        for name, disguise in self.disguises.items():
            data = data.replace(name, disguise)
        return data


def with_plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    for index, field in enumerate(batch.schema):
        if (note := _note(field)) and (plain := _plain(batch[index], note)) is not None:
            batch = batch.set_column(index, field.name, plain)
    return batch


def _note(field: pa.Field) -> Any:
    """It is in the type once pandas has registered that with Arrow, and else in the field."""
    kind = field.type.value_type if isinstance(field.type, pa.DictionaryType) else field.type
    if isinstance(kind, pa.ExtensionType) and kind.extension_name.encode() in _NAMES:
        return json.loads(kind.__arrow_ext_serialize__())
    metadata = field.metadata or {}
    return json.loads(metadata[_NOTE]) if metadata.get(_NAME) in _NAMES else None


def _plain(array: pa.Array, note: dict[str, Any], as_text: bool = False) -> pa.Array | None:
    """None if the note has outlived a change of the column's type."""
    array = getattr(array, "storage", array)
    if pa.types.is_dictionary(array.type):
        names = _plain(array.dictionary, note, as_text=True)
        return None if names is None else pa.DictionaryArray.from_arrays(array.indices, names)
    values: Any
    if "freq" in note and array.type == pa.int64():
        values = pd.PeriodDtype(note["freq"]).__from_arrow__(array)
        if not as_text:
            return pa.array(values.to_timestamp().to_numpy(), from_pandas=True)
    elif "closed" in note and pa.types.is_struct(array.type):
        left, right = (side.to_pandas() for side in array.flatten())
        values = pd.arrays.IntervalArray.from_arrays(left, right, note["closed"])
    else:
        return None
    codes, distinct = pd.factorize(values)
    texts = pa.array(list(map(str, distinct)), pa.large_string())
    return texts.take(pa.array(codes, mask=codes < 0))
