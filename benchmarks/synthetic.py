"""The `longtail` workload: a made-up taxonomy whose largest twentieth of classes has 60% of rows.

A class is a heavy-tailed cloud. It shares a shift on eight features with a family of about ten
classes, and has its own shift on four. The order of the random draws is part of the definition.
"""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.optimize import brentq

N_FEATURES, N_MERCHANTS = 38, 1_000_000


def zipf_shares(n_classes):
    ranks, head = np.arange(1.0, n_classes + 1), max(n_classes // 20, 1)

    def shares(power):
        weights = ranks**-power
        return weights / weights.sum()

    return shares(brentq(lambda power: shares(power)[:head].sum() - 0.6, 0, 4, xtol=1e-14))


def sparse_shift(rng, n_moved, scale):
    features = rng.choice(N_FEATURES, n_moved, replace=False)
    signs = rng.choice([-1, 1], n_moved)
    return np.bincount(features, signs * rng.uniform(0.6, 1.4, n_moved) * scale, N_FEATURES)


def taxonomy(n_classes):
    """Each class's centre and spread. They are the same in every draw."""
    rng, n_families = np.random.default_rng(0), max(n_classes // 10, 1)
    family_of = rng.integers(n_families, size=n_classes)
    inherited = [sparse_shift(rng, 8, 2.0) for _ in range(n_families)]
    centres = np.array([inherited[family] + sparse_shift(rng, 4, 1.6) for family in family_of])
    return centres, rng.uniform(0.6, 1.2, centres.shape)


def long_tail(n_rows, n_classes=400, draw=0):
    """Features and labels. Each `draw` gives independent rows of the same classes."""
    centres, spreads = taxonomy(n_classes)
    rng = np.random.default_rng([0, draw + 1])
    y = rng.choice(n_classes, n_rows, p=zipf_shares(n_classes))
    X = rng.standard_t(6, (n_rows, N_FEATURES))
    X *= spreads[y]
    X += centres[y]
    # Some columns look like sums of money, and some like counts.
    money, counts = X[:, ::4], X[:, 1::6]
    np.exp(money / 2, out=money)
    np.rint(counts * 2, out=counts)
    return X.astype(np.float32), y


@cache
def directory(n_classes):
    """The merchants' names, class after class, and where each class's begin.

    A name is a word of its own, a trade, a town and a legal form. In half of the names the trade
    is one of five that go with the class, each of which goes with some other classes too.
    """
    rng = np.random.default_rng(1)
    syllables = np.array([first + last for first in "bcdfghjklmnpqrstvwxz" for last in "aeiou"])

    def words(numbers):
        return pa.array(syllables[numbers[:, None] // [1, 100, 10_000] % 100].view("U6")[:, 0])

    edges = np.cumsum([0, *np.ceil(N_MERCHANTS * zipf_shares(n_classes)).astype(int)])
    homes, n_trades = np.repeat(np.arange(n_classes), np.diff(edges)), 2 * n_classes
    usual = rng.integers(n_trades, size=(n_classes, 5))[homes, rng.integers(5, size=len(homes))]
    trades = np.where(rng.random(len(homes)) < 0.5, usual, rng.integers(n_trades, size=len(homes)))
    parts = (
        words(rng.permutation(len(homes))),
        words(rng.integers(10**6, size=n_trades)[trades]),
        words(rng.integers(10**6, size=300)[rng.zipf(1.3, len(homes)) % 300]),
        pa.array(rng.choice(["ltd", "plc", "co", "inc"], len(homes))),
    )
    return pc.binary_join_element_wise(*parts, " "), edges


def merchants(y, n_classes=400, draw=0):
    """A name for each label: of its own class's merchants in 60% of rows, and else of any.

    A class's first merchants are the commonest. Fifty million rows have nearly all of them.
    """
    names, edges = directory(n_classes)
    rng = np.random.default_rng([1, draw + 1])
    homes = np.where(rng.random(len(y)) < 0.6, y, rng.permutation(y))
    return names.take(edges[homes] + (np.diff(edges)[homes] * rng.random(len(y)) ** 3).astype(int))
