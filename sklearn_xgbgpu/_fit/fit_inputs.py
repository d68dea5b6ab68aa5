"""The X and y of a fit, opened, with the columns that its arguments name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .._backends.base import Session
from .._data.alignment import matched
from .._data.inputs import Input, open_input
from .._data.keys import BY_GROUP, Key
from .._data.profile import check_width
from .._data.schema import Schema
from .._data.vocabulary import column_names
from .settings import Settings
from .table import Table


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Nothing of these has been read yet.

    Attributes
    ----------
    categorical : the columns that are named as categories
    key : the column that is named to hold rows out by
    """

    training: Input
    validation: Input | None
    categorical: list[str]
    key: Key | None

    @classmethod
    def open(
        cls,
        settings: Settings,
        training: tuple[Any, Any, Any],
        validation: tuple[Any, Any, Any] = (None, None, None),
    ) -> "Inputs":
        """Open X, y and the weights, as for a fresh fit."""
        by, by_column = settings.split_by or (None, None)
        codes = [*settings.categorical_features, *(settings.text_features or ())]
        codes += [by_column] if by == BY_GROUP and by_column is not None else []
        rows = open_input(*training, codes=codes)
        check_width(rows)
        categorical = _listed(settings.categorical_features, "categorical_features", rows)
        text = tuple(_listed(settings.text_features or (), "text_features", rows))
        key = Key(by, _key_column(by, by_column, rows), settings.seed) if by else None
        rows = replace(rows, roles=replace(rows.roles, text=text))
        if by == BY_GROUP and key:
            rows = replace(rows, roles=replace(rows.roles, groups=key.name))
        if validation[0] is None:
            return cls(training=rows, validation=None, categorical=categorical, key=key)
        if by or settings.refit:
            raise ArgumentError(
                f"`{by or 'refit'}` needs the fit to hold rows out itself, so it excludes `X_val` "
                "and `y_val`. Pass all rows together, or do without one of the two."
            )
        wanted = rows.roles.features if rows.source.is_named else None
        held = open_input(*validation, suffix="_val", wanted=wanted)
        return cls(training=rows, validation=held, categorical=categorical, key=key)

    def matched_with(self, schema: Schema) -> "Inputs":
        """Read the training rows as the fit of this schema read its own."""
        return replace(self, training=matched(self.training, schema))

    def staged(self, session: Session) -> Input:
        """Bring the training rows within the workers' reach, with the column of the key."""
        rows = self.training
        wide = rows.with_features(list(dict.fromkeys([*rows.roles.features, *self._key_columns])))
        return replace(wide.staged(session), roles=rows.roles)

    def read(self, session: Session, staged: Input, outlasts_session: bool = False) -> Table:
        return Table.read(session, staged, self.categorical, self._key_columns, outlasts_session)

    @property
    def _key_columns(self) -> list[str]:
        is_column = self.key and self.training.roles.matrix_width is None
        return [str(self.key.name)] if self.key and is_column else []


def categories_of(schema: Schema, rows: Input) -> list[str]:
    """Name the schema's columns of categories, in rows that are `matched` with it."""
    names = column_names(rows.source, rows.roles.features)
    return [names[position] for position in schema.categories]


def _listed(asked: Sequence[str | int], argument: str, rows: Input) -> list[str]:
    """Find the columns that an argument gives by name or by position."""
    source = rows.source
    if asked and source.is_sparse:
        raise ArgumentError(f"A sparse matrix cannot have {argument}. Pass a data frame.")
    names = column_names(source, rows.roles.features) if asked else []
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
    if by == BY_GROUP and len(column_names(rows.source, rows.roles.features)) == 1:
        raise ArgumentError(
            f"`{by}` has column {name!r}, which leaves no feature. Add a copy of it as one."
        )
    return name
