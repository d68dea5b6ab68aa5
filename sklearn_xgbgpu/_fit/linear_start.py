"""The driver's side of the linear start: which columns to offer it, and from how many rows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._backends.base import Job, Session, Workspace
from .._data.block import Block, class_rates, uniform
from .._data.kinds import column as kinds
from .._data.kinds.categories import Identifier
from .._linear.folds import Trainer, judged, mean_weights
from .._linear.model import LinearModel
from .._linear.sample import N_FOLDS, Sample, fold_of_rows
from .._linear.start import LinearStart, PackedWeights
from .._linear.terms import CategoryTerm, NumberTerm, Term, TextTerm, VectorTerm
from .._linear.tokens import MOST_BYTES
from .._linear.training import Candidate, FittedFolds, fit_folds, helpful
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
    n_classes, seed = len(data.schema.classes), settings.seed
    free = (each.gpu.free_bytes if each.gpu and each.has_cupy else 0 for each in session.workers)
    gpu_room = min(settings.memory_limit or math.inf, *free)

    def job(worker: int, work: Callable[..., Any], *arguments: Any) -> Job:
        trainer = partial(Trainer, n_classes, seed, session.workers[worker].threads, gpu_room)
        return Job(worker, _with_trainer, arguments=(trainer, work, *arguments))

    if (model := origin.linear) and origin.has_seen_rows:  # no file keeps the folds' weights
        terms, most = list(model.terms), None
        sample = _sample(session, data, terms, model.positions, model.budget, seed)
    elif origin.schema or not (candidates := _candidates(settings, data)):
        return LinearStart(model, PackedWeights.of([model.weights], n_classes)) if model else None
    else:
        terms, most = [each.term for each in candidates], budget()
        sample = _sample(session, data, terms, [each.position for each in candidates], most, seed)
        if not (chosen := session.run([job(0, helpful, sample, candidates, most)])[0]):
            return None
        sample, terms = sample.of_terms(chosen), [terms[index] for index in chosen]

    # Each worker tokenises the sample for itself, since the tokens take 16 times the room.
    dealt = np.array_split(range(N_FOLDS), min(len(session.workers), N_FOLDS))
    jobs = [job(at, fit_folds, sample, terms, most, own.tolist()) for at, own in enumerate(dealt)]
    fitted: list[FittedFolds] = session.run(jobs)
    folds = [fold for each in fitted for fold in each.folds]
    verdict = judged(folds, sample, n_classes)
    scale = np.float32(verdict.scale)
    weights = [fold.weights._replace(values=scale * fold.weights.values) for fold in folds]
    model = model or LinearModel(
        terms=fitted[0].terms,
        positions=tuple(sample.positions),
        gains=verdict.gains,
        weights=mean_weights(weights, n_classes),
        n_classes=n_classes,
        budget=most or 0,
    )
    packed, order = PackedWeights.of([*weights, model.weights], n_classes), sample.ids.argsort()
    return LinearStart(model, packed, sample.ids[order], sample.folds[order], fitted[0].peak_bytes)


def _with_trainer(workspace: Workspace, _: Any, trainer: Any, work: Any, *arguments: Any) -> Any:
    return work(trainer(workspace.raise_if_cancelled), *arguments)


def _candidates(settings: Settings, data: Dataset) -> list[Candidate]:
    """List the terms to try: none if there are only small categories, which suit the trees."""
    found, is_named = [], settings.text_features is not None
    for position, column in enumerate(data.schema.columns):
        if isinstance(column, kinds.Vector):
            found.append(Candidate(VectorTerm(column, column.width), position, is_required=True))
        if column.name in data.text_columns:
            found.append(Candidate(TextTerm(column), position, is_required=is_named))
        category = data.schema.categories.get(position)
        if category and not isinstance(category, Identifier):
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
    session: Session,
    data: Dataset,
    terms: Sequence[Term],
    positions: Sequence[int],
    budget: int,
    seed: int,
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
    sample = Sample(ids, labels, weights, fold_of_rows(labels, keys), cells, list(positions))
    return sample.take(np.random.default_rng(seed).permutation(len(sample)))
