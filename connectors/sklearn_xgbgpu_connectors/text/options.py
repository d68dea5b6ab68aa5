"""What the user says of text files, and how a message asks for it."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

import pandas as pd

from ..errors import ArgumentError, DataError

ColumnType = Literal["number", "text", "date"]


class TextError(DataError):
    """The file arrived whole and its text is at fault, so reading it again would not help."""


def option(name: str, value: Any) -> str:
    return f"`{name}={json.dumps(value, ensure_ascii=False)}`"


def to_open_source(name: str, value: Any, other: Any = None) -> str:
    """Say what to pass, as in `decimal="." or decimal="," to open_source`."""
    alternative = "" if other is None else " or " + option(name, other)
    return option(name, value) + alternative + " to `open_source`"


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    skip_rows: int | None = None
    column_types: Mapping[str, ColumnType] | None = None
    missing_values: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in self.given:
            (is_valid, wanted), value = _CHECKS[name], getattr(self, name)
            with suppress(Exception):  # codecs, pandas and `re` refuse with many kinds
                if is_valid(value):
                    continue
            raise ArgumentError(f"`{name}` must be {wanted}, but is {value!r}.")

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]


def _is_separator(text: Any) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in '"\\\r\n\0'


def _is_date_format(text: Any) -> bool:
    pd.to_datetime(["0"], format=text, errors="coerce")
    return "%" in text


def _are_types(types: Any) -> bool:
    return isinstance(types, Mapping) and all(t in get_args(ColumnType) for t in types.values())


def _are_texts(texts: Any) -> bool:
    return isinstance(texts, list | tuple | set) and all(isinstance(text, str) for text in texts)


_CHECKS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "separator": (_is_separator, 'one ASCII character, such as ";" or a tab'),
    "decimal": (lambda mark: mark in (".", ","), '"." or ","'),
    "encoding": ("a".encode, 'the name of an encoding, such as "cp1252"'),
    "date_format": (_is_date_format, 'a format for strptime, such as "%d/%m/%Y"'),
    "skip_rows": (lambda n: type(n) is int and n >= 0, "a number of lines"),
    "column_types": (_are_types, 'a dict from names to "number", "text" or "date"'),
    "missing_values": (_are_texts, 'a list of texts, such as ["?", "-999"]'),
}
