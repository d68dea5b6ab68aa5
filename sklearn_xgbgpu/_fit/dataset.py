"""A fit's data with its schema and weights: all that the steps after it need of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from .._backends.base import Session
from .._data import classes, values
from .._data.alignment import matched
from .._data.block import Block, class_rates
from .._data.digests import Digests, digests_of
from .._data.keys import BY_TIME
from .._data.kinds.categories import Category, Identifier, RankedCategory
from .._data.kinds.column import Groups, Ignored, Number
from .._data.profile import Profile
from .._data.row_weights import Weighing, warn_of_outliers, weigh
from .._data.schema import Schema
from .._data.spool import Spool
from .._data.vocabulary import column_names, with_ranks
from .._planning import parameters
from .._planning.relevance import Relevance
from . import data_checks
from .fit_inputs import Inputs, categories_of
from .origin import Origin
from .settings import Settings
from .table import Split, Table

# The sample that the defaults follow.
_MOST_ROWS, _MOST_VALUES = 2**15, 2**22
# Trees must have seen a strong column fail, or they have no answer when it is empty or new.
_HIDDEN_SHARE, _FEWEST_ROWS_TO_HIDE = 0.08, 2000


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The training and the validation rows, with their classes coded by the schema.

    Attributes
    ----------
    validation : its classes go on past the schema's, with the labels that only it has
    scored : the table of validation rows, unless they were held out at random
    text_columns : those that the linear start may read as words
    """

    split: Split
    strategy: str
    schema: Schema
    weighing: Weighing
    training: Spool
    validation: Spool | None
    scored: Table | None
    text_columns: list[str]

    @property
    def profile(self) -> Profile:
        return self.split.table.profile

    @property
    def n_rows(self) -> int:
        return len(self.training)

    @property
    def n_val_rows(self) -> int:
        return len(self.validation or ())

    @property
    def class_rows(self) -> np.ndarray:
        """(classes,), of the training rows."""
        rows = np.zeros(len(self.schema.classes), np.int64)
        rows[classes.codes_of(self.split.training.classes, self.schema.classes)] = (
            self.split.class_rows
        )
        return rows

    @property
    def is_weighted(self) -> bool:
        is_plain = all((each.weight == each.rows).all() for each in self.profile.blocks)
        has_weights = self.training.roles.weight is not None or not is_plain
        return has_weights or bool((self.weighing.class_weights != 1).any())

    @property
    def is_split_at_random(self) -> bool:
        is_by_group = self.split.held_by_key is not None and self.split.key.by != BY_TIME
        return is_by_group or self.split.held_at_random is not None

    @property
    def density(self) -> float:
        return self.profile.n_stored_values / (self.profile.n_rows * len(self.schema.columns))

    @property
    def hidden_shares(self) -> dict[int, float]:
        """By position, the share of the rows in which the trees must do without a column."""
        strong = [
            position
            for position, column in enumerate(self.schema.columns)
            if isinstance(column, RankedCategory) or column.name in self.text_columns
        ]
        can_spare = self.n_rows >= _FEWEST_ROWS_TO_HIDE and len(self.training.roles.features) > 1
        return dict.fromkeys(strong, _HIDDEN_SHARE) if can_spare else {}

    def digests(self, session: Session) -> list[Digests]:
        tables = filter(None, [self.split.table, self.scored])
        return [digests_of(session, table.spool, table.profile) for table in tables]


def make_dataset(
    session: Session, settings: Settings, inputs: Inputs, split: Split, origin: Origin
) -> Dataset:
    """Freeze the schema unless the origin has one, weigh the rows, and read any `X_val`."""
    table, n_classes = split.table, len(split.class_rows)
    words = [c.name for c in table.columns.values() if isinstance(c, Ignored | Category)]
    texts = [name for name in words if table.profile.columns[name].is_text]
    if settings.text_features is not None:
        texts = list(table.spool.roles.text)
    data_checks.check_training_rows(table, texts)
    strategy = origin.strategy or parameters.choose_strategy(
        settings.strategy, n_classes, settings.given
    )
    if schema := origin.schema:
        data_checks.warn_if_all_new(table, schema)
    else:
        schema = _new_schema(session, split, strategy == "per_class")
    validation, scored = split.held_at_random, split.held_by_key
    if inputs.validation:
        scored = _read_validation(session, inputs, schema)
        data_checks.warn_if_all_new(scored, schema)
        data_checks.warn_if_untransformed(table.profile, scored.profile)
    if scored:
        labels = data_checks.validation_labels(scored, schema.classes, inputs.key)
        warn_of_outliers(scored.profile, labels, data_checks.validation_weights(inputs.key))
        validation = replace(scored.spool, classes=labels)
    elif validation:
        validation = replace(validation, classes=schema.classes)
    return Dataset(
        split=split,
        strategy=strategy,
        schema=schema,
        weighing=weigh(table.profile, schema.classes, settings.class_weight),
        training=replace(split.training, classes=schema.classes),
        validation=validation,
        scored=scored,
        text_columns=texts,
    )


def _new_schema(session: Session, split: Split, has_category_splits: bool) -> Schema:
    source, training = split.table.source, split.training
    columns = dict(split.table.columns) or {  # a sparse matrix has no profile
        name: Number(name, values.NUMBER) for name in column_names(source, ())
    }
    for name, is_remembered in split.ids.items():
        column, columns[name] = columns[name], Ignored(name)
        has_words = split.table.profile.columns[name].has_words  # then its tokens do that
        if is_remembered and isinstance(column, Category) and not has_words:
            columns[name] = Identifier(name, column.family, column.categories, is_open=True)
    if (groups := training.roles.groups) in columns:
        columns[str(groups)] = Groups(str(groups))
    return Schema(
        columns=with_ranks(session, training, list(columns.values()), has_category_splits),
        classes=training.classes,
        is_named=source.is_named,
        is_sparse=source.is_sparse,
        has_category_splits=has_category_splits,
        is_numbered=source.is_numbered,
        formats=source.formats,
    )


def _read_validation(session: Session, inputs: Inputs, schema: Schema) -> Table:
    assert inputs.validation is not None
    rows, trained = matched(inputs.validation, schema), inputs.training.roles
    pairs = zip(trained.features, rows.roles.features, strict=False)
    text = tuple(name for own, name in pairs if own in trained.text)
    rows = replace(rows, roles=replace(rows.roles, text=text))
    return Table.read(session, rows.staged(session), categories_of(schema, rows))


def screen(session: Session, data: Dataset) -> Relevance:
    """Look at a sample of the training rows, for the defaults to follow."""
    schema, has_few = data.schema, len(data.class_rows) < parameters.FEWEST_CLASSES_TO_SHARE
    if schema.is_sparse or (data.strategy != "shared" and has_few):
        return Relevance.assumed(sum(max(1, getattr(c, "width", 0)) for c in schema.columns))

    def encode(block: Block) -> tuple[np.ndarray, np.ndarray]:
        features, counts = schema.encode(block.batch(), block.roles, block.where), block.weights > 0
        return features[counts], block.codes[counts]

    rates = class_rates(data.class_rows, min(_MOST_ROWS, _MOST_VALUES // schema.n_features))
    sample = data.training.gather(session, encode, rates)
    if not sample or not len(sample[1]):
        return Relevance.assumed(schema.n_features)
    features, labels = sample
    return Relevance.of(features, labels, session.workers[0].threads)
