"""From texts to tokens: words, pairs of words, and the 3- and 4-grams within words."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._kernels import text as kernels

# The rest of a longer text is not read.
MOST_BYTES = 4096
_BYTES_AT_ONCE = 2**17
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
# Unicode does not take these for letters with an accent.
_STROKES = str.maketrans("\xf8\u0142\u0111\u0131", "oldi")


class _Spelling(dict[int, str]):
    """For `str.translate`: what a character counts as."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        kind = unicodedata.category(char)
        bare = _ACCENTS.sub("", unicodedata.normalize("NFD", char.casefold()))
        spelling = unicodedata.normalize("NFC", bare).translate(_STROKES)
        is_wide = unicodedata.east_asian_width(char) == "W" and not "\uac00" <= char <= "\ud7a3"
        if kind == "Cf":  # soft hyphens and the like
            spelling = ""
        elif kind[0] in "PZC" or char == "\ufffd" or (kind[0] == "S" and char.isascii()):
            spelling = " "
        elif kind[0] == "S" or is_wide:  # Chinese and Japanese have no spaces, so each is a word
            spelling = f" {spelling} "
        self[code] = spelling
        return spelling


_SPELLING = _Spelling({0: "\0"})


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


def pieces(texts: pa.Array) -> Iterator[slice]:
    """Small enough that their tokens, which take 50 times the room, stay in the cache."""
    n_pieces = min(len(texts), 1 + texts.nbytes // _BYTES_AT_ONCE)
    ends = [len(texts) * piece // max(n_pieces, 1) for piece in range(n_pieces + 1)]
    return (slice(*span) for span in pairwise(ends))


def tokenise(texts: pa.Array) -> Tokens:
    """`texts` are bytes. What is not UTF-8 parts words, as punctuation does."""
    joined = b"".join([text.replace(b"\0", b" ") + b"\0" for text in texts.to_pylist()])
    plain = unicodedata.normalize("NFKC", joined.decode(errors="replace")).translate(_SPELLING)
    chars, spans, edges = kernels.find_tokens(_code_points(plain), len(texts))
    hashes = kernels.hash_spans(chars, spans)
    kept = np.flatnonzero(kernels.first_in_text(hashes, edges))
    return Tokens(hashes[kept], spans.take(kept, axis=0), chars, np.searchsorted(kept, edges))


def hashes_of(names: Sequence[str]) -> np.ndarray:
    edges = np.cumsum([0, *map(len, names)], dtype=np.int32)
    spans = np.column_stack([edges[:-1], edges[1:]])
    return np.asarray(kernels.hash_spans(_code_points("".join(names)), spans))


def names_of(chars: np.ndarray, spans: np.ndarray) -> list[str]:
    text = chars.tobytes().decode("utf-32-le")
    return [text[start:stop] for start, stop in spans.tolist()]


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(bytearray(text, "utf-32-le"), np.uint32)
