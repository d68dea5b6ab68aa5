"""Cells of text as typed values, once the evidence has shown that they all fit."""

import unicodedata
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from . import dates
from .blocks import NESTED
from .evidence import is_marker, trimmed
from .options import TextError, TextOptions


def text(cells: pa.Array, options: TextOptions, known: pa.Array | None) -> pa.Array:
    """Training on a frame may have left spaces in the `known` values. Cells then get them back."""
    encoded = cells.dictionary_encode()
    values = _in_nfc(trimmed(encoded.dictionary, options))
    if known is not None:
        exact = pc.index_in(pc.if_else(values.is_valid(), encoded.dictionary, None), known)
        alike = pc.index_in(values, _in_nfc(pc.utf8_trim_whitespace(known)))
        values = pc.coalesce(known.take(pc.coalesce(exact, alike)), values)
    return values.take(encoded.indices)


def _in_nfc(texts: pa.Array) -> pa.Array:
    """macOS stores an accent apart from its letter."""
    is_wide = pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    wide = [unicodedata.normalize("NFC", text) for text in texts.filter(is_wide).to_pylist()]
    return pc.replace_with_mask(texts, is_wide, pa.array(wide, texts.type)) if wide else texts


def if_not_normal(known: pa.Array | None) -> pa.Array | None:
    """`known`, unless `text` has no need of it."""
    if known is None:
        return None
    known = known.cast(pa.string())
    return None if known.equals(_in_nfc(pc.utf8_trim_whitespace(known))) else known


def verbatim(name: str, cells: pa.Array) -> pa.Array:
    if cells.index(NESTED).as_py() >= 0:
        raise TextError(f"{name!r} holds lists or objects, which cannot be copied. Flatten it.")
    return cells


def nothing(cells: pa.Array) -> pa.Array:
    return pa.nulls(len(cells))


def converted(
    cells: pa.Array,
    options: TextOptions,
    has_markers: bool,
    convert: Callable[[pa.Array], pa.Array],
) -> pa.Array:
    cells = trimmed(cells, options)
    return convert(pc.if_else(is_marker(cells), None, cells) if has_markers else cells)


def booleans(cells: pa.Array) -> pa.Array:
    return pc.equal(pc.ascii_lower(cells), "true")


def times(cells: pa.Array) -> pa.Array:
    encoded = cells.dictionary_encode()
    return dates.parse_times(encoded.dictionary).take(encoded.indices)


def instants(
    cells: pa.Array, date_format: str | None, is_day_first: bool, kind: pa.DataType
) -> pa.Array:
    encoded = cells.dictionary_encode()
    parsed = dates.parse_dates(encoded.dictionary, date_format)
    values = pa.array(parsed.day_first if is_day_first else parsed.month_first)
    return values.cast(kind).take(encoded.indices)
