"""The driver's side of the linear start: which columns to offer it, and from how many rows."""

import numpy as np

from .._backends.base import Job, Session
from .._data.classes import ClassTotals
from .._linear import fitting
from .._linear.fitting import Candidate, LinearStart
from .._linear.sample import Sample, class_rates, draw
from .._linear.terms import Category, Term, Text, Vector
from .._linear.tokens import MOST_BYTES
from .profiling import DataSummary
from .settings import Settings
from .starting import Start

# The most tokens in the sample, and the most tokens x classes. Each takes up to 32 bytes.
_BUDGET, _BYTES_OF_ONE = 2**27, 32
# What a row of the sample costs beside its tokens.
_TOKENS_A_ROW = 32


def linear_start(
    session: Session, settings: Settings, data: DataSummary, start: Start
) -> LinearStart | None:
    """A fit that goes on keeps the linear model that it had, or keeps doing without."""
    arguments = settings.seed, session.workers[0].threads
    if start.linear is not None:
        model, (budget, checksum) = start.linear, start.linear.sample
        sample = _sample(
            session, data, list(zip(model.terms, model.positions, strict=True)), budget
        )
        if sample.checksum != checksum:
            return LinearStart.on_new_rows(model)
        job = Job(0, fitting.refit_folds, (), (sample, model, *arguments))
        refitted: LinearStart = session.run([job])[0]
        return refitted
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
    arguments = table.reader, terms, class_rates(class_rows, int(budget / a_row))
    parts = session.map(draw, table.partitions, *arguments, notes=table.marks)
    return Sample.joined([part for of_partition in parts for part in of_partition])
