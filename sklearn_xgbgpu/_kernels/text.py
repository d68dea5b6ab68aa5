"""Cutting texts into tokens. Texts are arrays of code points, and a token is a span of one."""

from functools import partial

import numpy as np

from .jit import kernel

_SPACE, _FIRST, _LAST = map(ord, " ^$")
# These are punctuation in some places, and change a word in others.
SIGNS = "+#-*.%$<>"
_PLUS, _HASH, _MINUS, _STAR, _POINT, _PERCENT, _DOLLAR, _LESS, _MORE = map(ord, SIGNS)
_ZERO, _NINE = map(ord, "09")


@kernel
def blank_punctuation(chars: np.ndarray) -> None:
    """Turn `SIGNS` into spaces, but where they change a word. `chars` ends in 0."""
    at = n_letters = 0
    while at < len(chars):
        end = at + 1
        if _is_sign(chars[at]):
            while chars[end] == chars[at]:
                end += 1
            if not _changes_word(chars, at, end, n_letters):
                chars[at:end] = _SPACE
        n_letters = n_letters + 1 if _is_letter(chars[at]) else 0
        at = end


@kernel
def _changes_word(chars: np.ndarray, at: int, end: int, n_letters: int) -> bool:
    """Judge the run of one sign from `at` to `end`, which follows `n_letters` letters or digits."""
    sign, before, after = chars[at], chars[at - 1], chars[end]  # before the first is the last 0
    is_first, is_last = before <= _SPACE, not _is_letter(after)
    if end - at > 2:  # a rule or a mask
        return False
    if sign == _PLUS:  # A+, +44 and C++11, but not tea+cake
        return is_last or is_first or end - at == 2
    if sign == _HASH:  # C# and F#7, but not store#12
        return n_letters == 1 or (n_letters == 2 and is_last)
    if sign == _MINUS:  # BBB- and -5, but not e-mail
        return (is_last and 0 < n_letters <= 4) or (is_first and _is_digit(after))
    if sign == _STAR:  # A*, but not paypal*shop
        return is_last and n_letters == 1
    if sign == _POINT:  # .NET
        return is_first and not is_last
    if sign in (_PERCENT, _DOLLAR) and (_is_digit(before) or _is_digit(after)):
        return True
    return is_first and (_is_digit(after) or after <= _SPACE)  # <18, but not <b>


@kernel
def _is_sign(char: int) -> bool:
    return char in (_PLUS, _HASH, _MINUS, _STAR, _POINT, _PERCENT, _DOLLAR, _LESS, _MORE)


@kernel
def _is_letter(char: int) -> bool:
    return char > _SPACE and not _is_sign(char)


@kernel
def _is_digit(char: int) -> bool:
    return _ZERO <= char <= _NINE


@kernel
def find_tokens(chars: np.ndarray, n_texts: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Write each text as "^ tesco stores $", and mark its words, pairs and 3- and 4-grams.

    Each text of `chars` ends in 0. The result is the written texts, tokens x (start, stop) in
    them, and the n_texts + 1 edges between the texts' tokens.
    """
    written = np.empty(len(chars) + 3 * n_texts, np.uint32)
    spans = np.empty((2 * len(chars) + 2 * n_texts, 2), np.int32)
    edges = np.zeros(n_texts + 1, np.int64)
    read = size = n = 0
    for text in range(n_texts):
        written[size], written[size + 1] = _FIRST, _SPACE
        previous, size = size, size + 2
        while chars[read]:
            if chars[read] == _SPACE:
                read += 1
                continue
            start = size - 1  # a word includes the spaces around it
            while chars[read] > _SPACE:
                written[size] = chars[read]
                read, size = read + 1, size + 1
            written[size] = _SPACE
            size += 1
            spans[n, 0], spans[n, 1], spans[n + 1, 0], spans[n + 1, 1] = start, size, previous, size
            previous, n = start, n + 2
            for length in range(3, min(5, size - start)):
                for at in range(start, size - length + 1):
                    spans[n, 0], spans[n, 1] = at, at + length
                    n += 1
        written[size] = _LAST
        read, size = read + 1, size + 1
        if n > edges[text]:
            spans[n, 0], spans[n, 1] = previous, size
            n += 1
        edges[text + 1] = n
    return written[:size], spans[:n], edges


@kernel
def hash_spans(chars: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Hash each span with FNV-1a in 64 bits. A checkpoint's split by groups depends on it."""
    hashes = np.empty(len(spans), np.uint64)
    for index in range(len(spans)):
        bits = np.uint64(0xCBF29CE484222325)
        for at in range(np.uint64(spans[index, 0]), np.uint64(spans[index, 1])):
            bits = (bits ^ np.uint64(chars[at])) * np.uint64(0x100000001B3)
        hashes[index] = bits
    return hashes


@kernel
def drop_repeats(hashes: np.ndarray, spans: np.ndarray, edges: np.ndarray) -> int:
    """Keep each text's distinct tokens, in place. Returns how many are left."""
    longest = 1
    for text in range(len(edges) - 1):
        longest = max(longest, edges[text + 1] - edges[text])
    table = np.full(32 << int(np.log2(longest)), -1, np.int32)
    n = first = 0
    for text in range(len(edges) - 1):
        for index in range(first, edges[text + 1]):
            slot = _slot(table, hashes, hashes[index], edges[text])
            if table[slot] < edges[text]:
                hashes[n], spans[n, 0], spans[n, 1] = (
                    hashes[index],
                    spans[index, 0],
                    spans[index, 1],
                )
                table[slot], n = n, n + 1
        first, edges[text + 1] = edges[text + 1], n
    return n


@kernel
def sum_by_hash(hashes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find where each distinct hash first occurs, and add up its counts."""
    table = np.full(4 << int(np.log2(len(hashes) + 1)), -1, np.int32)
    distinct, sums, firsts = np.empty_like(hashes), np.empty_like(counts), np.empty_like(counts)
    n = 0
    for index in range(len(hashes)):
        slot = _slot(table, distinct, hashes[index], 0)
        if table[slot] < 0:
            table[slot], distinct[n], firsts[n], sums[n] = n, hashes[index], index, 0
            n += 1
        sums[table[slot]] += counts[index]
    return firsts[:n], sums[:n].copy()


@kernel
def hash_table(known: np.ndarray) -> np.ndarray:
    """Index `known` for `look_up`. The table's size is a power of two, and -1 is free."""
    table = np.full(4 << int(np.log2(len(known) + 1)), -1, np.int32)
    for index in range(len(known)):
        table[_slot(table, known, known[index], 0)] = index
    return table


@kernel
def look_up(table: np.ndarray, known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Find the position of each in `known`, or -1."""
    found = np.empty(len(hashes), np.int32)
    for index in range(len(hashes)):
        found[index] = table[_slot(table, known, hashes[index], 0)]
    return found


@partial(kernel, inline="always")
def _slot(table: np.ndarray, known: np.ndarray, wanted: np.uint64, first: int) -> int:
    """Find where its position is in the table, or would be. Those below `first` are free."""
    slot = np.int64(wanted >> np.uint64(1)) & (len(table) - 1)
    while table[slot] >= first and known[table[slot]] != wanted:
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)
