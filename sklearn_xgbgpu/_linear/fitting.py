"""A worker's job: from a sample to the linear start, with the columns that help."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Workspace
from .._data import values
from .._data.inputs import Roles
from .._data.vocabulary import MANY_CATEGORIES
from .._planning import host
from .bags import Bags
from .folds import N_FOLDS, Folds, Trainer, epochs_for
from .model import LinearModel, Weights, add_margins, first_tokens
from .sample import Sample
from .terms import Category, Term

# The share of the log loss that a text must save on held-out rows. Without a text or a vector,
# categories must save far more, since the trees can use them too.
_LEAST_GAIN_OF_TEXT, _LEAST_GAIN_OF_CATEGORIES = 0.01, 0.5
_ROWS_TO_TRY_TEXT, _ROWS_TO_TRY_CATEGORIES = 2**15, 2**18
# With fewer rows, one fold's loss is mostly chance.
_FEWEST_ROWS_FOR_ONE_FOLD = 4000


@dataclass(frozen=True)
class Candidate:
    term: Term
    position: int
    is_required: bool

    @property
    def is_large(self) -> bool:
        return len(self.term.column.categories or ()) > MANY_CATEGORIES


@dataclass(frozen=True)
class LinearStart:
    """Gives a row of the sample the margins of the weights that never saw it.

    On rows that a model has seen it makes almost no error, and the trees would learn nothing.

    Attributes
    ----------
    ids, folds : the sample's rows, by their rising positions in the source
    peak_bytes : of the job that fitted it
    """

    model: LinearModel
    ids: np.ndarray
    folds: np.ndarray
    fold_weights: Sequence[Weights] = ()
    peak_bytes: int = 0

    @classmethod
    def on_new_rows(cls, model: LinearModel) -> "LinearStart":
        return cls(model, np.zeros(0, np.int64), np.zeros(0, np.int8))

    @property
    def most_rows(self) -> int:
        return self.model.most_rows

    @property
    def n_bytes(self) -> int:
        return sum(each.n_bytes for each in (self.model.weights, *self.fold_weights))

    def inputs(self, batch: pa.RecordBatch, roles: Roles, first: int) -> pa.RecordBatch:
        """The terms' columns and each row's fold, of a batch at this position in the source."""
        own = slice(*np.searchsorted(self.ids, [first, first + len(batch)]))
        choice = np.full(len(batch), len(self.fold_weights), np.int8)
        choice[self.ids[own] - first] = self.folds[own]
        arrays = [*map(values.decoded, self.model.arrays(batch, roles)), choice]
        return pa.record_batch(arrays, names=list(map(str, range(len(arrays)))))

    def margins(self, inputs: pa.RecordBatch, where: str) -> np.ndarray:
        """Rows x classes."""
        *arrays, folds = inputs.columns
        choice, margins = folds.to_numpy(), np.zeros((len(inputs), self.model.n_classes), "f")
        for bags, first_token in self.model.bags(arrays if len(inputs) else [], where):
            for index, weights in enumerate([*self.fold_weights, self.model.weights]):
                add_margins(bags, np.flatnonzero(choice == index), weights, first_token, margins)
        return margins


def fit(
    workspace: Workspace,
    _: Sequence[Partition],
    sample: Sample,
    candidates: Sequence[Candidate],
    n_classes: int,
    budget: int,
    seed: int,
    threads: int,
) -> LinearStart | None:
    """`budget` is the most tokens x classes. None if no column helps."""
    trainer = Trainer(n_classes, seed, threads, workspace.raise_if_cancelled)
    if not (chosen := _helpful(sample, candidates, trainer, budget)):
        return None
    sample, kept = sample.of_terms(chosen), [candidates[index] for index in chosen]
    terms, bags = _learn(sample, kept, trainer, budget)
    folds, peak_bytes = _fit_all(sample, terms, bags, trainer)
    positions = tuple(candidate.position for candidate in kept)
    weights = folds.mean(n_classes)
    model = LinearModel(
        terms, positions, folds.gains, weights, n_classes, (budget, sample.checksum)
    )
    return LinearStart(model, sample.ids, folds.of_rows, folds.weights, peak_bytes)


def refit_folds(
    workspace: Workspace,
    _: Sequence[Partition],
    sample: Sample,
    model: LinearModel,
    seed: int,
    threads: int,
) -> LinearStart:
    """For a fit that goes on from `model`, on its own sample. No file keeps the folds' weights."""
    columns = [term.bags(cells) for term, cells in zip(model.terms, sample.cells, strict=True)]
    trainer = Trainer(model.n_classes, seed, threads, workspace.raise_if_cancelled)
    bags = Bags.joined(columns, model.first_tokens)
    folds, peak_bytes = _fit_all(sample, model.terms, bags, trainer)
    return LinearStart(model, sample.ids, folds.of_rows, folds.weights, peak_bytes)


def _helpful(
    sample: Sample, candidates: Sequence[Candidate], trainer: Trainer, budget: int
) -> list[int]:
    """A copy of a column, or noise such as an ID, would take the others' share of the gradient."""

    def gain(indices: list[int], most_rows: int) -> float:
        few = sample.of_terms(indices).thinned(most_rows)
        terms, bags = _learn(few, [candidates[index] for index in indices], trainer, budget)
        n_fitted = N_FOLDS if len(few) < _FEWEST_ROWS_FOR_ONE_FOLD else 1
        epochs = max(2, epochs_for(len(few)) * n_fitted // 8)
        return sum(trainer.fit(few, bags, first_tokens(terms)[-1], epochs, n_fitted).gains)

    def helps(index: int) -> bool:
        return gain([index], _ROWS_TO_TRY_TEXT) >= _LEAST_GAIN_OF_TEXT

    distinct = [
        index
        for index, cells in enumerate(sample.cells)
        if candidates[index].is_required or not any(map(cells.equals, sample.cells[:index]))
    ]
    categories = [index for index in distinct if isinstance(candidates[index].term, Category)]
    leading = [
        index
        for index in distinct
        if index not in categories and (candidates[index].is_required or helps(index))
    ]
    if leading:
        return leading + categories
    has_large = any(candidates[index].is_large for index in categories)
    is_enough = has_large and gain(categories, _ROWS_TO_TRY_CATEGORIES) >= _LEAST_GAIN_OF_CATEGORIES
    return categories if is_enough else []


def _learn(
    sample: Sample, candidates: Sequence[Candidate], trainer: Trainer, budget: int
) -> tuple[tuple[Term, ...], Bags]:
    """Columns with few distinct cells go first, and leave what they do not need to the others."""
    sizes = [0 if pa.types.is_nested(each.type) else len(each.unique()) for each in sample.cells]
    room, learned = budget // trainer.n_classes, dict[int, tuple[Term, Bags]]()
    for index in np.argsort(sizes, kind="stable").tolist():
        most = max(room // (len(sizes) - len(learned)), 0)
        learned[index] = candidates[index].term.learned(sample.cells[index], most, trainer.threads)
        room -= len(learned[index][0].names)
    terms = tuple(learned[index][0] for index in range(len(sizes)))
    columns = [learned.pop(index)[1] for index in range(len(sizes))]
    return terms, Bags.joined(columns, first_tokens(terms))


def _fit_all(
    sample: Sample, terms: Sequence[Term], bags: Bags, trainer: Trainer
) -> tuple[Folds, int]:
    n_tokens = first_tokens(terms)[-1]
    host.return_freed_memory()  # what tokenising took would otherwise add to the peak
    folds = trainer.fit(sample, bags, n_tokens, epochs_for(len(sample)), N_FOLDS)
    dense = 4 * n_tokens * trainer.n_classes * min(trainer.threads, N_FOLDS)
    return folds, sample.n_bytes + bags.n_bytes + dense
