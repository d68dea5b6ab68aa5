"""What the tokeniser makes of each of Unicode's characters, as tables that a graph can hold.

A character expands, as under NFKC, into symbols. Those are put in canonical order and composed, and
each is then spelt in letters. All letters that no token has are one letter, which keeps this small.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from .._kernels.text import SIGNS
from .._linear import tokens

# Neither is in any token, since the tokeniser makes spaces of both.
BETWEEN_TEXTS, _UNKNOWN = "\n", "\ufffd"
# The signs and digits have fixed places.
_FIRST_LETTERS = " " + SIGNS + "0123456789" + BETWEEN_TEXTS + _UNKNOWN
# Unassigned, private, surrogate and control characters.
_BLANK = "Cn", "Co", "Cs", "Cc"


@dataclass(frozen=True)
class Alphabet:
    """The tables are padded with -1.

    Attributes
    ----------
    listed : the row in `expansions` of each character that needs one of its own
    patterns : for rows 1 and 2, the other characters that part words, and that are a word alone.
        The rest are unknown letters, in row 0. Row 3 stands between texts.
    expansions : rows of symbols
    combining, spellings : each symbol's canonical class, and its letters
    composites : by first * len(combining) + second, the symbol that two compose into
    """

    letters: str
    listed: dict[str, int]
    patterns: list[str]
    expansions: np.ndarray
    combining: np.ndarray
    spellings: np.ndarray
    composites: dict[int, int]

    @classmethod
    def of(cls, names: Sequence[str], version: int) -> "Alphabet":
        """Build the tables for these tokens."""
        known, spelt = _Unicode.of(version), tokens.SPELLINGS[version]
        letters = "".join(dict.fromkeys(_FIRST_LETTERS + "".join(sorted(set("".join(names))))))
        unknown, composing = re.compile(f"[^{re.escape(letters)}]"), set("".join(known.pairs))
        plain = _UNKNOWN, " ", f" {_UNKNOWN} ", f" {BETWEEN_TEXTS} "
        symbols = {(spelling, 0, ""): at for at, spelling in enumerate(plain)}
        rows: dict[tuple[int, ...], int] = {(at,): at for at in range(len(plain))}

        def symbol_of(char: str) -> int:
            key = unknown.sub(_UNKNOWN, char.translate(spelt)), unicodedata.combining(char)
            return symbols.setdefault((*key, char * (char in composing)), len(symbols))

        listed = {"": rows.setdefault((), len(rows))}
        for char in sorted({*known.unusual, *letters, *composing}):
            expansion = tuple(map(symbol_of, unicodedata.normalize("NFKC", char)))
            if (row := rows.setdefault(expansion, len(rows))) != known.usual_rows[ord(char)]:
                listed[char] = row
        parts = [list(map(symbol_of, pair + whole)) for pair, whole in known.pairs.items()]
        return cls(
            letters=letters,
            listed=listed,
            patterns=[_pattern(known.usual_rows == row) for row in (1, 2)],
            expansions=_padded(rows),
            combining=np.array([combining for _, combining, _ in symbols]),
            spellings=_padded([*map(letters.index, spelling)] for spelling, _, _ in symbols),
            composites={first * len(symbols) + second: whole for first, second, whole in parts},
        )


class _Unicode(NamedTuple):
    """What holds for any tokens.

    Attributes
    ----------
    usual_rows : for each code point, its row in `expansions` if it is neither known nor `unusual`
    pairs : what two characters compose into, where that changes their spelling
    """

    usual_rows: np.ndarray
    unusual: list[str]
    pairs: dict[str, str]

    @staticmethod
    @cache
    def of(version: int) -> "_Unicode":
        known = _Unicode(np.ones(sys.maxunicode + 1, np.int8), [], {})
        table = tokens.SPELLINGS[version]
        for char in map(chr, range(sys.maxunicode + 1)):
            if unicodedata.category(char) in _BLANK:
                continue
            spelling, parts = char.translate(table), unicodedata.normalize("NFD", char)
            known.usual_rows[ord(char)] = 1 if spelling.isspace() else 2 if " " in spelling else 0
            is_normal = unicodedata.is_normalized("NFKC", char)
            is_plain = spelling in (" ", char, f" {char} ") and not unicodedata.combining(char)
            if not (is_normal and is_plain):
                known.unusual.append(char)
            if is_normal and len(parts) > 1:
                pair = unicodedata.normalize("NFC", parts[:-1]) + parts[-1]
                if len(pair) == 2 and pair.translate(table) != spelling:
                    known.pairs[pair] = char
        return known


def _pattern(is_member: np.ndarray) -> str:
    """Write a class of code points for RE2."""
    edges = np.flatnonzero(np.diff(is_member, prepend=False, append=False)).reshape(-1, 2)
    return "[" + "".join(rf"\x{{{start:x}}}-\x{{{stop - 1:x}}}" for start, stop in edges) + "]"


def _padded(rows: Iterable[Sequence[int]]) -> np.ndarray:
    listed = list(rows)
    table = np.full((len(listed), max(map(len, listed))), -1, np.int32)
    for row, own in zip(table, listed, strict=True):
        row[: len(own)] = own
    return table
