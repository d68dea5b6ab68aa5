"""The `longtail` workload: a made-up taxonomy whose largest twentieth of classes has 60% of rows.

A class is a heavy-tailed cloud. It shares a shift on eight features with a family of about ten
classes, and has its own shift on four. The order of the random draws is part of the definition.
"""

import numpy as np
from scipy.optimize import brentq

N_FEATURES = 38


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
