"""The driver's side of the linear start: which columns to offer it, and from how many rows."""

from dataclasses import replace

import numpy as np

from .._backends.base import Job, Session
from .._data.classes import ClassTotals, codes_of
from .._data.drawing import Draw, class_rates
from .._data.schema import Schema
from .._data.vocabulary import shifts
from .._linear import fitting, growing
from .._linear.fitting import Candidate, LinearStart
from .._linear.model import LinearModel
from .._linear.sample import Sample, sampled
from .._linear.terms import Category, Term, Text, Vector
from .._linear.tokens import MOST_BYTES
from .._model.model import Model
from .profiling import DataSummary
from .settings import Settings
from .starting import Start

# The most tokens in the sample, and the most tokens x classes. Each takes up to 32 bytes.
_BUDGET, _BYTES_OF_ONE = 2**27, 32
# What a row of the sample costs beside its tokens.
_TOKENS_A_ROW = 32
# With this share of the earlier fit's rows, class by class, a warm start is taken to include them.
_MOST_EARLIER_ROWS = 0.8


def linear_start(
    session: Session, settings: Settings, data: DataSummary, start: Start, earlier: Model | None
) -> LinearStart | None:
    """A fit that goes on reads the columns that it did, or keeps doing without."""
    arguments = settings.seed, session.workers[0].threads
    if start.linear is not None:
        return _continued(session, data, start, earlier, arguments)
    if start.state.history or not (candidates := _candidates(settings, data)):
        return None
    limit = settings.memory_limit if session.device == "cpu" else None
    budget = int(min(_BUDGET, (limit or np.inf) / _BYTES_OF_ONE))

    def fit() -> LinearStart | None:
        terms = [(each.term, each.position) for each in candidates]
        given = _sample(session, data, terms, budget), candidates, len(data.schema.classes), budget
        fitted: LinearStart | None = session.run([Job(0, fitting.fit, (), (*given, *arguments))])[0]
        return fitted

    return data.reuse.given("linear start", budget, settings.seed).remembered(fit)


def _continued(
    session: Session,
    data: DataSummary,
    start: Start,
    earlier: Model | None,
    arguments: tuple[int, int],
) -> LinearStart:
    """A warm start that resumes does this again, since no checkpoint has the folds' weights."""
    model = _under(start.schema, earlier) if earlier else start.linear
    assert model is not None
    budget, checksum = model.sample
    sample = _sample(session, data, list(zip(model.terms, model.positions, strict=True)), budget)
    job = Job(0, fitting.refit_folds, (), (sample, model, *arguments))
    if earlier and (sample.checksum != checksum or _size(earlier.schema) < _size(start.schema)):
        places = codes_of(earlier.schema.classes, start.schema.classes)
        before = np.array([row["training_rows"] for row in earlier.record.class_report])
        again = np.minimum(before[: len(places)], data.class_rows[places])
        has_earlier_rows = again.sum() >= _MOST_EARLIER_ROWS * before.sum()
        job = Job(0, growing.grow, (), (sample, model, places, has_earlier_rows, *arguments))
    elif sample.checksum != checksum:
        return LinearStart.on_new_rows(model)
    continued: LinearStart = session.run([job])[0]
    return continued


def _size(schema: Schema) -> int:
    return len(schema.classes) + sum(len(column.categories or ()) for column in schema.columns)


def _under(schema: Schema, earlier: Model) -> LinearModel:
    """With the terms and the number of classes of the grown schema, and the weights as they are."""
    assert earlier.linear is not None
    moved, terms = shifts(earlier.schema, schema), []
    for term, position in zip(earlier.linear.terms, earlier.linear.positions, strict=True):
        if isinstance(term, Category):
            term = replace(term, codes=[code + int(moved[position]) for code in term.codes])
        terms.append(replace(term, column=schema.columns[position]))
    return replace(earlier.linear, terms=tuple(terms), n_classes=len(schema.classes))


def _candidates(settings: Settings, data: DataSummary) -> list[Candidate]:
    """None if there are only small columns of categories, which the trees handle well."""
    columns, profiles = data.schema.columns, data.tables[0].profile.columns
    leading, categories = [], []
    for position, column in enumerate(columns if profiles else ()):
        if width := profiles[column.name].width:
            leading.append(Candidate(Vector(column, width), position, is_required=True))
        if column.name in data.text_columns:
            leading.append(Candidate(Text(column), position, settings.text_features is not None))
        if column.categories:
            categories.append(Candidate(Category(column), position, is_required=False))
    has_large = any(each.is_large for each in categories)
    return leading + categories if leading or (has_large and settings.text_features != ()) else []


def _sample(
    session: Session, data: DataSummary, terms: list[tuple[Term, int]], budget: int
) -> Sample:
    """Its size does not depend on `terms`, so a fit that goes on draws the same rows."""
    table, a_row = data.tables[0], float(_TOKENS_A_ROW)
    for column in table.profile.columns.values():
        # A letter gives about two tokens. A vector is held twice, as cells and as a bag.
        a_row += 2 * (min(column.n_text_bytes / table.n_rows, MOST_BYTES) + column.width)
    class_rows = ClassTotals.of(table.profile, data.schema.classes).rows
    draw = Draw(table.reader, class_rates(class_rows, int(budget / a_row)), of_held=False)
    parts = session.map(sampled, table.partitions, draw, terms, notes=table.marks)
    return Sample.joined([part for of_partition in parts for part in of_partition])
