"""Which features say something of the class, and among how many that information is spread.

Information is measured as phi^2, the mean square contingency: Pearson's chi^2 for each row, less
what chance gives.
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from .._utils.threads import ordered_map

_N_BINS, _N_BINS_IN_A_PAIR = 16, 4
# Of the features that count as related, about this share is so by chance.
_FALSE_DISCOVERY_RATE = 0.02
# Pairs are many and their tables sparse, so chi^2 must be this many deviations too large.
_DEVIATIONS_OF_A_PAIR, _MOST_PAIRS = 8, 4096


@dataclass(frozen=True)
class Relevance:
    """
    Attributes
    ----------
    n_effective : how many features of equal worth would spread the information as these do
    n_distinct : how many are neither constant nor in the same order as an earlier one
    unrelated : the positions of those others, and of what may be noise
    """

    n_effective: float
    n_distinct: int
    unrelated: tuple[int, ...] = ()

    @classmethod
    def assumed(cls, n_features: int) -> "Relevance":
        """Without rows to look at, all features are worth the same."""
        return cls(n_features, n_features)

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, threads: int) -> "Relevance":
        """`features` is rows x features. `labels` are class codes."""
        order = np.random.default_rng(0).permutation(len(labels))  # rows may be sorted by class
        labels = np.unique(labels[order], return_inverse=True)[1]
        tested = ordered_map(lambda values: _alone(values[order], labels), features.T, threads)
        distinct: dict[int, tuple[int, _Test]] = {}
        for position, test in enumerate(tested):
            if test:
                distinct.setdefault(test.checksum, (position, test))
        if not distinct:
            return cls.assumed(1)
        positions, tests = zip(*distinct.values(), strict=True)
        information = _information(tests, labels)
        if not information.any():  # nothing speaks for one feature over another
            information += 1
        shares = information / information.sum()
        unrelated = np.setdiff1d(range(features.shape[1]), np.compress(shares, positions))
        return cls(round(float(1 / (shares @ shares)), 1), len(tests), tuple(unrelated.tolist()))


class _Test(NamedTuple):
    """Of one feature. The checksum is of its rows' ranks, and `coarse` their bins in a pair."""

    checksum: int
    p_value: float
    information: float
    coarse: np.ndarray


def _information(tests: tuple[_Test, ...], labels: np.ndarray) -> np.ndarray:
    """By feature; 0 if it is related to the class neither alone nor together with another."""
    adjusted = stats.false_discovery_control([test.p_value for test in tests])
    information = np.array([test.information for test in tests])
    information[adjusted > _FALSE_DISCOVERY_RATE] = 0
    doubtful = np.flatnonzero(information == 0)
    for index in doubtful if len(doubtful) * len(tests) <= _MOST_PAIRS else ():
        for other in tests:
            chi_square, freedom = _chi_square(tests[index].coarse, labels, other.coarse)
            if chi_square - freedom > _DEVIATIONS_OF_A_PAIR * (2 * freedom + 10) ** 0.5:
                information[index] = max(information[index], (chi_square - freedom) / len(labels))
    return information


def _alone(values: np.ndarray, labels: np.ndarray) -> _Test | None:
    """The surer of two tests, or None for a constant.

    Pearson's, on a few bins, finds a trend. A count of neighbours that share their class finds what
    is finer than a bin, such as thousands of categories.
    """
    distinct, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        return None
    n_rows, class_rows = len(labels), np.bincount(labels)
    middles = (np.cumsum(counts) - counts / 2) / n_rows

    def binned(n_bins: int) -> np.ndarray:
        return np.where(np.isnan(distinct), n_bins, middles * n_bins).astype(np.uint8)[ranks]

    chi_square, freedom = _chi_square(binned(_N_BINS), labels, np.zeros(n_rows, np.uint8))
    of_bins = special.chdtrc(max(freedom, 1), chi_square), (chi_square - freedom) / n_rows

    ordered = labels[np.argsort(ranks.astype(np.min_scalar_type(n_rows)), kind="stable")]
    n_alike, by_chance = (np.diff(ordered) == 0).sum(), class_rows @ (class_rows - 1) / n_rows
    of_neighbours = stats.poisson.sf(n_alike - 1, by_chance), n_alike / (by_chance or 1) - 1
    p_value, information = min(of_bins, of_neighbours, key=lambda test: (test[0], -test[1]))
    return _Test(
        zlib.crc32(ranks.data), min(1, 2 * p_value), max(information, 0), binned(_N_BINS_IN_A_PAIR)
    )


def _chi_square(bins: np.ndarray, labels: np.ndarray, strata: np.ndarray) -> tuple[float, int]:
    """Pearson's statistic of bins against labels and its degrees of freedom, over all strata."""
    shape = int(strata.max()) + 1, int(bins.max()) + 1, int(labels.max()) + 1
    cells = (strata * np.uint8(shape[1]) + bins) * np.int64(shape[2]) + labels
    table = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    of_bins, of_classes = table.sum(axis=2, keepdims=True), table.sum(axis=1, keepdims=True)
    expected = of_bins * of_classes / of_bins.sum(axis=1, keepdims=True).clip(1)
    n_bins, n_classes = (np.count_nonzero(sums, axis=(1, 2)) for sums in (of_bins, of_classes))
    freedom = (n_bins - 1).clip(0) @ (n_classes - 1).clip(0)
    return float(((table - expected) ** 2 / expected.clip(1e-12)).sum()), int(freedom)
