"""The loops over rows x classes, compiled by Numba.

They release the GIL and are threaded by the caller. Numba's own `parallel=True` is avoided: its
default threading layer aborts the process when two fits call it at once.
"""

from typing import Any

import numpy as np

from .jit import reordering_kernel

# Smaller ones would multiply into denormals, which are a hundred times slower.
PROBABILITY_FLOOR = np.float32(1e-18)

# A packed number is a float32 from 2^-95 to 2^32 in 16 bits, of which nine are its fraction.
_DROPPED_BITS, _LEAST_BITS = np.uint32(14), np.uint32(32 << 23)
_HALF_A_STEP, _EXPONENT_BITS = np.uint32(1 << 13), np.uint32(0xFF << 23)

_ROWS_IN_FLIGHT = 128


def packed(values: Any) -> Any:
    """Round float32, of NumPy or CuPy, to 16 bits. It overwrites `values`."""
    bits = np.maximum(values, PROBABILITY_FLOOR, out=values).view(np.uint32)
    bits -= _LEAST_BITS - _HALF_A_STEP
    bits >>= _DROPPED_BITS
    return bits.astype(np.uint16)


@reordering_kernel
def _pack(value: np.float32) -> np.uint16:
    bits = np.uint32(np.float32(value).view(np.uint32) + _HALF_A_STEP - _LEAST_BITS)
    return np.uint16(bits >> _DROPPED_BITS)


@reordering_kernel
def _unpack(bits: np.uint16) -> np.float32:
    return np.uint32((np.uint32(bits) << _DROPPED_BITS) + _LEAST_BITS).view(np.float32)


@reordering_kernel
def walk(
    features: np.ndarray,
    column: np.ndarray,
    threshold: np.ndarray,
    children: np.ndarray,
    leaf_of_node: np.ndarray,
    depth: int,
    leaves: np.ndarray,
) -> None:
    """Write the leaf of each row of `features` (rows x features) into `leaves`.

    The tree's arrays go by node. `children` holds left, right and missing; a leaf is its own child.
    """
    nodes = np.empty(_ROWS_IN_FLIGHT, np.uint32)
    for start in range(0, len(features), _ROWS_IN_FLIGHT):
        tile = features[start : start + _ROWS_IN_FLIGHT]
        nodes[:] = 0
        # A level at a time, so that the rows' loads overlap and no branch depends on a value.
        for _ in range(depth):
            for row in range(len(tile)):
                node = nodes[row]
                value = tile[row, column[node]]
                side = np.uint32(value >= threshold[node])
                nodes[row] = children[node, side + np.uint32(2) * np.uint32(value != value)]
        for row in range(len(tile)):
            leaves[start + row] = leaf_of_node[nodes[row]]


@reordering_kernel
def update_and_sum(
    exp_margins: np.ndarray,
    previous_leaves: np.ndarray,
    leaves: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    normalisers: np.ndarray,
    residuals: np.ndarray,
    sketch: np.ndarray,
    factors: np.ndarray,
    projection: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A round's one pass over rows x classes.

    A row's probabilities p are `exp_margins * normalisers`. Keeping the two apart puts off the
    normalisation until the next pass, so each number is written once. That pass scales the row
    only by a power of two, which rounds nothing.

    Parameters
    ----------
    exp_margins : rows x classes, `packed`; multiplied in place by `factors[previous_leaves]`
    previous_leaves, leaves : (rows,), in the previous tree and in this one
    labels, weights : (rows,)
    normalisers : (rows,), updated
    residuals : (rows,), written: 1 - p[label]
    sketch : (rows,), written: (p - onehot(label)) @ projection
    factors : the previous tree's leaves x classes, the exponentials of its values
    projection : (classes,)
    sums : 2 x leaves x classes, added to: the sizes of the weighted gradients that are negative
        (1 - p, at a row's label), and of those that are positive (p, elsewhere)
    """
    others = np.empty(len(projection), np.float32)
    for row in range(len(exp_margins)):
        own, factor, label = exp_margins[row], factors[previous_leaves[row]], np.uint32(labels[row])
        bits = np.float32(normalisers[row]).view(np.uint32)
        scale = np.uint32(bits & _EXPONENT_BITS).view(np.float32)
        own_class = max(_unpack(own[label]) * scale * factor[label], PROBABILITY_FLOOR)
        own_class = _unpack(_pack(own_class))
        other_classes = projected = np.float32(0)
        for k in range(len(own)):
            new = _unpack(own[k]) * scale * factor[k]
            own[k] = rounded = _pack(new if new > PROBABILITY_FLOOR else PROBABILITY_FLOOR)
            # The row's own class stays out of the sums, where it would drown a small residual.
            others[k] = other = np.float32(0) if np.uint32(k) == label else _unpack(rounded)
            other_classes += other
            projected += other * projection[k]
        normalisers[row] = scale = np.float32(1) / (own_class + other_classes)
        residuals[row] = other_classes * scale
        sketch[row] = (projected - other_classes * projection[label]) * scale

        positive, weight = sums[1, leaves[row]], np.float64(weights[row]) * scale
        for k in range(len(own)):
            positive[k] += weight * others[k]
        sums[0, leaves[row], label] += weight * other_classes


@reordering_kernel
def smoothed_ratios(
    negative: np.ndarray,
    positive: np.ndarray,
    left_children: np.ndarray,
    leaf_of_node: np.ndarray,
    reg_lambda: float,
) -> np.ndarray:
    """`negative` over `positive`, all leaves x classes, with each node pulled towards its parent.

    From the root down, a node's ratio is r (negative + reg_lambda) / (r positive + reg_lambda),
    where r is its parent's.
    """
    n_nodes, n_classes = len(left_children), negative.shape[1]
    ratios = np.empty((n_nodes, n_classes), np.float32)
    node_positive = np.empty((n_nodes, n_classes), np.float32)
    for node in range(n_nodes - 1, -1, -1):  # children come after their parents
        left, leaf = left_children[node], leaf_of_node[node]
        if left < 0:
            for k in range(n_classes):
                ratios[node, k], node_positive[node, k] = negative[leaf, k], positive[leaf, k]
        else:
            for k in range(n_classes):
                ratios[node, k] = ratios[left, k] + ratios[left + 1, k]
                node_positive[node, k] = node_positive[left, k] + node_positive[left + 1, k]
    pull = np.float32(reg_lambda)
    for k in range(n_classes):
        ratios[0, k] = (ratios[0, k] + pull) / (node_positive[0, k] + pull)
    for node in range(n_nodes):
        left, above = left_children[node], ratios[node]
        for child in range(left, left + 2 if left >= 0 else left):
            own, of_positive = ratios[child], node_positive[child]
            for k in range(n_classes):
                ratio = above[k] * (own[k] + pull) / (of_positive[k] * above[k] + pull)
                own[k] = ratio if ratio > PROBABILITY_FLOOR else PROBABILITY_FLOOR
    return ratios[left_children < 0]


def sum_by_index(index: np.ndarray, values: np.ndarray, n_sums: int) -> np.ndarray:
    return np.bincount(index, values, n_sums)


@reordering_kernel
def add_leaf_values(margins: np.ndarray, leaves: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(margins)):
        margin = margins[row]
        value = values[leaves[row]]
        for k in range(len(margin)):
            margin[k] += value[k]


@reordering_kernel
def _ordered_bits(value: np.float32) -> np.int32:
    """An integer that sorts as the float does. An integer maximum vectorises; a float one won't."""
    bits = np.float32(value).view(np.int32)
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@reordering_kernel
def argmax(margin: np.ndarray, offset: np.ndarray) -> int:
    top = np.int32(-(2**31))
    for k in range(len(margin)):
        top = max(top, _ordered_bits(margin[k] + offset[k]))
    first = np.int32(len(margin))
    for k in range(len(margin)):
        is_top = _ordered_bits(margin[k] + offset[k]) == top
        first = min(first, np.int32(k if is_top else len(margin)))
    return int(first)


@reordering_kernel
def exp_of_negative(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to about 1e-7. Unlike the library call, this vectorises."""
    x = x if x > np.float32(-80) else np.float32(-80)
    halvings = np.int32(x * np.float32(1.442695) - np.float32(0.5))
    r = x - np.float32(halvings) * np.float32(0.6931472)
    series = np.float32(1 / 720)
    series = series * r + np.float32(1 / 120)
    series = series * r + np.float32(1 / 24)
    series = series * r + np.float32(1 / 6)
    series = series * r + np.float32(1 / 2)
    series = (series * r + np.float32(1)) * r + np.float32(1)
    return series * np.int32((halvings + 127) << 23).view(np.float32)


@reordering_kernel
def count(
    margins: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    has_loss: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Under each offset of the margins, add up hits, predictions and log loss per class.

    `margins` is rows x classes, `offsets` offsets x classes, and `sums` 3 x offsets x classes. The
    loss is added only where `has_loss`, which is (offsets,). The offsets lie in order along one
    line, starting at zero and never negative, so a class that wins at both ends wins in between.
    """
    n_classes, boosts, far = margins.shape[1], np.exp(offsets), offsets[-1]
    exps, rivals = np.empty(n_classes, np.float32), np.empty(n_classes + 1, np.uint32)
    is_rival = np.zeros(n_classes + -n_classes % 8, np.uint8)
    by_eights, none = is_rival.view(np.uint64), np.uint32(n_classes)
    for row in range(len(margins)):
        margin, label, weight = margins[row], labels[row], weights[row]
        # Two `argmax`, one for each end, share their loops with each other and with the softmax.
        top_bits = far_bits = np.int32(-(2**31))
        for k in range(n_classes):
            top_bits = max(top_bits, _ordered_bits(margin[k]))
            far_bits = max(far_bits, _ordered_bits(margin[k] + far[k]))
        top = np.int32(top_bits ^ ((top_bits >> 31) & 0x7FFFFFFF)).view(np.float32)
        first, last, plain_total = none, none, np.float32(0)
        for k in range(n_classes):
            first = min(first, np.uint32(k) if _ordered_bits(margin[k]) == top_bits else none)
            is_last = _ordered_bits(margin[k] + far[k]) == far_bits
            last = min(last, np.uint32(k) if is_last else none)
            exps[k] = exp_of_negative(margin[k] - top)
            plain_total += exps[k]

        n_rivals = 0
        if first != last:  # a class that wins in between beats each of these at the other's end
            least, least_far = margin[last], top + far[first]
            for k in range(n_classes):
                is_rival[k] = (margin[k] >= least) & (margin[k] + far[k] >= least_far)
            for eight in range(len(by_eights)):
                if by_eights[eight]:
                    for k in range(8 * eight, 8 * eight + 8):
                        rivals[n_rivals] = k
                        n_rivals += is_rival[k]
        for step in range(len(offsets)):
            winner, highest = first, np.float32(-np.inf)
            for index in range(n_rivals):
                moved = margin[rivals[index]] + offsets[step, rivals[index]]
                winner = rivals[index] if moved > highest else winner
                highest = max(moved, highest)
            sums[1, step, winner] += weight
            sums[0, step, winner] += weight * (winner == label)
            if has_loss[step] and label < n_classes:
                total = np.float32(0) if step else plain_total
                for k in range(n_classes if step else 0):
                    total += exps[k] * boosts[step, k]
                loss = np.log(total) + top - margin[label] - offsets[step, label]
                sums[2, step, label] += weight * loss
