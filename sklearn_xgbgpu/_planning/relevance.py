"""Which features say something of the class, and among how many that information is spread.

Information is measured as phi^2, the mean square contingency: Pearson's chi^2 for each row, less
what chance gives.
"""

import zlib
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import special, stats
from threadpoolctl import ThreadpoolController

from .._kernels.jit import kernel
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
_LOW, _HIGH = np.triu_indices(len(_QUANTILES))
_libraries = cache(ThreadpoolController)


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
        alone = partial(_alone, labels=labels, class_rows=np.bincount(labels))
        tested = ordered_map(alone, features.take(order, axis=0).T, threads)
        distinct: dict[int, tuple[int, _Test]] = {}
        for position, test in enumerate(tested):
            if test:
                distinct.setdefault(test.checksum, (position, test))
        if not (tests := dict(distinct.values())):
            return cls.assumed(1)
        information = np.array([test.information for test in tests.values()])
        adjusted = stats.false_discovery_control([test.p_value for test in tests.values()])
        is_doubtful = (adjusted > _FALSE_DISCOVERY_RATE) | (information == 0)
        if is_doubtful.any():
            signs = _SIGNS.take(np.column_stack(list(map(_quarters, tests.values()))), axis=0)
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
    order, edges : the rows by value, and where in that order each value begins and the last ends
    marks : the interval of each class that it marks
    """

    checksum: int
    p_value: float
    information: float
    order: np.ndarray
    edges: np.ndarray
    marks: dict[int, _Mark]


def _alone(values: np.ndarray, labels: np.ndarray, class_rows: np.ndarray) -> _Test | None:
    """Return the surer of two tests of a feature, or None for a constant.

    Pearson's, on a few bins, finds a trend. A count of neighbours that share their class finds what
    is finer than a bin, such as thousands of categories.
    """
    # The trees see float32, and take a missing value for the lowest. Adding turns -0 into 0.
    values = np.array(values, np.float32)
    filled, n_rows = np.fmax(values, -1e38) + 0, len(labels)
    # Sorting the floats' bits with the rows' numbers below them is a stable argsort, but faster.
    bits = filled.view(np.int32)
    keys = np.sort((bits ^ (bits >> 31) & (2**31 - 1)).astype(np.int64) << 32 | np.arange(n_rows))
    n_missing = np.count_nonzero(np.isnan(values))
    order, edges, table, n_alike, by_class = _tally(keys, labels, class_rows, n_missing)
    if len(edges) < 3:
        return None
    by_chance = class_rows @ (class_rows - 1) / n_rows
    chance_of_as_many = special.pdtrc(n_alike - 1, by_chance) if n_alike else 1
    of_neighbours = chance_of_as_many, float(n_alike / (by_chance or 1) - 1)
    p_value, information = min(_pearson(table), of_neighbours, key=lambda t: (t[0], -t[1]))

    marks = _marks(filled[order], edges, by_class, class_rows)
    if marks and _pearson(np.delete(table, list(marks), axis=1))[0] < 0.001:
        marks = {label: mark for label, mark in marks.items() if mark.worth >= _NEARLY_EXACT}
    checksum = zlib.crc32(order.data, zlib.crc32(edges.data))
    return _Test(checksum, min(1, 2 * p_value), max(information, 0), order, edges, marks)


@kernel
def _tally(
    keys: np.ndarray, labels: np.ndarray, class_rows: np.ndarray, n_missing: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, np.ndarray]:
    """Walk along the rows by value.

    Returns the `order` and `edges` of `_Test`, the rows by bin and class, how many neighbours share
    their class, and for each row its class << 32 | its place in that order, rising.
    """
    n_rows, table = len(keys), np.zeros((_N_BINS + 1, len(class_rows)))
    order, edges = np.empty(n_rows, np.int32), np.zeros(n_rows + 1, np.int32)
    by_class, free = np.empty(n_rows, np.int64), class_rows.cumsum() - class_rows
    n_values, n_alike, before = 0, 0, -1
    for stop in range(1, n_rows + 1):
        if stop == n_rows or keys[stop] >> 32 != keys[stop - 1] >> 32:
            start, edges[n_values + 1] = edges[n_values], stop
            n_values += 1
            # A value's rows are in the bin of their middle one, and missing values in their own.
            own = _N_BINS if start < n_missing else int((start + stop) * (_N_BINS / 2 / n_rows))
            for place in range(start, stop):
                order[place] = keys[place] & (2**31 - 1)
                label = labels[order[place]]
                table[own, label] += 1
                n_alike, before = n_alike + (label == before), label
                by_class[free[label]] = label << 32 | place
                free[label] += 1
    return order, edges[: n_values + 1], table, n_alike, by_class


def _quarters(test: _Test) -> np.ndarray:
    """Give each row its feature's quarter, from 0 to 3, with ties dealt out at random."""
    n_rows, sizes = len(test.order), np.diff(test.edges)
    among_ties = np.random.default_rng(test.checksum).random(n_rows) * sizes.repeat(sizes)
    quarters = np.empty(n_rows, np.int8)
    quarters[test.order] = (test.edges[:-1].repeat(sizes) + among_ties) * (4 / n_rows)
    return quarters.clip(0, 3)


def _pearson(table: np.ndarray) -> tuple[float, float]:
    """Return the p-value and the information of counts by bin and class."""
    table = table[table.any(axis=1)]
    of_bins, freedom = table.sum(axis=1), (len(table) - 1) * (table.shape[1] - 1)
    phi_square = ((table**2 / table.sum(axis=0)).sum(axis=1) / of_bins).sum() - 1
    chi_square, n_rows = max(phi_square, 0) * of_bins.sum(), max(of_bins.sum(), 1)
    return special.chdtrc(max(freedom, 1), chi_square), (chi_square - freedom) / n_rows


def _marks(
    values: np.ndarray, edges: np.ndarray, by_class: np.ndarray, class_rows: np.ndarray
) -> dict[int, _Mark]:
    """Find the classes that an interval of these rising values marks. See `_tally`."""
    n_rows, n_gaps = len(values), _FEWEST_HITS - 1
    # An interval can be worth enough only if a few of its class's rows are this near each other.
    is_near = by_class[n_gaps:] - by_class[:-n_gaps] < int(2 * n_gaps / _LEAST_WORTH) + 1
    if not len(tried := np.flatnonzero(np.bincount(by_class[n_gaps:][is_near] >> 32))):
        return {}
    sizes, first = class_rows[tried, None], (class_rows.cumsum() - class_rows)[tried, None]
    ends = by_class[first + np.rint(_QUANTILES * (sizes - 1)).astype(int)].astype(np.int32)
    after, of_class = edges.searchsorted(ends, "right"), tried[:, None] << 32
    # These are classes x intervals.
    start, stop = edges[after - 1][:, _LOW], edges[after][:, _HIGH]
    hits = by_class.searchsorted(of_class | edges[after])[:, _HIGH]
    hits -= by_class.searchsorted(of_class | edges[after - 1])[:, _LOW]
    precision = hits / (stop - start)
    is_dense = (hits >= _FEWEST_HITS) & (precision >= _LEAST_LIFT * sizes / n_rows)
    worth, marks = is_dense * precision * hits / (sizes + 2), {}
    for at in np.flatnonzero(worth.max(axis=1) >= _LEAST_WORTH):
        best = worth[at].argmax()
        cuts = [cut for cut in (start[at, best], stop[at, best]) if 0 < cut < n_rows]
        middles = [float(values[cut - 1 : cut + 1].mean(dtype=float)) for cut in cuts]
        marks[int(tried[at])] = _Mark(worth[at, best], middles)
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
    with _libraries().limit(limits=1, user_api="blas"):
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
