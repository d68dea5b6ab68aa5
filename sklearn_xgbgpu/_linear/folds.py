"""Fitting the weights, once for each fold of the sample and without it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.stats import binom

from .._data.block import uniform
from .._kernels import linear as kernels
from .._utils.threads import ordered_map
from .bags import Bags
from .model import Weights, add_margins
from .sample import Sample

N_FOLDS = 4
# Adagrad's first rate for these numbers of rows: many rows need no bold steps. It falls to nothing.
_RATES = (25_000, 200_000), (10.0, 6.0)
_FIRST_SQUARES, _LEAD, _DROPOUT = 2.0, 5.0, 0.5
# A row's weight falls with this power of its class's size.
_RARITY_POWER = 0.5
_SMALLEST_WEIGHT = 0.15
_ROWS_A_CALL = 2**14
# The chance that a column of noise seems to mark a class.
_FALSE_ALARMS = 1e-3
# Of rows x classes, on which the scale is fitted.
_CELLS_FOR_THE_SCALE = 2**21


def epochs_for(n_rows: int) -> int:
    """More rows need fewer visits each."""
    return int(np.clip(round(2000 / n_rows**0.5), 2, 20))


@dataclass(frozen=True)
class Folds:
    """
    Attributes
    ----------
    of_rows : each row's fold
    weights : for each fold that was fitted, from the rows of the others, and times the scale
    gains : by term; their sum is the share of the class shares' log loss that the weights save
    marks_a_class : whether they find most rows of some class, however little loss that saves
    """

    of_rows: np.ndarray
    weights: list[Weights]
    gains: tuple[float, ...]
    marks_a_class: bool

    def mean(self, n_classes: int) -> Weights:
        """Average the folds' weights, in the precision of the model file."""
        mean = reduce(add, (each.matrix(n_classes) for each in self.weights))
        mean.data /= len(self.weights)
        mean.data[np.abs(mean.data) < _SMALLEST_WEIGHT / 4] = 0
        mean.eliminate_zeros()
        return Weights.of(mean)


@dataclass(frozen=True)
class Trainer:
    n_classes: int
    seed: int
    threads: int
    raise_if_cancelled: Callable[[], None]

    def fit(self, sample: Sample, bags: Bags, n_tokens: int, epochs: int, n_fitted: int) -> Folds:
        """Fit the first `n_fitted` folds, each on a thread, so that threads change no result."""
        labels, rng = sample.labels, np.random.default_rng(self.seed)
        of_rows = _fold_of_rows(labels, sample.keys)
        plain = _tempered(sample.weights.astype(float))
        sizes = np.bincount(labels, plain, self.n_classes)
        row_weights = plain * sizes[labels] ** -_RARITY_POWER
        row_weights = (row_weights / row_weights.mean()).astype(np.float32)
        intercept = np.log(np.maximum(sizes / sizes.sum(), 1e-12)).astype(np.float32)

        first_rate = float(np.interp(len(labels), *_RATES))

        def fit_without(fold: int) -> Weights:
            rng, rows = np.random.default_rng([self.seed, fold]), np.flatnonzero(of_rows != fold)
            weights = np.zeros((n_tokens, self.n_classes), np.float32)
            squares = np.full(n_tokens, _FIRST_SQUARES, np.float32)
            for epoch in range(epochs):
                rng.shuffle(rows)
                for start in range(0, len(rows), _ROWS_A_CALL):
                    self.raise_if_cancelled()
                    given = rows[start : start + _ROWS_A_CALL], labels, row_weights, intercept
                    rate = first_rate * (1 - (epoch + start / len(rows)) / epochs)
                    how = rate, _LEAD, _DROPOUT, sample.hidden, rng.integers(2**62)
                    kernels.descend(tuple(bags), *given, weights, squares, *how)
            return Weights(*kernels.pruned(weights, _SMALLEST_WEIGHT))

        fitted = list(ordered_map(fit_without, range(n_fitted), self.threads))
        held = rng.permutation(np.flatnonzero(of_rows < n_fitted))
        held = held[: max(1000, _CELLS_FOR_THE_SCALE // self.n_classes)]
        margins, favour = np.zeros((len(held), self.n_classes), np.float32), [0.0]
        for column in bags.of_rows[held].T:
            few = bags._replace(of_rows=column.reshape(-1, 1).copy())
            for fold, weights in enumerate(fitted):
                add_margins(few, np.flatnonzero(of_rows[held] == fold), weights, 0, margins)
            # How far the terms so far raise the rows' own classes above the average class.
            own = margins[np.arange(len(held)), labels[held]] - margins @ np.exp(intercept)
            favour.append(own @ plain[held])
        scale, gain = _best_scale(margins, intercept, labels[held], plain[held])
        parts = np.maximum(np.diff(favour), 1e-9)
        for weights in fitted:
            weights.values[:] *= np.float32(scale)
        gains = tuple((max(gain, 0) * parts / parts.sum()).round(6).tolist())
        return Folds(of_rows, fitted, gains, _marks_a_class(margins, labels[held]))


def _fold_of_rows(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Cut each class's rows, in the order of their keys, into runs. Equal keys stay together."""
    by_class = pd.Series(keys).groupby(labels)
    places = (by_class.rank() - 0.5) / by_class.transform("count")
    spread = uniform(np.arange(len(keys)))  # for rows without a key
    return np.asarray(np.where(np.isnan(keys), spread, places) * N_FOLDS, np.int8)


def _marks_a_class(margins: np.ndarray, labels: np.ndarray) -> bool:
    n_classes, found = margins.shape[1], margins.argmax(axis=1)
    rows, hits = (np.bincount(each, None, n_classes) for each in (labels, labels[found == labels]))
    by_chance = np.bincount(found, None, n_classes) / max(len(labels), 1)
    is_sure = binom.sf(hits - 1, rows, by_chance) < _FALSE_ALARMS / n_classes
    return bool((is_sure & (hits > rows * np.maximum(0.5, 2 * by_chance))).any())


def _tempered(weights: np.ndarray) -> np.ndarray:
    """Cap weights, since one huge gradient would stop Adagrad from moving its tokens again."""
    capped = np.minimum(weights, np.quantile(weights, 0.99, method="lower"))
    return np.asarray(capped / capped.mean())


def _best_scale(
    margins: np.ndarray, intercept: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The factor on held-out margins with the least log loss, and the share that it saves."""

    def loss(scale: float) -> float:
        scaled = margins * np.float32(scale) + intercept
        scaled -= scaled.max(axis=1, keepdims=True)
        totals = np.exp(scaled.clip(-80)).sum(axis=1)  # SciPy's logsumexp is far slower
        return float(weights @ (np.log(totals) - scaled[np.arange(len(labels)), labels]))

    best = minimize_scalar(loss, bounds=(0, 1.5), method="bounded", options={"xatol": 0.01})
    return round(float(best.x), 2), 1 - best.fun / max(loss(0), 1e-12)
