"""The workers' jobs: choosing the columns that help, and fitting some of the folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._data.profile import MANY_CATEGORIES
from .._kernels.linear_simd import LINE
from .._planning import host
from .bags import Bags
from .folds import Fold, Trainer, Verdict, epochs_for, judged
from .model import first_tokens
from .sample import N_FOLDS, Sample
from .terms import CategoryTerm, NumberTerm, Term

# The share of the log loss that a text must save on held-out rows. Without a text or a vector,
# categories must save far more, since the trees can use them too.
_LEAST_GAIN_OF_TEXT, _LEAST_GAIN_OF_CATEGORIES = 0.01, 0.5
_ROWS_TO_TRY_TEXT, _ROWS_TO_TRY_CATEGORIES = 2**15, 2**18
# Most texts save so much that a few rows show it.
_ROWS_FOR_A_GLANCE, _CLEAR_GAIN = 2**12, 0.05
# With fewer rows, one fold's loss is mostly chance.
_FEWEST_ROWS_FOR_ONE_FOLD = 3500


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


class FittedFolds(NamedTuple):
    terms: tuple[Term, ...]
    folds: list[Fold]
    peak_bytes: int


def helpful(
    trainer: Trainer, sample: Sample, candidates: Sequence[Candidate], budget: int
) -> list[int]:
    """Choose among the candidates. A copy of a column, or noise, would only take their gradient."""
    trainer = replace(trainer, cells_to_judge=N_FOLDS * trainer.cells_to_judge)  # in one fold

    def tried(indices: list[int], most_rows: int) -> Verdict:
        few = sample.of_terms(indices).thinned(most_rows)
        terms, bags = _learned([candidates[i].term for i in indices], few, trainer, budget)
        folds = range(N_FOLDS if len(few) < _FEWEST_ROWS_FOR_ONE_FOLD else 1)
        epochs = max(2, epochs_for(len(few), trainer.n_classes) * len(folds) / 8)
        fitted = trainer.fit(few, bags, first_tokens(terms)[-1], epochs, folds)
        return judged(fitted, few, trainer.n_classes)

    def helps(index: int) -> bool:
        is_many = len(sample) > 2 * _ROWS_FOR_A_GLANCE
        if is_many and sum(tried([index], _ROWS_FOR_A_GLANCE).gains) >= _CLEAR_GAIN:
            return True
        verdict = tried([index], _ROWS_TO_TRY_TEXT)
        return sum(verdict.gains) >= _LEAST_GAIN_OF_TEXT or verdict.marks_a_class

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


def fit_folds(
    trainer: Trainer,
    sample: Sample,
    terms: Sequence[Term],
    budget: int | None,
    folds: Sequence[int],
) -> FittedFolds:
    """Fit these folds. With a `budget` of tokens x classes, the terms first learn their tokens."""
    if budget is None:
        columns = [term.bags(cells) for term, cells in zip(terms, sample.cells, strict=True)]
        bags = Bags.joined(columns, first_tokens(terms))
    else:
        terms, bags = _learned(terms, sample, trainer, budget)
    n_tokens = first_tokens(terms)[-1]
    if len(sample) >= host.ROWS_WORTH_A_TRIM:
        host.return_freed_memory()  # what tokenising took would otherwise add to the peak
    fitted = trainer.fit(sample, bags, n_tokens, epochs_for(len(sample), trainer.n_classes), folds)
    dense = 2 * n_tokens * (trainer.n_classes + LINE) * min(trainer.threads, len(folds))
    return FittedFolds(tuple(terms), fitted, sample.n_bytes + bags.n_bytes + dense)


def _learned(
    terms: Sequence[Term], sample: Sample, trainer: Trainer, budget: int
) -> tuple[tuple[Term, ...], Bags]:
    """Learn the terms' tokens. Those of few cells go first, and leave room to the others."""
    sizes = [0 if pa.types.is_nested(each.type) else len(each.unique()) for each in sample.cells]
    # However few the classes, a token's weights take a whole line while they are fitted.
    room, learned = budget // max(trainer.n_classes, LINE // 2), dict[int, tuple[Term, Bags]]()
    for index in np.argsort(sizes, kind="stable").tolist():
        most = max(room // (len(sizes) - len(learned)), 0)
        learned[index] = terms[index].learned(sample.cells[index], most, trainer.threads)
        room -= len(learned[index][0].names)
    terms = tuple(learned[index][0] for index in range(len(sizes)))
    columns = [learned.pop(index)[1] for index in range(len(sizes))]
    return terms, Bags.joined(columns, first_tokens(terms))
