"""The driver's side of the linear start: which columns to offer it, and from how many rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends.base import Job, Session
from .._data.block import Block, class_rates, uniform
from .._data.kinds import column as kinds
from .._data.kinds.categories import Identifier
from .._linear import start
from .._linear.sample import Sample
from .._linear.start import Candidate, LinearStart
from .._linear.terms import CategoryTerm, NumberTerm, Term, TextTerm, VectorTerm
from .._linear.tokens import MOST_BYTES
from .dataset import Dataset
from .origin import Origin
from .settings import Settings

# What a row of the sample costs beside its tokens.
_TOKENS_A_ROW = 32
# Of more columns of numbers the trees make better use, and the linear model only gets slower.
_MOST_NUMBERS = 4


def linear_start(
    session: Session, settings: Settings, data: Dataset, origin: Origin, budget: Callable[[], int]
) -> LinearStart | None:
    """Fit the linear model, or the folds of the origin's. `budget` gives its most tokens."""
    how = settings.seed, session.workers[0].threads
    if (model := origin.linear) and origin.has_seen_rows:
        sample = _sample(session, data, model.terms, model.positions, model.budget)
        job = Job(0, start.refit_folds, arguments=(sample, model, *how))
    elif origin.schema or not (candidates := _candidates(settings, data)):
        return LinearStart(model) if model else None
    else:
        terms, positions = [c.term for c in candidates], [c.position for c in candidates]
        sample = _sample(session, data, terms, positions, most := budget())
        given = sample, candidates, len(data.schema.classes), most
        job = Job(0, start.fit, arguments=(*given, *how))
    fitted: LinearStart | None = session.run([job])[0]
    return fitted


def _candidates(settings: Settings, data: Dataset) -> list[Candidate]:
    """List the terms to try: none if there are only small categories, which suit the trees."""
    found, is_named = [], settings.text_features is not None
    for position, column in enumerate(data.schema.columns):
        if isinstance(column, kinds.Vector):
            found.append(Candidate(VectorTerm(column, column.width), position, is_required=True))
        if column.name in data.text_columns:
            found.append(Candidate(TextTerm(column), position, is_required=is_named))
        if (category := data.schema.categories.get(position)) and not isinstance(
            category, Identifier
        ):
            found.append(Candidate(CategoryTerm(category), position, is_required=False))
    has_more = any(not isinstance(each.term, CategoryTerm) for each in found)
    if not has_more and (settings.text_features == () or not any(each.is_large for each in found)):
        return []
    numbers = [
        Candidate(NumberTerm(column), position, is_required=False)
        for position, column in enumerate(data.schema.columns)
        if isinstance(column, kinds.Number)
    ]
    return found + numbers * (len(numbers) <= _MOST_NUMBERS)


def _sample(
    session: Session, data: Dataset, terms: Sequence[Term], positions: Sequence[int], budget: int
) -> Sample:
    """Draw rows for the terms. How many does not depend on them, so a resumed fit draws alike."""
    a_row, key = float(_TOKENS_A_ROW), data.split.key
    for column in data.profile.columns.values():
        # A letter gives about two tokens. A vector is held twice, as cells and as a bag.
        a_row += 2 * (min(column.n_text_bytes / data.profile.n_rows, MOST_BYTES) + column.width)

    def of_block(block: Block) -> list[Any]:
        counts = block.weights > 0
        arrays = [block.ids, block.codes, block.weights, key.of(block)]
        cells = [
            t.cells(block.feature(at), block.where) for t, at in zip(terms, positions, strict=True)
        ]
        return [array[counts] for array in arrays] + [each.filter(counts) for each in cells]

    rates = class_rates(data.class_rows, int(budget / a_row))
    ids, labels, weights, keys, *cells = data.training.gather(session, of_block, rates)
    if key.name and not key.is_named and not data.split.ids:
        # Nothing shows that rows of different days go together, so the days are dealt at random.
        keys = np.where(np.isnan(keys), np.nan, uniform(np.nan_to_num(keys).astype(np.int64)))
    return Sample(ids, labels, weights, keys, cells, list(positions))
