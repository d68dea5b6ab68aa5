"""A linear softmax model's training and margins. `bags` is a `Bags` of _linear/bags.py."""

import numpy as np

from .cpu import argmax, exp_of_negative
from .jit import kernel, reordering_kernel

# Smaller gradients count as 0, so that most weights stay 0 and a learned row writes nothing.
_SMALLEST_GRADIENT = np.float32(4e-3)


@reordering_kernel
def descend(
    bags: tuple,
    rows: np.ndarray,
    labels: np.ndarray,
    row_weights: np.ndarray,
    intercept: np.ndarray,
    weights: np.ndarray,
    squares: np.ndarray,
    rate: float,
    lead: float,
    dropout: float,
    hidden: np.ndarray,
    seed: int,
) -> None:
    """A step of Adagrad on the log loss for each of `rows`, in their order.

    Parameters
    ----------
    labels, row_weights : for all rows of `bags`
    weights : tokens x classes, updated
    squares : (tokens,), updated: the sum of a token's squared gradients over rows and classes
    lead : taken off the label's margin, so that a row is learned only once it wins by that much
    dropout : the share of a bag's tokens that a step does without, unless it has only one
    hidden : (bags a row,), the chance that a step does without the whole bag; a negative one
        follows the bag before, which is of the same column
    """
    edges, tokens, values, bags_of_rows = bags
    n_classes, state = len(intercept), np.uint64(seed)
    gradient, no_offset = np.empty_like(intercept), np.zeros_like(intercept)
    active, longest = np.empty(n_classes, np.uint32), 0
    for row in rows:
        size = 0
        for bag in bags_of_rows[row]:
            size += edges[bag + 1] - edges[bag]
        longest = max(longest, size)
    seen, seen_values = np.zeros(longest + 3, np.uint32), np.empty(longest + 3, np.float32)
    for row in rows:
        n_seen, is_hidden = 0, False
        for term, bag in enumerate(bags_of_rows[row]):
            if hidden[term] >= 0:
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                is_hidden = bool((state >> np.uint64(32)) < hidden[term] * 2**32)
            if is_hidden:
                continue
            first, end = edges[bag], edges[bag + 1]
            kept = 1 - dropout if end - first > 1 else 1.0
            threshold, boost = np.uint64(kept * 2**32), np.float32(1 / kept)
            for at in range(first, end):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                seen[n_seen], seen_values[n_seen] = tokens[at], values[at] * boost
                n_seen += int((state >> np.uint64(32)) < threshold)

        for k in range(n_classes):
            gradient[k] = intercept[k]
        # Four tokens at a time, so that their loads from memory overlap.
        seen_values[n_seen : n_seen + 3] = 0
        for i in range(0, n_seen, 4):
            a, b, c, d = seen[i], seen[i + 1], seen[i + 2], seen[i + 3]
            p, q, r, s = seen_values[i], seen_values[i + 1], seen_values[i + 2], seen_values[i + 3]
            for k in range(n_classes):
                first_two = p * weights[a, k] + q * weights[b, k]
                gradient[k] += first_two + r * weights[c, k] + s * weights[d, k]
        gradient[labels[row]] -= lead
        square = np.float32(_to_gradient(gradient, no_offset, labels[row], row_weights[row]))

        n_active = 0
        for k in range(n_classes):
            active[n_active] = k
            n_active += int(gradient[k] != 0)
        for i in range(n_seen if square else 0):
            token, value = seen[i], seen_values[i]
            squares[token] += square * value * value
            step = np.float32(rate) * value / np.sqrt(squares[token])
            if 8 * n_active < n_classes:
                for j in range(n_active):
                    weights[token, active[j]] -= step * gradient[active[j]]
            else:  # this loop vectorises
                for k in range(n_classes):
                    weights[token, k] -= step * gradient[k]


@reordering_kernel
def _to_gradient(margins: np.ndarray, no_offset: np.ndarray, label: int, weight: float) -> float:
    """Overwrite one row's margins with its gradient, and give that gradient's square."""
    top, total, square = margins[argmax(margins, no_offset)], np.float32(0), np.float32(0)
    for k in range(len(margins)):
        margins[k] = exp_of_negative(margins[k] - top)
        total += margins[k]
    margins[label] -= total
    least, scale = _SMALLEST_GRADIENT * total, weight / total
    for k in range(len(margins)):
        margins[k] = margins[k] * scale if abs(margins[k]) > least else np.float32(0)
        square += margins[k] * margins[k]
    return float(square)


@kernel
def pruned(dense: np.ndarray, smallest: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, columns and row edges (CSR) of the numbers that are at least that large."""
    edges = np.zeros(len(dense) + 1, np.int64)
    for row in range(len(dense)):
        edges[row + 1] = edges[row] + np.count_nonzero(np.abs(dense[row]) >= smallest)
    values, columns = np.empty(edges[-1], np.float32), np.empty(edges[-1], np.uint16)
    for row in range(len(dense)):
        at = edges[row]
        for k in range(dense.shape[1]):
            if abs(dense[row, k]) >= smallest:
                values[at], columns[at] = dense[row, k], k
                at += 1
    return values, columns, edges


@kernel
def add_margins(
    bags: tuple, rows: np.ndarray, weights: tuple, first_token: int, margins: np.ndarray
) -> None:
    """Add to these `rows` of `margins` (rows x classes). `weights` is what `pruned` gives."""
    edges, tokens, values, bags_of_rows = bags
    of_classes, classes, token_edges = weights
    for row in rows:
        margin = margins[row]
        for bag in bags_of_rows[row]:
            for at in range(edges[bag], edges[bag + 1]):
                token, value = first_token + tokens[at], values[at]
                for j in range(np.uint64(token_edges[token]), np.uint64(token_edges[token + 1])):
                    margin[classes[j]] += value * of_classes[j]
