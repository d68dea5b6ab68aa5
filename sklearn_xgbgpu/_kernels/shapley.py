"""Path-dependent TreeSHAP, for one class a row. XGBoost computes every class at once.

For a leaf and a feature j on its path, let `share` be the part of the cover that the path's splits
on j let through, and `follows` 1 if they let the row through. With

    factor_j(t) = (1 - t) * share + t * follows,

the leaf gives feature i the Shapley value

    value * (follows_i - share_i) * integral over [0, 1] of the product of factor_j(t), j != i.

That is a polynomial, so Gauss-Legendre points integrate it exactly. One walk of a tree multiplies
the factors on the way down, and sums value x product over the leaves on the way up. Each split then
credits its feature with that sum times the change in slope = (follows - share) / factor, so that
several splits on one feature add up to the slope at the leaf.
"""

import numpy as np

from .._trees.nodes import Nodes
from .jit import kernel

# They walk a tree together, so that the inner loops vectorise.
_ROWS_AT_ONCE = 64


def shapley_values(features: np.ndarray, codes: np.ndarray, nodes: Nodes) -> np.ndarray:
    """Rows x (features + 1), for the class in `codes`. The last is the trees' expected value."""
    most_factors = max(1, min(nodes.depth, features.shape[1]))
    points, weights = np.polynomial.legendre.leggauss((most_factors + 1) // 2)
    rule = (points + 1) / 2, weights / 2
    found = np.zeros((len(features), features.shape[1] + 1))
    groups = [(np.arange(len(codes)), nodes.roots)]
    if not nodes.is_shared:
        groups = [(np.flatnonzero(codes == k), nodes.roots[nodes.classes == k]) for k in set(codes)]
    outputs = codes.astype(np.int64) * nodes.is_shared
    for rows, roots in groups:
        for block in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
            by_feature = np.ascontiguousarray(features[block].T)
            found[block] = _walk(by_feature, outputs[block], nodes, roots, *rule).T
    return found


@kernel
def _walk(
    features: np.ndarray,
    outputs: np.ndarray,
    nodes: Nodes,
    roots: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Walk the trees. Rows are the columns of `features` and the result; `outputs` pick values."""
    (n_features, n_rows), n_points, depth = features.shape, len(points), nodes.depth
    found = np.zeros((n_features + 1, n_rows))
    # By level of the current path. `share` and `follows` are of the split that leads there.
    path, next_side = np.zeros(depth + 1, np.int64), np.zeros(depth + 1, np.int64)
    reach, share, follows = np.ones(depth + 1), np.ones(depth + 1), np.ones((depth + 1, n_rows))
    product = np.ones((depth + 1, len(points), n_rows))
    total, goes_right = np.zeros_like(product), np.zeros_like(follows)
    # The last level that a feature led to, and the one before that. Level 0 stands for none.
    last, earlier = np.zeros(n_features, np.int64), np.zeros(depth + 1, np.int64)
    leaf_values = np.zeros(n_rows)
    for root in roots:
        level, path[0], next_side[0] = 0, root, 0
        while level >= 0:
            node, side = path[level], next_side[level]
            if nodes.children[node, 0] < 0:
                leaf = nodes.leaf[node]
                for row in range(n_rows):
                    leaf_values[row] = nodes.values[leaf, outputs[row]] * nodes.steps[leaf]
                    found[n_features, row] += reach[level] * leaf_values[row]
                for q in range(n_points):
                    for row in range(n_rows):
                        total[level, q, row] = product[level, q, row] * leaf_values[row]
            elif side < 2:  # down
                feature, child = nodes.feature[node], nodes.children[node, side]
                if side == 0:
                    first, end = nodes.set_edges[node], nodes.set_edges[node + 1]
                    for row in range(n_rows):
                        value = features[feature, row]
                        is_right = first == end and value >= nodes.threshold[node]
                        for member in range(first, end):
                            is_right |= value == nodes.sets[member]
                        is_right |= value != value and not nodes.default_left[node]
                        goes_right[level, row] = is_right
                ratio = nodes.cover[child] / nodes.cover[node] if nodes.cover[node] > 0 else 0.5
                next_side[level] += 1
                level, before = level + 1, last[feature]
                path[level], next_side[level] = child, 0
                earlier[level], last[feature] = before, level
                share[level], reach[level] = share[before] * ratio, reach[level - 1] * ratio
                for row in range(n_rows):
                    is_taken = goes_right[level - 1, row] == side
                    follows[level, row] = follows[before, row] * is_taken
                for q in range(n_points):
                    t = points[q]
                    # The new factor over the old, if the row follows, leaves here, or has left.
                    old, rest = (1 - t) * share[before] + t, (1 - t) * share[level]
                    stays, leaves = (rest + t) / old, rest / old
                    for row in range(n_rows):
                        change = ratio + follows[before, row] * (leaves - ratio)
                        change += follows[level, row] * (stays - leaves)
                        product[level, q, row] = product[level - 1, q, row] * change
                continue
            if level:  # up
                feature, before = nodes.feature[path[level - 1]], earlier[level]
                last[feature] = before
                for q in range(n_points):
                    t = points[q]
                    # What following adds to the slope, which without it is -1 / (1 - t).
                    new = weights[q] / ((1 - t) * ((1 - t) * share[level] + t))
                    old = weights[q] / ((1 - t) * ((1 - t) * share[before] + t))
                    for row in range(n_rows):
                        slope = new * follows[level, row] - old * follows[before, row]
                        found[feature, row] += slope * total[level, q, row]
                        total[level - 1, q, row] += total[level, q, row]
                        total[level, q, row] = 0
            level -= 1
    return found
