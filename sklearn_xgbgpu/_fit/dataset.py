"""A fit's data with its schema and weights: all that the steps after it need of the rows."""

from dataclasses import replace

import numpy as np

from .._backends.base import Session
from .._data import classes, values
from .._data.block import Block, class_rates
from .._data.category_orders import with_ranks
from .._data.keys import BY_GROUP
from .._data.kinds.categories import Category, Identifier, RankedCategory
from .._data.kinds.column import Groups, Ignored, Number
from .._data.row_weights import weigh
from .._data.schema import Schema
from .._planning import parameters
from .._planning.relevance import Relevance
from . import data_checks
from .fit_inputs import Inputs
from .origin import Origin
from .settings import Settings
from .table import Split

# The sample that the defaults follow.
_MOST_ROWS, _MOST_VALUES = 2**15, 2**22
# Trees must have seen a strong column fail, or they have no answer when it is empty or new.
_HIDDEN_SHARE, _FEWEST_ROWS_TO_HIDE = 0.08, 2000


class Dataset:
    """The training and the validation rows, with their classes coded by the schema.

    Making it freezes the schema unless the origin has one, weighs the rows, and reads any `X_val`.

    Attributes
    ----------
    validation : its classes go on past the schema's, with the labels that only it has
    scored : the table of validation rows, unless they were held out at random
    class_rows : (classes,), of the training rows
    text_columns : those that the linear start may read as words
    """

    def __init__(
        self, session: Session, settings: Settings, inputs: Inputs, split: Split, origin: Origin
    ) -> None:
        self.split, self.profile, table = split, split.table.profile, split.table
        words = [c.name for c in table.columns.values() if isinstance(c, Ignored | Category)]
        self.text_columns = [name for name in words if self.profile.columns[name].is_text]
        if settings.text_features is not None:
            self.text_columns = list(table.spool.roles.text)
        data_checks.check_training_rows(table, self.text_columns)
        self.strategy = origin.strategy or parameters.choose_strategy(
            settings.strategy, len(split.class_rows), settings.given
        )
        self.schema = origin.schema or _new_schema(session, split, self.strategy == "per_class")
        if origin.schema:
            data_checks.warn_if_all_new(table, self.schema)
        held, labels = split.held_at_random, self.schema.classes
        self.training, self.scored = replace(split.training, classes=labels), split.held_by_key
        if inputs.validation:
            self.scored = inputs.read_validation(session, self.schema)
            data_checks.warn_if_all_new(self.scored, self.schema)
            data_checks.warn_if_untransformed(self.profile, self.scored.profile)
        if self.scored:
            held = self.scored.spool
            labels = data_checks.validation_labels(self.scored, labels, inputs.key)
        self.validation = replace(held, classes=labels) if held else None
        self.n_rows, self.n_val_rows = len(self.training), len(held or ())
        self.weighing = weigh(self.profile, self.schema.classes, settings.class_weight)
        codes = classes.codes_of(split.training.classes, self.schema.classes)
        self.class_rows = np.bincount(codes, split.class_rows, len(self.schema.classes)).astype(int)

    @property
    def is_weighted(self) -> bool:
        is_plain = all((each.weight == each.rows).all() for each in self.profile.blocks)
        has_weights = self.training.roles.weight is not None or not is_plain
        return has_weights or bool((self.weighing.class_weights != 1).any())

    @property
    def is_split_at_random(self) -> bool:
        is_by_group = self.split.held_by_key is not None and self.split.key.by == BY_GROUP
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


def _new_schema(session: Session, split: Split, has_category_splits: bool) -> Schema:
    source, training = split.table.source, split.training
    columns = dict(split.table.columns) or {  # a sparse matrix has no profile
        name: Number(name, values.NUMBER) for name in training.roles.names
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
