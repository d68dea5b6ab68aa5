"""Which features say something of the class, and among how many that information is spread.

Information is measured as phi^2, the mean square contingency: Pearson's chi^2 for each row, less
what chance gives.
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import special, stats
from threadpoolctl import threadpool_limits

from .._utils.threads import ordered_map

_N_BINS = 16
# Of the features that count as related, about this share is so by chance.
_FALSE_DISCOVERY_RATE = 0.02
# Bounds on a test of features together: multiplications in all, and combinations.
_MOST_PRODUCTS, _MOST_COMBINATIONS, _ROWS_A_GROUP = 2**32, 2**20, 256
# The three ways to part a feature's quarters in two. Triples are tested on the first alone.
_SIGNS = np.array([[-1, -1, 1], [-1, 1, -1], [1, -1, -1], [1, 1, 1]], np.int8)
# An interval marks a class if it has this many of its rows, this many times as densely as all
# rows have.
_FEWEST_HITS, _LEAST_LIFT = 5, 20
# Its worth is its precision times its likely recall on new rows. A feature that tells other classes
# too gets splits anyway, which generalise better, so there it must be nearly exact.
_LEAST_WORTH, _NEARLY_EXACT = 0.3, 0.88
# Of a class's own values. An interval may run between any two.
_QUANTILES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1])


class Marker(TypedDict):
    """A feature that tells some rare classes by itself, and the edges of their intervals."""

    feature: int
    classes: list[int]
    edges: list[float]


@dataclass(frozen=True)
class Relevance:
    """What screening found.

    Attributes
    ----------
    n_effective : how many features of equal worth would spread the information as these do
    n_distinct : how many are neither constant nor in the same order as an earlier one
    unrelated : the positions of those others, and of what may be noise
    markers : the features that mark the most classes come first
    """

    n_effective: float
    n_distinct: int
    unrelated: tuple[int, ...] = ()
    markers: tuple[Marker, ...] = ()

    @classmethod
    def assumed(cls, n_features: int) -> "Relevance":
        """Take all features to be worth the same, for want of rows to look at."""
        return cls(n_features, n_features)

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, threads: int) -> "Relevance":
        """Test `features`, which is rows x features, against the class codes."""
        order = np.random.default_rng(0).permutation(len(labels))  # rows may be sorted by class
        codes, labels = np.unique(labels[order], return_inverse=True)
        tested = ordered_map(lambda values: _alone(values[order], labels), features.T, threads)
        distinct: dict[int, tuple[int, _Test]] = {}
        for position, test in enumerate(tested):
            if test:
                distinct.setdefault(test.checksum, (position, test))
        if not (tests := dict(distinct.values())):
            return cls.assumed(1)
        information = np.array([test.information for test in tests.values()])
        adjusted = stats.false_discovery_control([test.p_value for test in tests.values()])
        is_doubtful = (adjusted > _FALSE_DISCOVERY_RATE) | (information == 0)
        signs = _SIGNS[np.column_stack([test.quarters for test in tests.values()])]
        in_pairs = _together(signs.reshape(len(labels), -1), is_doubtful.repeat(3), labels, 2)
        in_triples = _together(signs[:, :, 0], is_doubtful, labels, 3)
        information[is_doubtful] = np.maximum(in_pairs.reshape(-1, 3).max(axis=1), in_triples)
        if not information.any():  # nothing speaks for one feature over another
            information += 1
        shares = information / information.sum()
        unrelated = np.setdiff1d(range(features.shape[1]), np.compress(shares, list(tests)))
        return cls(
            n_effective=round(float(1 / (shares @ shares)), 1),
            n_distinct=len(tests),
            unrelated=tuple(unrelated.tolist()),
            markers=_best_markers(tests, codes),
        )


class _Mark(NamedTuple):
    worth: float
    edges: list[float]


class _Test(NamedTuple):
    """Of one feature.

    Attributes
    ----------
    checksum : of its rows' ranks
    quarters : (rows,), from 0 to 3, with ties dealt out at random
    marks : the interval of each class that it marks
    """

    checksum: int
    p_value: float
    information: float
    quarters: np.ndarray
    marks: dict[int, _Mark]


def _alone(values: np.ndarray, labels: np.ndarray) -> _Test | None:
    """Return the surer of two tests of a feature, or None for a constant.

    Pearson's, on a few bins, finds a trend. A count of neighbours that share their class finds what
    is finer than a bin, such as thousands of categories.
    """
    filled = np.fmax(values, -1e38)  # the trees take a missing value for the lowest
    distinct, ranks, counts = np.unique(filled, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        return None
    n_rows, class_rows, checksum = len(labels), np.bincount(labels), zlib.crc32(ranks.data)
    middles = (np.cumsum(counts) - counts / 2) / n_rows
    bins = np.where(np.isnan(values), _N_BINS, middles[ranks] * _N_BINS).astype(np.int64)
    cells = np.bincount(bins * len(class_rows) + labels, minlength=(_N_BINS + 1) * len(class_rows))
    table = cells.reshape(_N_BINS + 1, -1)

    ordered = labels[np.argsort(ranks.astype(np.min_scalar_type(n_rows)), kind="stable")]
    n_alike, by_chance = (np.diff(ordered) == 0).sum(), class_rows @ (class_rows - 1) / n_rows
    of_neighbours = stats.poisson.sf(n_alike - 1, by_chance), n_alike / (by_chance or 1) - 1
    p_value, information = min(_pearson(table), of_neighbours, key=lambda t: (t[0], -t[1]))

    among_ties = np.random.default_rng(checksum).uniform(-0.5, 0.5, n_rows) * counts[ranks] / n_rows
    quarters = (4 * (middles[ranks] + among_ties)).astype(np.int8).clip(0, 3)
    marks = _marks(distinct, ranks, labels)
    if marks and _pearson(np.delete(table, list(marks), axis=1))[0] < 0.001:
        marks = {label: mark for label, mark in marks.items() if mark.worth >= _NEARLY_EXACT}
    return _Test(checksum, min(1, 2 * p_value), max(information, 0), quarters, marks)


def _pearson(table: np.ndarray) -> tuple[float, float]:
    """Return the p-value and the information of counts by bin and class."""
    table, n_rows = table[table.any(axis=1)], max(table.sum(), 1)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0) / n_rows)
    chi_square = ((table - expected) ** 2 / expected).sum()
    freedom = (len(table) - 1) * (table.shape[1] - 1)
    return special.chdtrc(max(freedom, 1), chi_square), (chi_square - freedom) / n_rows


def _marks(distinct: np.ndarray, ranks: np.ndarray, labels: np.ndarray) -> dict[int, _Mark]:
    """Find the classes that an interval of a feature marks. `ranks` index its `distinct` values."""
    sizes, keys = np.bincount(labels)[:, None], np.sort(labels * len(distinct) + ranks)
    ends = keys[np.cumsum(sizes)[:, None] - sizes + np.rint(_QUANTILES * (sizes - 1)).astype(int)]
    end_ranks, rows_before = ends % len(distinct), np.r_[0, np.bincount(ranks).cumsum()]
    low, high = np.triu_indices(len(_QUANTILES))
    # These are classes x intervals.
    hits = keys.searchsorted(ends, "right")[:, high] - keys.searchsorted(ends)[:, low]
    precision = hits / (rows_before[end_ranks[:, high] + 1] - rows_before[end_ranks[:, low]])
    is_dense = (hits >= _FEWEST_HITS) & (precision >= _LEAST_LIFT * sizes / len(labels))
    worth, marks = is_dense * precision * hits / (sizes + 2), {}
    for label in np.flatnonzero(worth.max(axis=1) >= _LEAST_WORTH).tolist():
        best = worth[label].argmax()
        cuts = end_ranks[label, low[best]], end_ranks[label, high[best]] + 1
        pairs = (distinct[at - 1 : at + 1] for at in cuts if 0 < at < len(distinct))
        marks[label] = _Mark(worth[label, best], [float(pair.mean(dtype=float)) for pair in pairs])
    return marks


def _best_markers(tests: dict[int, _Test], codes: np.ndarray) -> tuple[Marker, ...]:
    """Give each marked class to the feature that marks it best."""
    markers: dict[int, Marker] = {}
    for label in sorted({label for test in tests.values() for label in test.marks}):
        marks = {at: test.marks[label] for at, test in tests.items() if label in test.marks}
        feature = max(marks, key=lambda at: marks[at].worth)
        marker = markers.setdefault(feature, Marker(feature=feature, classes=[], edges=[]))
        marker["classes"].append(int(codes[label]))
        marker["edges"] += marks[feature].edges
    return tuple(sorted(markers.values(), key=lambda marker: -len(marker["classes"])))


def _together(signs: np.ndarray, is_doubtful: np.ndarray, labels: np.ndarray, n: int) -> np.ndarray:
    """Return each doubtful column's information in a pair or a triple, or 0 if it may be chance.

    Where `n` features act only together, the product of their signs differs from class to class.
    """
    (n_rows, n_columns), doubtful = signs.shape, np.flatnonzero(is_doubtful)
    n_combinations = n_columns ** (n - 1) * len(doubtful)
    if not 0 < n_combinations <= min(_MOST_COMBINATIONS, _MOST_PRODUCTS / n_rows):
        return np.zeros(len(doubtful))
    signs = signs[np.argsort(labels, kind="stable")]
    starts = np.union1d(np.bincount(labels).cumsum()[:-1], range(0, n_rows, _ROWS_A_GROUP))
    squares, total = np.zeros((2, *[n_columns] * (n - 1), len(doubtful)), np.float32)
    with threadpool_limits(1, "blas"):
        for group in np.split(signs, starts[1:].astype(int)):
            rows = group.astype(np.float32)
            own = rows[:, :, None] * rows[:, None, doubtful] if n == 3 else rows[:, doubtful]
            sums = np.tensordot(rows.T, own, 1)
            squares += sums**2 / len(rows)
            total += sums
    is_other = np.arange(n_columns)[:, None] != doubtful
    is_tested = is_other[:, None] & is_other if n == 3 else is_other
    chi_squares = is_tested * (squares - total**2 / n_rows)
    chi_square, freedom = chi_squares.reshape(-1, len(doubtful)).max(axis=0), len(starts) - 1
    is_related = special.chdtrc(freedom, chi_square) < _FALSE_DISCOVERY_RATE / n_combinations
    return np.asarray(is_related * (chi_square - freedom) / n_rows)
