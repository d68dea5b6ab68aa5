"""XGBoost's dialect of UBJSON, with typed arrays as NumPy arrays.

General UBJSON libraries turn typed arrays into Python lists, and a model holds millions of floats.
"""

import struct
from typing import Any

import numpy as np

_CODES = {"i": ">i1", "U": ">u1", "I": ">i2", "l": ">i4", "L": ">i8", "d": ">f4", "D": ">f8"}
_TYPES = {ord(marker): np.dtype(code) for marker, code in _CODES.items()}
_MARKERS = {dtype: bytes([marker]) for marker, dtype in _TYPES.items()}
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


def loads(encoded: bytes | bytearray) -> Any:
    """Decode what `Booster.save_raw("ubj")` wrote. Arrays are big-endian views of `encoded`."""
    return _Reader(memoryview(encoded)).value()


class _Reader:
    def __init__(self, view: memoryview) -> None:
        self._rest = view

    def value(self) -> Any:
        if self._skip(b"{"):
            members = {}
            while not self._skip(b"}"):
                key = self._text()
                members[key] = self.value()
            return members
        if self._skip(b"S"):
            return self._text()
        if self._skip(b"[#"):
            return [self.value() for _ in range(self._length())]
        is_array = self._skip(b"[$")
        dtype = _TYPES[self._take(1)[0]]
        count = self._length() if is_array and self._skip(b"#") else 1
        numbers = np.frombuffer(self._take(count * dtype.itemsize), dtype)
        return numbers if is_array else numbers.item()

    def _text(self) -> str:
        return str(self._take(self._length()), "utf-8")

    def _length(self) -> int:
        return int(_LONG.unpack(self._take(_LONG.size))[1])

    def _skip(self, marker: bytes) -> bool:
        return self._rest[: len(marker)] == marker and bool(self._take(len(marker)))

    def _take(self, size: int) -> memoryview:
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken
