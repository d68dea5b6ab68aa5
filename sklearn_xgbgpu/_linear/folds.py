"""Fitting the weights without one fold of the sample, and judging them on that fold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import binom

from .._kernels import gpu, linear_cuda
from .._kernels import linear as kernels
from .._utils.threads import ordered_map
from .bags import Bags
from .model import Weights
from .sample import Sample

# Adagrad's first rate for these numbers of rows: many rows need no bold steps. It falls to nothing.
_RATES = (25_000, 200_000), (14.0, 7.0)
# A row's weight falls with this power of its class's size. It is visited in proportion to its
# weight, up to this many times as often as the average row, and its gradient makes up the rest.
_RARITY_POWER, _MOST_VISITS = 0.5, 4
_FEWEST_STEPS, _MOST_ROWS_A_STEP = 256, 1024
_SMALLEST_WEIGHT = 0.15
# The chance that a column of noise seems to mark a class.
_FALSE_ALARMS = 1e-3


def epochs_for(n_rows: int, n_classes: int) -> float:
    """More rows need fewer visits each, unless there are few to a class."""
    return float(np.clip(max(1100, 50 * n_classes**0.5) / n_rows**0.5, 1, 20))


class Fold(NamedTuple):
    """Weights that never saw a fold, and how they do on some of its rows.

    Attributes
    ----------
    rows, margins : those rows' positions in the sample, and rows x classes
    favour : terms x rows, how far the terms so far raise a row's class above the average class
    """

    weights: Weights
    rows: np.ndarray
    margins: np.ndarray
    favour: np.ndarray


class Verdict(NamedTuple):
    """How weights do on held-out rows.

    Attributes
    ----------
    scale : the factor on the weights with the least log loss
    gains : by term; their sum is the share of the class shares' log loss that the weights save
    marks_a_class : whether they find most rows of some class, however little loss that saves
    """

    scale: float
    gains: tuple[float, ...]
    marks_a_class: bool


@dataclass(frozen=True)
class Trainer:
    """Fits folds on one worker.

    Attributes
    ----------
    gpu_room : the bytes that a GPU has for it, or 0
    cells_to_judge : of a fold's rows x classes, on which its weights are judged
    """

    n_classes: int
    seed: int
    threads: int
    gpu_room: float
    raise_if_cancelled: Callable[[], None]
    cells_to_judge: int = 2**19

    def fit(
        self, sample: Sample, bags: Bags, n_tokens: int, epochs: float, folds: Sequence[int]
    ) -> list[Fold]:
        """Fit these folds side by side. Threads beyond their number share each one's steps."""
        plain, intercept = _weights_and_intercept(sample, self.n_classes)
        weights = plain * np.bincount(sample.labels, plain)[sample.labels] ** -_RARITY_POWER
        visits = np.minimum(weights / weights.mean(), _MOST_VISITS)
        visits /= visits.mean()
        row_weights = (weights / weights.mean() / visits).astype(np.float32)
        problem = kernels.Problem(
            tuple(bags), sample.hidden, sample.labels, row_weights, intercept, n_tokens
        )
        batch_rows = int(np.clip(epochs * len(sample) / _FEWEST_STEPS, 1, _MOST_ROWS_A_STEP))
        first_rate = np.interp(len(sample), *_RATES)

        def steps(n_visits: int) -> Iterator[tuple[slice, float]]:
            for start in range(0, n_visits, batch_rows):
                self.raise_if_cancelled()
                yield slice(start, start + batch_rows), float(first_rate * (1 - start / n_visits))

        def fit_without(job: tuple[int, int, Any]) -> Fold:
            fold, threads, descent = job
            rng, is_held = np.random.default_rng([self.seed, fold]), sample.folds == fold
            rows = _visited(epochs * visits * ~is_held, rng)
            found = _pruned(descent.fit(rows, steps(len(rows)), int(rng.integers(2**40)), threads))
            held = np.flatnonzero(is_held)[: max(1000, self.cells_to_judge // self.n_classes)]
            return _tried(found, bags, held, sample.labels[held], intercept)

        fitted = list[Fold]()
        with self._descents(problem, batch_rows, len(folds)) as descents:
            while wave := folds[len(fitted) :][: len(descents)]:
                shares = [(self.threads + index) // len(wave) for index in range(len(wave))]
                fitted += ordered_map(
                    fit_without, zip(wave, shares, descents, strict=False), len(wave)
                )
        return fitted

    @contextmanager
    def _descents(
        self, problem: kernels.Problem, batch_rows: int, most: int
    ) -> Iterator[list[Any]]:
        """Yield one for each fold that can be fitted at once. A GPU takes them in turn."""
        if linear_cuda.n_bytes(problem, batch_rows) > self.gpu_room:
            yield [kernels.Descent(problem, batch_rows) for _ in range(min(self.threads, most))]
            return
        with gpu.opened() as on_card:
            descents = [linear_cuda.Descent(on_card, problem, batch_rows)]
            try:
                yield descents
            finally:  # XGBoost cannot use what CuPy keeps for later
                descents.clear()
                on_card.xp.get_default_memory_pool().free_all_blocks()


def judged(folds: Sequence[Fold], sample: Sample, n_classes: int) -> Verdict:
    plain, intercept = _weights_and_intercept(sample, n_classes)
    rows = np.concatenate([fold.rows for fold in folds])
    margins = np.concatenate([fold.margins for fold in folds])
    labels, weights = sample.labels[rows], plain[rows]

    def loss(scale: float) -> float:
        return float((weights * kernels.log_losses(margins, scale, intercept, labels)).sum())

    best = minimize_scalar(loss, bounds=(0, 1.5), method="bounded", options={"xatol": 0.01})
    gain = max(1 - best.fun / max(loss(0.0), 1e-12), 0)
    favour = (np.hstack([fold.favour for fold in folds]) * weights).sum(axis=1)
    parts = np.maximum(np.diff(favour, prepend=0), 1e-9)
    gains = tuple((gain * parts / parts.sum()).round(6).tolist())
    return Verdict(round(float(best.x), 2), gains, _marks_a_class(margins, labels))


def mean_weights(weights: Sequence[Weights], n_classes: int) -> Weights:
    """Average the folds' weights, in the precision of the model file."""
    mean = reduce(add, (each.matrix(n_classes) for each in weights))
    mean.data /= len(weights)
    mean.data[np.abs(mean.data) < _SMALLEST_WEIGHT / 4] = 0
    mean.eliminate_zeros()
    return Weights.of(mean)


def _weights_and_intercept(sample: Sample, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Cap weights, since one huge gradient would stop Adagrad from moving its tokens again."""
    weights = sample.weights.astype(float)
    capped = np.minimum(weights, np.quantile(weights, 0.99, method="lower"))
    shares = np.bincount(sample.labels, capped, n_classes) / capped.sum()
    return capped / capped.mean(), np.log(np.maximum(shares, 1e-12)).astype(np.float32)


def _visited(visits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """List each row about that many times, evenly spaced. Rising runs keep their bags together."""
    n_passes, due, passes = max(1, int(np.ceil(visits.max()))), rng.random(len(visits)), []
    for _ in range(n_passes):
        due += visits / n_passes
        passes.append(np.flatnonzero(due >= 1).astype(np.int32))
        due[passes[-1]] -= 1
    return np.concatenate(passes)


def _pruned(dense: np.ndarray) -> Weights:
    """Keep the weights that are large enough, of tokens x classes in `UNIT`s."""
    least, step, found = round(_SMALLEST_WEIGHT / kernels.UNIT), 1 + 2**18 // dense.shape[1], []
    for start in range(0, len(dense) + 1, step):
        own = dense[start : start + step].ravel()
        at = np.flatnonzero((own >= least) | (own <= -least))
        found.append((own[at] * kernels.UNIT, at + start * dense.shape[1]))
    values, cells = map(np.concatenate, zip(*found, strict=True))
    edges = cells.searchsorted(np.arange(len(dense) + 1) * dense.shape[1])
    return Weights(values, (cells % dense.shape[1]).astype(np.uint16), edges)


def _tried(
    weights: Weights, bags: Bags, rows: np.ndarray, labels: np.ndarray, intercept: np.ndarray
) -> Fold:
    margins, favour = np.zeros((len(rows), len(intercept)), np.float32), []
    for column in bags.of_rows[rows].T:
        weights.add_margins(bags._replace(of_rows=column.reshape(-1, 1).copy()), 0, margins)
        average = np.einsum("rk,k->r", margins, np.exp(intercept))  # BLAS would start threads
        favour.append(margins[np.arange(len(rows)), labels] - average)
    return Fold(weights, rows, margins, np.array(favour))


def _marks_a_class(margins: np.ndarray, labels: np.ndarray) -> bool:
    n_classes, found = margins.shape[1], margins.argmax(axis=1)
    rows, hits = (np.bincount(each, None, n_classes) for each in (labels, labels[found == labels]))
    by_chance = np.bincount(found, None, n_classes) / max(len(labels), 1)
    is_sure = binom.sf(hits - 1, rows, by_chance) < _FALSE_ALARMS / n_classes
    return bool((is_sure & (hits > rows * np.maximum(0.5, 2 * by_chance))).any())
