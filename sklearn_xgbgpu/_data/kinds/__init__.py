"""The kinds of column. To add one, subclass `Column` in a file here and list it in `KINDS`."""

from typing import Any

from sklearn_xgbgpu_connectors.errors import ModelFileError

from ..profile import ColumnProfile
from .categories import Category, Identifier, RankedCategory
from .column import Column, Groups, Ignored, Number, Text, Vector
from .dates import Date

# A column is of the first kind that claims it. Those after `Ignored` are given by a fit's steps.
KINDS: tuple[type[Column], ...] = (
    *(Vector, Date, Text, Category, Number, Ignored),
    *(Groups, Identifier, RankedCategory),
)


def column_for(name: str, profile: ColumnProfile) -> Column:
    return next(filter(None, (kind.claim(name, profile) for kind in KINDS)))


def column_from_json(stored: dict[str, Any]) -> Column:
    for kind in KINDS:
        if kind.kind == stored["kind"]:
            return kind.from_json(stored)
    raise ModelFileError(f"Column {stored['name']!r} is of a newer kind. Upgrade sklearn_xgbgpu.")
