"""Cutting texts into tokens. Texts are arrays of code points, and a token is a span of one."""

import numpy as np

from .compiling import kernel

_SPACE, _FIRST, _LAST = map(ord, " ^$")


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
            spans[n], spans[n + 1] = (start, size), (previous, size)
            previous, n = start, n + 2
            for length in range(3, min(5, size - start)):
                for at in range(start, size - length + 1):
                    spans[n] = at, at + length
                    n += 1
        written[size] = _LAST
        read, size = read + 1, size + 1
        if n > edges[text]:
            spans[n] = previous, size
            n += 1
        edges[text + 1] = n
    return written[:size], spans[:n], edges


@kernel
def hash_spans(chars: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """FNV-1a in 64 bits. No file holds these."""
    hashes = np.empty(len(spans), np.uint64)
    for index in range(len(spans)):
        bits = np.uint64(0xCBF29CE484222325)
        for at in range(spans[index, 0], spans[index, 1]):
            bits = (bits ^ np.uint64(chars[at])) * np.uint64(0x100000001B3)
        hashes[index] = bits
    return hashes


@kernel
def first_in_text(hashes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mask of the tokens that their text has not had before."""
    longest = 1
    for text in range(len(edges) - 1):
        longest = max(longest, edges[text + 1] - edges[text])
    table = np.full(4 << int(np.log2(longest)), -1, np.int32)
    is_first = np.empty(len(hashes), np.bool_)
    for text in range(len(edges) - 1):
        for index in range(edges[text], edges[text + 1]):
            slot = _slot(table, hashes, hashes[index], edges[text])
            is_first[index] = table[slot] < edges[text]
            table[slot] = index
    return is_first


@kernel
def hash_table(known: np.ndarray) -> np.ndarray:
    """Positions in `known`, for `look_up`. Its size is a power of two, and -1 is free."""
    table = np.full(4 << int(np.log2(len(known) + 1)), -1, np.int32)
    for index in range(len(known)):
        table[_slot(table, known, known[index], 0)] = index
    return table


@kernel
def look_up(table: np.ndarray, known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The position of each in `known`, or -1."""
    found = np.empty(len(hashes), np.int32)
    for index in range(len(hashes)):
        found[index] = table[_slot(table, known, hashes[index], 0)]
    return found


@kernel
def _slot(table: np.ndarray, known: np.ndarray, wanted: np.uint64, first: int) -> int:
    """Where its position is in the table, or would be. Those below `first` count as free."""
    slot = np.int64(wanted >> np.uint64(1)) & (len(table) - 1)
    while table[slot] >= first and known[table[slot]] != wanted:
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)
