"""The X and y of a fit, opened, with the columns that its arguments name."""

import copy
from collections.abc import Sequence
from typing import Any

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .._backends.base import Session
from .._data.alignment import matched
from .._data.inputs import Input, open_input
from .._data.keys import BY_GROUP, Key
from .._data.profile import check_width
from .._data.schema import Schema
from .settings import Settings
from .table import Table

# The user's X, y and weights.
Given = tuple[Any, Any, Any]


class Inputs:
    """The training and any validation rows, opened. Nothing is read yet.

    Attributes
    ----------
    categorical : the columns that are named as categories
    key : the column that is named to hold rows out by
    """

    def __init__(
        self, settings: Settings, training: Given, validation: Given | None = None
    ) -> None:
        by, by_column = settings.split_by or (None, None)
        codes = [*settings.categorical_features, *(settings.text_features or ())]
        codes += [by_column] if by == BY_GROUP and by_column is not None else []
        rows = open_input(*training, codes=codes)
        check_width(rows)
        self.categorical = _listed(settings.categorical_features, "categorical_features", rows)
        text = tuple(_listed(settings.text_features or (), "text_features", rows))
        name = _key_column(by, by_column, rows) if by else None
        self.key = Key(by, name, settings.seed) if by else None
        self._key_columns = [] if name is None or rows.roles.matrix_width else [name]
        self.training = rows.with_roles(text=text, groups=name if by == BY_GROUP else None)
        if validation and (by or settings.arguments["refit"]):
            raise ArgumentError(
                f"`{by or 'refit'}` needs the fit to hold rows out itself, so it excludes `X_val` "
                "and `y_val`. Pass all rows together, or do without one of the two."
            )
        wanted = rows.roles.features if rows.source.is_named else None
        self.validation = (
            open_input(*validation, suffix="_val", wanted=wanted) if validation else None
        )

    def matched_with(self, schema: Schema) -> "Inputs":
        """Read the training rows as the fit of this schema read its own."""
        other = copy.copy(self)
        other.training = matched(self.training, schema)
        return other

    def staged(self, session: Session) -> Input:
        """Bring the training rows within the workers' reach, with the column of the key."""
        return self.training.staged(session, self._key_columns)

    def read(
        self, session: Session, staged: Input, merges_copies: bool = True, is_local: bool = False
    ) -> Table:
        """Read the training rows. Those of a local session outlast it, for a sweep to share."""
        table = Table.read(session, staged, self.categorical, self._key_columns, is_local)
        return table.without_copies(session, self.key) if merges_copies else table

    def read_validation(self, session: Session, schema: Schema) -> Table:
        """Read the validation rows as the training rows were read."""
        assert self.validation is not None
        rows, trained = matched(self.validation, schema), self.training.roles
        pairs = zip(trained.features, rows.roles.features, strict=False)
        rows = rows.with_roles(text=tuple(name for own, name in pairs if own in trained.text))
        names = rows.roles.names
        return Table.read(session, rows.staged(session), [names[at] for at in schema.categories])


def _listed(asked: Sequence[str | int], argument: str, rows: Input) -> list[str]:
    """Find the columns that an argument gives by name or by position."""
    source = rows.source
    if asked and source.is_sparse:
        raise ArgumentError(f"A sparse matrix cannot have {argument}. Pass a data frame.")
    names = rows.roles.names if asked else []
    if set(names).isdisjoint(map(str, range(len(names)))):  # no name can be taken for a position
        asked = [str(entry) if str(entry) in names else entry for entry in asked]
    for entry in asked:
        if isinstance(entry, str) and source.is_named:
            source.require([entry])
        if entry not in (names if isinstance(entry, str) else range(len(names))):
            raise ArgumentError(
                f"`{argument}` has {entry!r}, which is none of the {len(names)} features."
            )
    return [entry if isinstance(entry, str) else names[entry] for entry in asked]


def _key_column(by: str, asked: Any, rows: Input) -> str:
    if asked in (rows.roles.label, rows.roles.weight):
        raise ArgumentError(
            f"`{by}` has column {asked!r}, which is the label or the weights. Name another."
        )
    [name] = _listed([asked], by, rows)
    if by == BY_GROUP and len(rows.roles.names) == 1:
        raise ArgumentError(
            f"`{by}` has column {name!r}, which leaves no feature. Add a copy of it as one."
        )
    return name
