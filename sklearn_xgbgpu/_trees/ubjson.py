"""XGBoost's dialect of UBJSON, with typed arrays as NumPy arrays.

General UBJSON libraries turn typed arrays into Python lists, and a model holds millions of floats.
"""

import struct
from typing import Any

import numpy as np

_TYPES = {
    marker: np.dtype(code)
    for marker, code in {
        b"i": ">i1",
        b"U": ">u1",
        b"I": ">i2",
        b"l": ">i4",
        b"L": ">i8",
        b"d": ">f4",
        b"D": ">f8",
    }.items()
}
_MARKERS = {dtype: marker for marker, dtype in _TYPES.items()}
_LONG = struct.Struct(">cq")


def dumps(document: Any) -> bytearray:
    """Encode dicts, lists, strings, integers and NumPy arrays, and functions that give one.

    Keys are sorted and integers narrow as in XGBoost, so a checksum outlasts its saving again.
    """
    encoded = bytearray()
    _write(document, encoded)
    return encoded


def _write(value: Any, encoded: bytearray) -> None:
    if callable(value):
        _write(value(), encoded)
    elif isinstance(value, np.ndarray):
        big_endian = value.dtype.newbyteorder(">")
        encoded += b"[$" + _MARKERS[big_endian] + b"#" + _LONG.pack(b"L", value.size)
        encoded += np.ascontiguousarray(value, big_endian).data
    elif isinstance(value, dict):
        encoded += b"{"
        for key, item in sorted(value.items()):
            encoded += _text(key)
            _write(item, encoded)
        encoded += b"}"
    elif isinstance(value, list):
        encoded += b"[#" + _LONG.pack(b"L", len(value))
        for item in value:
            _write(item, encoded)
    elif isinstance(value, str):
        encoded += b"S" + _text(value)
    else:
        kind = np.dtype(">i1" if abs(value) < 127 else ">i2" if abs(value) < 32767 else ">i4")
        encoded += _MARKERS[kind] + np.array(value, kind).tobytes()


def _text(text: str) -> bytes:
    encoded = text.encode()
    return _LONG.pack(b"L", len(encoded)) + encoded


def loads(encoded: bytes | bytearray, as_views: str | None = None) -> Any:
    """Decode what `Booster.save_raw("ubj")` wrote.

    Arrays under the key `as_views` are not copied out of `encoded`, and so stay big-endian.
    """
    return _Reader(encoded, as_views).value()


class _Reader:
    def __init__(self, encoded: bytes | bytearray, as_views: str | None) -> None:
        self._view, self._as_views = memoryview(encoded), as_views
        self._position = 0

    def value(self, copy: bool = True) -> Any:
        marker = bytes(self._take(1))
        if marker == b"{":
            members = {}
            while not self._skip(b"}"):
                key = self._text()
                members[key] = self.value(key != self._as_views)
            return members
        if marker == b"[":
            return self._array(copy)
        if marker == b"S":
            return self._text()
        return self._numbers(_TYPES[marker], 1).item()

    def _array(self, copy: bool) -> Any:
        dtype = _TYPES[bytes(self._take(1))] if self._skip(b"$") else None
        self._skip(b"#")
        count = self._length()
        if dtype is None:
            return [self.value() for _ in range(count)]
        stored = self._numbers(dtype, count)
        return stored.astype(dtype.newbyteorder("=")) if copy else stored

    def _numbers(self, dtype: np.dtype, count: int) -> np.ndarray:
        return np.frombuffer(self._take(count * dtype.itemsize), dtype)

    def _text(self) -> str:
        return str(self._take(self._length()), "utf-8")

    def _length(self) -> int:
        return int(_LONG.unpack(self._take(_LONG.size))[1])

    def _skip(self, marker: bytes) -> bool:
        found = self._view[self._position] == marker[0]
        self._position += found
        return found

    def _take(self, size: int) -> memoryview:
        self._position += size
        return self._view[self._position - size : self._position]
