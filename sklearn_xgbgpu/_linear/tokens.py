"""From texts to tokens: words, pairs of words, and the 3- and 4-grams within words."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._kernels import text as kernels
from .._utils.threads import ordered_map

# The rest of a longer text is not read.
MOST_BYTES = 4096
_BYTES_AT_ONCE, _PIECES_A_TASK = 2**16, 8
# Of the rules below. A model keeps the one that it was trained with.
VERSION = 2
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
# Unicode does not take these for letters with an accent.
_STROKES = str.maketrans("\xf8\u0142\u0111\u0131", "oldi")
# Unicode's combining classes of accents, the nukta, and the points of Hebrew, Arabic and Syriac.
# The vowels and tones of Indic scripts and Thai, and the voicing of kana, are in others.
_OPTIONAL_CLASSES = frozenset([1, 7, *range(10, 37), *range(200, 241)])
_SCRIPTS_THAT_NEED_THEM = "MYANMAR", "TAI "
# Arabic's stretching stroke and small vowel letters, the keycap, and the selectors of glyphs.
_ORNAMENTS = re.compile("[\u0640\u06e5\u06e6\u20e3\u180b-\u180f\U000e0100-\U000e01ef]")
_VARIANTS = {
    **dict.fromkeys("\u2010\u2012\u2013\u2212", "-"),
    **dict.fromkeys("\u02b9\u02bb\u02bc\u02be\u02bf", "'"),
    "\N{MUSIC SHARP SIGN}": "#",
    "\N{ARABIC LETTER ALEF WASLA}": "\N{ARABIC LETTER ALEF}",
    "\N{ARABIC LETTER ALEF MAKSURA}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
    "\N{ARABIC LETTER TEH MARBUTA}": "\N{ARABIC LETTER HEH}",
    "\N{DEVANAGARI SIGN CANDRABINDU}": "\N{DEVANAGARI SIGN ANUSVARA}",
}


def _plain_spelling(char: str) -> str:
    """Fold case and accents, and make punctuation a space. This is all that version 1 does."""
    kind = unicodedata.category(char)
    if kind == "Cf":  # soft hyphens and the like
        return ""
    if kind[0] in "PZC" or char == "\ufffd" or (kind[0] == "S" and char.isascii()):
        return " "
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", char.casefold()))
    spelling = unicodedata.normalize("NFC", bare).translate(_STROKES)
    # Chinese and Japanese have no spaces, so each character is a word.
    is_wide = unicodedata.east_asian_width(char) == "W" and not "\uac00" <= char <= "\ud7a3"
    return f" {spelling} " if kind[0] == "S" or is_wide else spelling


def _spelling(char: str) -> str:
    """Drop the optional marks of any script too, and leave signs for `blank_punctuation`."""
    parts = unicodedata.normalize("NFD", char)
    bare = unicodedata.normalize("NFC", "".join(part for part in parts if not _is_optional(part)))
    plain = (_VARIANTS.get(part) or str(unicodedata.decimal(part, part)) for part in bare)
    return "".join(part if part in kernels.SIGNS else _plain_spelling(part) for part in plain)


def _is_optional(char: str) -> bool:
    if unicodedata.combining(char) in _OPTIONAL_CLASSES:
        return not unicodedata.name(char).startswith(_SCRIPTS_THAT_NEED_THEM)
    return bool(_ORNAMENTS.match(char))


class _Spellings(dict[int, str]):
    """A table for `str.translate` that is filled as characters come."""

    def __init__(self, spell: Callable[[str], str]) -> None:
        self._spell = spell

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._spell(chr(code)))


SPELLINGS = {1: _Spellings(_plain_spelling), 2: _Spellings(_spelling)}
# The same for `bytes.translate`, which is 30 times as fast.
_ASCII_SPELLINGS = {
    version: bytes(range(128)).decode().translate(spellings).encode().ljust(256)
    for version, spellings in SPELLINGS.items()
}


class Tokens(NamedTuple):
    """Each text's distinct tokens, one text after another.

    Attributes
    ----------
    hashes, spans : for each token; a span is its (start, stop) in `chars`
    edges : (texts + 1,), between the texts' tokens
    """

    hashes: np.ndarray
    spans: np.ndarray
    chars: np.ndarray
    edges: np.ndarray


class Counts(NamedTuple):
    """Tokens as in `Tokens`, each with the number of rows that have it."""

    hashes: np.ndarray
    spans: np.ndarray
    chars: np.ndarray
    rows: np.ndarray

    def distinct(self) -> "Counts":
        firsts, rows = kernels.sum_by_hash(self.hashes, self.rows)
        return Counts(self.hashes[firsts], self.spans.take(firsts, axis=0), self.chars, rows)

    @classmethod
    def merged(cls, parts: Iterable["Counts"]) -> "Counts":
        shifted, n_chars = [], 0
        for part in parts:
            shifted.append(part._replace(spans=part.spans + n_chars))
            n_chars += len(part.chars)
        return cls(*map(np.concatenate, zip(*shifted, strict=True))).distinct()


def count(texts: pa.Array, rows: np.ndarray, version: int, threads: int) -> Counts:
    """Count the tokens of texts that occur in these numbers of `rows`, in their first order."""

    def of_piece(piece: slice) -> Counts:
        hashes, spans, chars, edges = tokenise(texts[piece], version)
        return Counts(hashes, spans, chars, rows[piece].repeat(np.diff(edges))).distinct()

    runs = list(pieces(texts))
    tasks = (runs[first : first + _PIECES_A_TASK] for first in range(0, len(runs), _PIECES_A_TASK))
    return Counts.merged(ordered_map(lambda own: Counts.merged(map(of_piece, own)), tasks, threads))


def pieces(texts: pa.Array) -> Iterator[slice]:
    """Cut texts into runs whose tokens, which take 50 times the room, stay in the cache."""
    n_pieces = min(len(texts), 1 + texts.nbytes // _BYTES_AT_ONCE)
    ends = [len(texts) * piece // max(n_pieces, 1) for piece in range(n_pieces + 1)]
    return (slice(*span) for span in pairwise(ends))


def tokenise(texts: pa.Array, version: int) -> Tokens:
    """Find the tokens of `texts`, which are bytes. What is not UTF-8 parts words."""
    spellings, of_ascii = SPELLINGS[version], _ASCII_SPELLINGS[version]

    def spelled(text: bytes) -> bytes:
        normal = unicodedata.normalize("NFKC", text.decode(errors="replace"))
        return normal.translate(spellings).encode()

    plain = [t.translate(of_ascii) if t.isascii() else spelled(t) for t in texts.to_pylist()]
    chars = _code_points(b"\0".join([*plain, b""]).decode())
    kernels.blank_punctuation(chars)
    chars, spans, edges = kernels.find_tokens(chars, len(texts))
    hashes = kernels.hash_spans(chars, spans)
    n_kept = kernels.drop_repeats(hashes, spans, edges)
    return Tokens(hashes[:n_kept], spans[:n_kept], chars, edges)


def hashes_of(names: Sequence[str]) -> np.ndarray:
    edges = np.cumsum([0, *map(len, names)], dtype=np.int32)
    spans = np.column_stack([edges[:-1], edges[1:]])
    return np.asarray(kernels.hash_spans(_code_points("".join(names)), spans))


def names_of(chars: np.ndarray, spans: np.ndarray) -> list[str]:
    text = chars.tobytes().decode("utf-32-le")
    return [text[start:stop] for start, stop in spans.tolist()]


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(bytearray(text, "utf-32-le"), np.uint32)
