"""A worker's job: from a sample to the linear start, with the columns that help."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Workspace
from .._data.block import Block
from .._data.kinds import categories
from .._data.profile import MANY_CATEGORIES
from .._planning import host
from .bags import Bags
from .folds import N_FOLDS, Folds, Trainer, epochs_for
from .model import LinearModel, Weights, add_margins, first_tokens
from .sample import Sample
from .terms import CategoryTerm, NumberTerm, Term, TextTerm

# The share of the log loss that a text must save on held-out rows. Without a text or a vector,
# categories must save far more, since the trees can use them too.
_LEAST_GAIN_OF_TEXT, _LEAST_GAIN_OF_CATEGORIES = 0.01, 0.5
_ROWS_TO_TRY_TEXT, _ROWS_TO_TRY_CATEGORIES = 2**15, 2**18
# With fewer rows, one fold's loss is mostly chance.
_FEWEST_ROWS_FOR_ONE_FOLD = 4000
# Of a column's repeated texts, whose tokens take 16 times the room.
_MOST_BYTES_TO_KEEP = 2**22


@dataclass(frozen=True)
class Candidate:
    term: Term
    position: int
    is_required: bool

    @property
    def is_large(self) -> bool:
        return (
            isinstance(self.term, CategoryTerm)
            and len(self.term.column.categories) > MANY_CATEGORIES
        )


class TokenisedRows(NamedTuple):
    """What the margins of some rows are made from.

    Attributes
    ----------
    folds : (rows,), whose weights to use; the number of folds stands for the model's own
    codes : by term, the rows' bags among `LinearStart.shared_bags`
    bags : by term, those of the cells that have none there
    """

    folds: np.ndarray
    codes: dict[int, np.ndarray]
    bags: dict[int, Bags]


@dataclass(frozen=True)
class LinearStart:
    """Gives a row of the sample the margins of the weights that never saw it.

    On rows that a model has seen it makes almost no error, and the trees would learn nothing.

    Attributes
    ----------
    ids, folds : the sample's rows, by their rising positions among the training rows
    peak_bytes : of the job that fitted it
    """

    model: LinearModel
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    fold_weights: Sequence[Weights] = ()
    peak_bytes: int = 0

    @property
    def n_bytes(self) -> int:
        return sum(each.n_bytes for each in (self.model.weights, *self.fold_weights))

    @cached_property
    def shared_bags(self) -> dict[int, Bags]:
        """By term, an empty bag and one for each category, so a repeated text is tokenised once."""
        found = {}
        for index, term in enumerate(self.model.terms):
            if not isinstance(column := term.column, categories.Category):
                continue
            if isinstance(term, CategoryTerm):
                found[index] = term.bags(pa.array(np.arange(-1, len(column.categories))))
            elif isinstance(term, TextTerm) and column.categories.nbytes <= _MOST_BYTES_TO_KEEP:
                texts = pa.concat_arrays([pa.nulls(1, pa.large_string()), column.categories])
                found[index] = term.bags(term.cells(texts, "X"))
        return found

    def inputs(self, block: Block, is_training: bool) -> TokenisedRows:
        """Tokenise and look up the cells of a block."""
        folds = np.full(len(block), len(self.fold_weights), np.int8)
        if is_training:
            own = slice(*np.searchsorted(self.ids, [block.ids[0], block.ids[-1] + 1]))
            folds[self.ids[own] - block.ids[0]] = self.folds[own]
        inputs = TokenisedRows(folds, {}, {})
        for index, (term, at) in enumerate(
            zip(self.model.terms, self.model.positions, strict=True)
        ):
            cells = block.feature(at)
            if shared := self.shared_bags.get(index):
                codes = np.fmax(term.column.encode(cells, block.where), -1).astype(np.int32)
                inputs.codes[index] = shared.of_rows[codes + 1]
                if isinstance(term, CategoryTerm):
                    continue
                cells = cells.take(pa.array(np.arange(len(cells)), mask=codes >= 0))
            inputs.bags[index] = term.bags(term.cells(cells, block.where))
        return inputs

    def margins(self, inputs: TokenisedRows, rows: np.ndarray) -> np.ndarray:
        """Compute rows x classes, for the rows at these positions."""
        margins, folds = np.zeros((len(rows), self.model.n_classes), "f"), inputs.folds[rows]
        shared = [
            (at, self.shared_bags[at]._replace(of_rows=own)) for at, own in inputs.codes.items()
        ]
        for fold, weights in enumerate([*self.fold_weights, self.model.weights]):
            own = np.flatnonzero(folds == fold)
            for index, bags in [*shared, *inputs.bags.items()]:
                bags = bags._replace(of_rows=bags.of_rows[rows])
                add_margins(bags, own, weights, self.model.first_tokens[index], margins)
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
    """Fit the columns that help, or give None. `budget` is the most tokens x classes."""
    trainer = Trainer(n_classes, seed, threads, workspace.raise_if_cancelled)
    if not (chosen := _helpful(sample, candidates, trainer, budget)):
        return None
    sample, kept = sample.of_terms(chosen), [candidates[index] for index in chosen]
    terms, bags = _learn(sample, kept, trainer, budget)
    folds, peak_bytes = _fit_all(sample, terms, bags, trainer)
    weights = folds.mean(n_classes)
    model = LinearModel(terms, tuple(sample.positions), folds.gains, weights, n_classes, budget)
    return LinearStart(model, sample.ids, folds.of_rows, folds.weights, peak_bytes)


def refit_folds(
    workspace: Workspace,
    _: Sequence[Partition],
    sample: Sample,
    model: LinearModel,
    seed: int,
    threads: int,
) -> LinearStart:
    """Fit the folds of a model that goes on with its rows. No file keeps their weights."""
    columns = [term.bags(cells) for term, cells in zip(model.terms, sample.cells, strict=True)]
    trainer = Trainer(model.n_classes, seed, threads, workspace.raise_if_cancelled)
    bags = Bags.joined(columns, model.first_tokens)
    folds, peak_bytes = _fit_all(sample, model.terms, bags, trainer)
    return LinearStart(model, sample.ids, folds.of_rows, folds.weights, peak_bytes)


def _helpful(
    sample: Sample, candidates: Sequence[Candidate], trainer: Trainer, budget: int
) -> list[int]:
    """Choose among the candidates. A copy of a column, or noise, would only take their gradient."""

    def tried(indices: list[int], most_rows: int) -> Folds:
        few = sample.of_terms(indices).thinned(most_rows)
        terms, bags = _learn(few, [candidates[index] for index in indices], trainer, budget)
        n_fitted = N_FOLDS if len(few) < _FEWEST_ROWS_FOR_ONE_FOLD else 1
        epochs = max(2, epochs_for(len(few)) * n_fitted // 8)
        return trainer.fit(few, bags, first_tokens(terms)[-1], epochs, n_fitted)

    def helps(index: int) -> bool:
        folds = tried([index], _ROWS_TO_TRY_TEXT)
        return sum(folds.gains) >= _LEAST_GAIN_OF_TEXT or folds.marks_a_class

    distinct = [
        index
        for index, cells in enumerate(sample.cells)
        if candidates[index].is_required or not any(map(cells.equals, sample.cells[:index]))
    ]
    plain = [index for index in distinct if isinstance(candidates[index].term, CategoryTerm)]
    numbers = [index for index in distinct if isinstance(candidates[index].term, NumberTerm)]
    leading = [
        index
        for index in distinct
        if index not in plain + numbers and (candidates[index].is_required or helps(index))
    ]
    if leading:
        return sorted(leading + plain + numbers)
    if not any(candidates[index].is_large for index in plain):
        return []
    gain = sum(tried(plain, _ROWS_TO_TRY_CATEGORIES).gains)
    return plain + numbers if gain >= _LEAST_GAIN_OF_CATEGORIES else []


def _learn(
    sample: Sample, candidates: Sequence[Candidate], trainer: Trainer, budget: int
) -> tuple[tuple[Term, ...], Bags]:
    """Learn the terms' tokens. Those of few cells go first, and leave room to the others."""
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
