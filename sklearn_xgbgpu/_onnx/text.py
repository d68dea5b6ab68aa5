"""The tokeniser as ONNX operators. A chunk's texts are one vector, with a mark between them."""

import re
from itertools import product

import numpy as np

from .._kernels.text import SIGNS, blank_punctuation
from .._linear.terms import TextTerm
from .._linear.tokens import MOST_BYTES
from .alphabet import BETWEEN_TEXTS, Alphabet
from .graph import INT64, Value

# Hangul and some vowels of Indic scripts are composed of three parts.
_COMPOSITIONS = 2
# The kinds of letter. Each of `SIGNS` has its own, from the last on.
_SPACE, _LETTER, _DIGIT, _SIGN = range(4)
# The rules for signs tell no longer runs apart.
_MOST_SIGNS, _MOST_LETTERS = 3, 5


def find_tokens(term: TextTerm, texts: Value) -> tuple[Value, Value]:
    """List the row and number of each text's distinct tokens. All unknown ones are -1."""
    alphabet = Alphabet.of(term.names, term.tokeniser)
    symbols = _ordered(_symbols(texts, alphabet), alphabet)
    for _ in range(_COMPOSITIONS):
        symbols = _composed(symbols, alphabet)
    letters = _without_punctuation(_expanded(symbols, alphabet.spellings), alphabet)
    longest_word = max(map(len, " ".join(term.names).split()), default=1)
    rows, pieces = _pieces(letters, alphabet, longest_word)
    # Here the marks at a text's ends are words like any other.
    names = [re.sub(r"^\^ ", f" {BETWEEN_TEXTS} ", name) for name in term.names]
    names = [re.sub(r"(?<=\S) \$$", f" {BETWEEN_TEXTS} ", name) for name in names]
    width = len(names) + 1
    numbers = pieces.op("LabelEncoder", keys_strings=names, values_int64s=range(len(names)))
    distinct = (rows * width + numbers + 1).op("Unique")
    rows = distinct / width
    # The last mark starts a row that is not there, and has no token.
    return rows.op("Min", texts.op("Shape") - 1), distinct - rows * width - 1


def _symbols(texts: Value, alphabet: Alphabet) -> Value:
    """Cut texts into characters, and expand those of their first `MOST_BYTES`."""
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
    # With the space, the operator always has a character to give.
    chars = texts.op("StringConcat", " ").op("Tokenizer", **settings)
    chars = chars.op("Slice", [0], [MOST_BYTES], [1])

    def matches(pattern: str) -> Value:
        return chars.op("RegexFullMatch", pattern=pattern).cast(INT64)

    keys, values = zip(*alphabet.listed.items(), strict=True)
    rows = chars.op("LabelEncoder", keys_strings=keys, values_int64s=values)
    parts_words, is_word = map(matches, alphabet.patterns)
    rows = rows.replaced(rows < 0, parts_words + is_word * 2)
    one, two, three = (matches(rf"[^\x00-\x{{{last:x}}}]") for last in (0x7F, 0x7FF, 0xFFFF))
    is_past = (one + two + three + 1).op("CumSum", 1) > MOST_BYTES
    marked = rows.replaced(is_past, alphabet.listed[""]).op("Pad", [0, 1, 0, 0], 3)
    return _expanded(marked.op("Reshape", [-1]).op("Pad", [0, 1], 3), alphabet.expansions)


def _expanded(rows: Value, table: np.ndarray) -> Value:
    found = rows.look_up(table).op("Reshape", [-1])
    return found.op("Compress", found > np.int32(-1), axis=0).cast(INT64)


def _ordered(symbols: Value, alphabet: Alphabet) -> Value:
    """Sort each run of marks by their canonical class. Equal ones keep their order."""
    classes = symbols.look_up(alphabet.combining)
    keys = classes.equals(0).groups() * 256 + classes
    return symbols[keys.op("TopK", keys.op("Shape"), largest=0, n_outputs=2)]


def _composed(symbols: Value, alphabet: Alphabet) -> Value:
    """Join a symbol to the last base before it, unless a mark of its own class stands between."""
    classes = symbols.look_up(alphabet.combining)
    is_base, before = classes.equals(0), classes.shifted(-1)
    bases = is_base.positions()[is_base.groups()].shifted(-1)
    keys, values = zip(*alphabet.composites.items(), strict=True)
    pairs = symbols[bases] * len(alphabet.combining) + symbols
    whole = pairs.op("LabelEncoder", keys_int64s=keys, values_int64s=values)
    joins = (whole > -1) & (before < classes.op("Max", 1))
    at = joins.positions()
    return symbols.op("ScatterElements", bases[at], whole[at]).op("Compress", ~joins, axis=0)


def _without_punctuation(letters: Value, alphabet: Alphabet) -> Value:
    """Do as `blank_punctuation`, by looking each run of one sign up with the runs around it."""
    of_letters = np.full(len(alphabet.letters), _LETTER)
    firsts = [_SPACE, *range(_SIGN, _SIGN + len(SIGNS)), *[_DIGIT] * 10]
    of_letters[: len(firsts)] = firsts
    kinds = letters.look_up(of_letters)
    groups = kinds.replaced(kinds.equals(_DIGIT), _LETTER)
    is_start = ~groups.equals(groups.shifted(-1, -1))
    starts = is_start.positions()
    lengths = (starts.shifted(1) - starts).op("Max", 0)  # the last run is of spaces
    own, before = kinds[starts], kinds[starts - 1].op("Min", _SIGN)
    context = (own * (_MOST_SIGNS + 1) + lengths.op("Min", _MOST_SIGNS)) * (_MOST_LETTERS + 1)
    context += lengths.shifted(-1).op("Min", _MOST_LETTERS)
    context = (context * (_SIGN + 1) + own.shifted(1).op("Min", _SIGN)) * (_SIGN + 1)
    table = letters.graph.constant(_blanked_runs().ravel())
    # A sign that is blanked is a space to the next. That settles no run with a sign after it.
    before = before.replaced(table[context + before].shifted(-1, False), _SPACE)
    return letters.replaced(table[context + before][is_start.groups()], 0)


def _blanked_runs() -> np.ndarray:
    """Ask the kernel, by kind and length of run, length of the last, and kinds on its sides."""
    shape = _SIGN + len(SIGNS), _MOST_SIGNS + 1, _MOST_LETTERS + 1, _SIGN + 1, _SIGN + 1
    table = np.zeros(shape, bool)
    for context in product(range(_SIGN, shape[0]), range(1, shape[1]), *map(range, shape[2:])):
        kind, length, n_before, after, before = context
        other = "#" if SIGNS[kind - _SIGN] == "+" else "+"  # both stay after one letter
        left = [" ", "a" * n_before, "1" * n_before, f"a{other}"][before]
        text = left + SIGNS[kind - _SIGN] * length + [" ", "a", "1", other][after] + "\0"
        blank_punctuation(chars := np.array(list(map(ord, text)), np.uint32))
        table[context] = chars[len(left)] == ord(" ")
    return table


def _pieces(letters: Value, alphabet: Alphabet, longest_word: int) -> tuple[Value, Value]:
    """List the row and text of every word, pair of words, and run of 3 or 4 characters."""
    chars = letters.look_up(np.array(list(alphabet.letters), object))
    rows = letters.equals(alphabet.letters.index(BETWEEN_TEXTS)).groups().op("Max", 0)
    two = chars[:-1].op("StringConcat", chars[1:])
    three, four = two[:-1].op("StringConcat", chars[2:]), two[:-2].op("StringConcat", two[2:])
    # Each step doubles what a position holds of the rest of its word. The last one holds nothing.
    goes_on = letters.shifted(1) > 0
    starts = (letters.equals(0) & goes_on).positions()
    following = goes_on.op("Where", letters.numbering() + 1, -1).op("Pad", [0, 1], -1)
    held = chars.op("Concat", [""], axis=0)
    for _ in range((longest_word + 1).bit_length()):
        held, following = held.op("StringConcat", held[following]), following[following]
    open_words, of_words = held[starts], rows[starts + 1]
    words = open_words.op("StringConcat", " ")
    pairs = open_words[:-1].op("StringConcat", words[1:])
    return (
        rows[:-2].op("Concat", rows[:-3], of_words, of_words[:-1], axis=0),
        three.op("Concat", four, words, pairs, axis=0),
    )
