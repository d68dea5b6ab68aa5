"""A linear softmax model's steps and margins on the host. `bags` is a `Bags` of _linear/bags.py.

A step is Adagrad's on a batch of rows. Their gradients are independent by row, and the changes of
the weights by token, so the result does not depend on how threads share either. Weights are read
from memory at random, which is the cost of a step. So they have 16 bits, and are asked for early.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from .cpu import exp_of_negative
from .jit import kernel, reordering_kernel
from .linear_simd import LINE, add_line, copy_line, prefetch

# Weights are whole multiples of this while they are fitted.
UNIT = np.float32(1 / 512)
# It is taken off the label's margin, so that a row is learned only once it wins by that much.
LEAD = np.float32(5)
# Smaller gradients count as 0, so that most weights stay 0 and a learned row writes nothing.
SMALLEST_GRADIENT = np.float32(0.01)
# A token's step is divided by the root of FIRST_SQUARES + its squared gradients so far + DAMPING
# x the squared sum of its gradients' sizes in the batch, whose rows would all mend one error.
FIRST_SQUARES, DAMPING = np.float32(1), np.float32(0.02)
_ONE = np.uint64(1)
# With fewer tokens x classes in a batch, a thread costs more than it saves.
_FEWEST_CELLS_A_THREAD = 2**19


def whole_lines(n_classes: int) -> int:
    return n_classes + -n_classes % LINE


class Problem(NamedTuple):
    """The rows to learn from.

    Attributes
    ----------
    hidden : (bags a row,), the chance that a step does without the whole bag; a negative one
        follows the bag before, which is of the same column
    """

    bags: tuple
    hidden: np.ndarray
    labels: np.ndarray
    row_weights: np.ndarray
    intercept: np.ndarray
    n_tokens: int

    @property
    def longest(self) -> int:
        """More tokens than any row has."""
        sizes, of_rows = np.diff(self.bags[0]), self.bags[-1]
        return 1 + int(sum(sizes[column].max() for column in of_rows.T))


class Descent:
    """Fits weights to some of a problem's rows, again and again in the same buffers."""

    def __init__(self, problem: Problem, batch_rows: int) -> None:
        edges, _, _, of_rows = problem.bags
        n_classes, sizes = len(problem.intercept), np.diff(edges)
        width = whole_lines(n_classes)
        intercept = np.pad(problem.intercept, (0, width - n_classes), constant_values=-1e4)
        self._problem, self._n_classes = problem._replace(intercept=intercept), n_classes
        cells = np.empty(problem.n_tokens * width + LINE, np.int16)
        aligned = cells[-cells.ctypes.data // 2 % LINE :]
        self._weights = aligned[: problem.n_tokens * width].reshape(-1, width)
        longest = problem.longest
        self._seen = (
            np.zeros((batch_rows, longest), np.uint32),
            np.zeros((batch_rows, longest), np.float32),
            np.zeros(batch_rows, np.uint32),
        )
        self._gradients = (
            np.zeros((batch_rows, width), np.float32),
            np.zeros((batch_rows, width // LINE), np.uint32),
            np.zeros(batch_rows, np.uint32),
            np.zeros(batch_rows, np.float32),
        )
        n_cells = batch_rows * sizes[of_rows[:batch_rows]].sum(axis=1).mean() * width
        self._most_threads = max(1, int(n_cells // _FEWEST_CELLS_A_THREAD))

    def fit(
        self, rows: np.ndarray, steps: Iterable[tuple[slice, float]], seed: int, threads: int
    ) -> Any:
        """Give tokens x classes, in `UNIT`s. Each step is a part of `rows`, and a rate."""
        bags, hidden, labels, row_weights, intercept, n_tokens = self._problem
        seen, gradients, weights = self._seen, self._gradients, self._weights
        squares = np.tile(np.array([FIRST_SQUARES, 0]), (n_tokens, 1)).astype(np.float32)
        n_parts = min(threads, self._most_threads)
        weights.fill(0)

        def by_row(part: int, batch: np.ndarray, key: int) -> None:
            span = len(batch) * part // n_parts, len(batch) * (part + 1) // n_parts
            _draw_tokens(bags, hidden, batch, span, key, seen)
            _find_gradients(seen, batch, span, labels, row_weights, intercept, weights, gradients)

        def by_token(part: int, n_rows: int, rate: float) -> None:
            _descend(seen, gradients, n_rows, part, n_parts, rate, squares, weights)

        def in_parts(work: Callable[..., None], *arguments: Any) -> None:
            others = [pool.submit(work, part, *arguments) for part in range(1, n_parts)]
            work(0, *arguments)
            for other in others:
                other.result()

        with ThreadPoolExecutor(n_parts) as pool:
            for span, rate in steps:
                in_parts(by_row, rows[span], seed + span.start)
                in_parts(by_token, len(rows[span]), rate)
        return weights[:, : self._n_classes]


@kernel
def _mixed(bits: np.uint64) -> np.uint64:
    """Scramble the bits, as SplitMix64 does."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _draw_tokens(
    bags: tuple, hidden: np.ndarray, batch: np.ndarray, span: tuple, key: int, seen: tuple
) -> None:
    """Write the tokens that a step sees of each row: half of a bag's, unless it has only one."""
    edges, tokens, values, of_rows = bags
    seen_tokens, seen_values, n_seen = seen
    for i in range(*span):
        n = is_shown = np.uint64(0)
        far, near = batch[min(i + 8, len(batch) - 1)], batch[min(i + 4, len(batch) - 1)]
        for term in range(len(hidden)):
            prefetch(edges, of_rows[far, term])
            for at in (edges[of_rows[near, term]], edges[of_rows[near, term]] + 16):
                prefetch(tokens, at)
                prefetch(values, at)
            chance = _mixed(np.uint64((key + i) * len(hidden) + term))
            if hidden[term] >= 0:
                is_shown = np.uint64((chance >> np.uint64(40)) >= hidden[term] * 2**24)
            bag = of_rows[batch[i], term]
            is_alone = edges[bag + 1] - edges[bag] == 1
            bits, boost = _mixed(chance) | np.uint64(is_alone), np.float32(2 - is_alone)
            for at in range(np.uint64(edges[bag]), np.uint64(edges[bag + 1])):
                seen_tokens[i, n], seen_values[i, n] = tokens[at], values[at] * boost
                n += bits & is_shown
                bits = (bits >> _ONE) | (bits << np.uint64(63))
        n_seen[i] = n


@reordering_kernel
def _find_gradients(
    seen: tuple,
    batch: np.ndarray,
    span: tuple,
    labels: np.ndarray,
    row_weights: np.ndarray,
    intercept: np.ndarray,
    weights: np.ndarray,
    gradients: tuple,
) -> None:
    """Write the lines of each row's gradient that are not 0, their first classes and its size."""
    tokens, values, n_seen = seen
    cells, first_classes, n_lines, norms = gradients
    own, width = np.empty_like(intercept), len(intercept)
    for i in range(*span):
        label, following = labels[batch[i]], min(i + 1, span[1] - 1)
        for k in range(width):
            own[k] = intercept[k]
        own[label] -= LEAD
        for j in range(n_seen[i]):
            at, ahead, value = tokens[i, j] * width, tokens[following, j] * width, values[i, j]
            for k in range(0, width, LINE):
                prefetch(weights, ahead + k)
                add_line(own, k, weights, at + k, value * UNIT)
        for j in range(n_seen[i], n_seen[following]):
            for k in range(0, width, LINE):
                prefetch(weights, tokens[following, j] * width + k)

        total, square = _exponentiate(own), np.float32(0)
        own[label] -= total
        least, scale = SMALLEST_GRADIENT * total, row_weights[batch[i]] / total
        for k in range(width):
            own[k] = own[k] * scale if abs(own[k]) > least else np.float32(0)
            square += own[k] * own[k]
        n = 0
        for k in range(0, width, LINE):
            first_classes[i, n] = k
            n += copy_line(cells, i * width + n * LINE, own, k)
        n_lines[i], norms[i] = n, np.sqrt(square)


@reordering_kernel
def _exponentiate(margins: np.ndarray) -> np.float32:
    """Turn margins into probabilities in place, but for a factor. Returns their sum."""
    top, total = np.int32(-(2**31)), np.float32(0)
    for k in range(len(margins)):  # a maximum of integers vectorises, and one of floats does not
        top = max(top, np.int32(margins[k]))
    for k in range(len(margins)):
        margins[k] = exp_of_negative(margins[k] - np.float32(top + 1))
        total += margins[k]
    return total


@kernel
def _descend(
    seen: tuple,
    gradients: tuple,
    n_rows: int,
    part: int,
    n_parts: int,
    rate: float,
    squares: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Move the weights of one part of the tokens.

    `squares` is tokens x 2: the squared gradients so far, and room for the sizes in the batch.
    """
    seen_tokens, seen_values, n_seen = seen
    cells, first_classes, n_lines, norms = gradients
    room, n, width = n_seen[:n_rows].sum() + _ONE, 0, weights.shape[1]
    rows, tokens, steps = np.empty(room, "u4"), np.empty(room, "u4"), np.empty(room, "f4")
    for i in range(n_rows):
        for j in range(n_seen[i] if n_lines[i] else 0):
            rows[n], tokens[n], steps[n] = i, seen_tokens[i, j], seen_values[i, j]
            # Eight tokens share a cache line of `squares`, so they go to one thread.
            n += ((seen_tokens[i, j] >> 3) * 40503 & 0xFFFF) * n_parts >> 16 == part
    for j in range(n):
        size = norms[rows[j]] * abs(steps[j])
        squares[tokens[j], 0] += size * size
        squares[tokens[j], 1] += size
    for j in range(n):
        so_far, sizes = squares[tokens[j], 0], squares[tokens[j], 1]
        steps[j] *= np.float32(-rate / UNIT) / np.sqrt(so_far + DAMPING * sizes * sizes)
    for j in range(n):
        later, i = min(j + 16, n - 1), rows[j]
        ahead, at = tokens[later] * width, tokens[j] * width
        for line in range(n_lines[rows[later]]):
            prefetch(weights, ahead + first_classes[rows[later], line])
        for line in range(n_lines[i]):
            add_line(weights, at + first_classes[i, line], cells, i * width + line * LINE, steps[j])
        squares[tokens[j], 1] = 0


@reordering_kernel
def log_losses(
    margins: np.ndarray, scale: float, intercept: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Compute each row's log loss for `scale * margins + intercept`, up to 80."""
    losses, own = np.empty(len(labels)), np.empty_like(intercept)
    for row, label in enumerate(labels):
        for k in range(len(own)):
            own[k] = margins[row, k] * np.float32(scale) + intercept[k]
        total = _exponentiate(own)
        losses[row] = np.log(total / own[label])
    return losses


@kernel
def add_margins(bags: tuple, first_token: int, weights: tuple, margins: np.ndarray) -> None:
    """Add to `margins` (rows x classes). `weights` is a `Weights` of _linear/model.py."""
    edges, tokens, values, of_rows = bags
    of_classes, classes, token_edges = weights
    for row in range(len(margins)):
        for bag in of_rows[row]:
            for at in range(edges[bag], edges[bag + 1]):
                token, value = first_token + tokens[at], values[at]
                for j in range(np.uint64(token_edges[token]), np.uint64(token_edges[token + 1])):
                    margins[row, classes[j]] += value * of_classes[j]


@kernel
def write_margins(
    bags: tuple, first_tokens: np.ndarray, packed: tuple, margins: np.ndarray
) -> None:
    """Write `margins` from a `PackedWeights`. A row's tokens count from its `first_tokens`."""
    edges, tokens, values, of_rows = bags
    codes, classes, token_edges, unit = packed
    own = np.empty(margins.shape[1] + -margins.shape[1] % LINE, np.float32)
    for row in np.argsort(first_tokens, kind="mergesort"):  # so that weights stay in the cache
        own[:] = 0
        for term in range(of_rows.shape[1]):
            bag = range(edges[of_rows[row, term]], edges[of_rows[row, term] + 1])
            for at in bag:
                token = first_tokens[row] + tokens[at]
                prefetch(classes, token_edges[token])
                for j in range(token_edges[token], token_edges[token + 1], LINE):
                    prefetch(codes, j)
            for at in bag:
                token, value = first_tokens[row] + tokens[at], values[at]
                start, end = token_edges[token], token_edges[token + 1]
                if end - start == len(own):
                    for k in range(0, len(own), LINE):
                        add_line(own, k, codes, start + k, value)
                else:
                    for j in range(np.uint64(start), np.uint64(end)):
                        own[classes[j]] += value * codes[j]
        for k in range(margins.shape[1]):
            margins[row, k] = own[k] * unit


@kernel
def pack(weights: tuple, first_token: int, width: int, packed: tuple) -> None:
    """Round `Weights` into tokens that have room for as many classes, or for `width` in order."""
    (values, classes, edges), (codes, new_classes, new_edges, unit) = weights, packed
    for token in range(len(edges) - 1):
        start = new_edges[first_token + token]
        is_whole = new_edges[first_token + token + 1] - start == width
        for j in range(edges[token], edges[token + 1]):
            at = start + (classes[j] if is_whole else j - edges[token])
            codes[at], new_classes[at] = np.rint(values[j] / unit), classes[j]
