"""Rows as the linear model sees them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Bags(NamedTuple):
    """A bag holds the tokens of one cell. Equal texts share a bag.

    Attributes
    ----------
    edges : (bags + 1,), into the next two
    tokens, values : each token's number, and what its weights are multiplied by
    of_rows : rows x columns, the bag of each cell
    """

    edges: np.ndarray
    tokens: np.ndarray
    values: np.ndarray
    of_rows: np.ndarray

    @classmethod
    def of(
        cls, sizes: np.ndarray, tokens: np.ndarray, values: np.ndarray, of_rows: np.ndarray
    ) -> "Bags":
        """One column's, in the types that the kernels are compiled for."""
        edges = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes, out=edges[1:])
        plain = np.asarray(tokens, np.int32), np.asarray(values, np.float32)
        return cls(edges, *plain, np.array(of_rows, np.int32).reshape(-1, 1))

    @classmethod
    def joined(cls, columns: list["Bags"], first_tokens: Sequence[int]) -> "Bags":
        """The columns side by side. The list is emptied as it is copied."""
        size = sum(len(column.tokens) for column in columns)
        tokens, values = np.empty(size, np.int32), np.empty(size, np.float32)
        edges, of_rows, n_bags = [np.zeros(1, np.int64)], [], 0
        for first_token in first_tokens[: len(columns)]:
            column, start = columns.pop(0), edges[-1][-1]
            span = slice(start, start + len(column.tokens))
            np.add(column.tokens, first_token, out=tokens[span])
            values[span] = column.values
            edges.append(column.edges[1:] + start)
            of_rows.append(column.of_rows + n_bags)
            n_bags += len(column.edges) - 1
        return cls(np.concatenate(edges), tokens, values, np.hstack(of_rows))

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in self)
