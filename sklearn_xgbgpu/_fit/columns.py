"""Which columns are categories and which are text, by the user's word or by their values."""

from collections.abc import Sequence

from sklearn_xgbgpu_connectors.errors import ArgumentError, warn

from .._data import values
from .._data.inputs import Input
from .._data.profile import ColumnProfile, Profile, too_many_categories
from .._data.vocabulary import MANY_CATEGORIES, column_names

# Of the rows. With more, the words of a name are worth knowing even if there are few names.
_MOST_NEW_NAMES = 0.02


def listed_columns(asked: Sequence[str | int] | None, what: str, training: Input) -> list[str]:
    """The names of the columns in the argument `what`."""
    source = training.source
    if not asked:
        return []
    if source.is_sparse:
        raise ArgumentError(f"A sparse matrix cannot have {what}. Pass a data frame.")
    names = column_names(source, training.roles.features)
    if set(names).isdisjoint(map(str, range(len(names)))):  # no name can be taken for a position
        asked = tuple(str(entry) if str(entry) in names else entry for entry in asked)
    for entry in asked:
        if isinstance(entry, str) and source.is_named:
            source.require([entry])
        if entry not in (names if isinstance(entry, str) else range(len(names))):
            raise ArgumentError(
                f"`{what}` has {entry!r}, which is none of the {len(names)} features."
            )
    return [entry if isinstance(entry, str) else names[entry] for entry in asked]


def text_columns(
    profile: Profile, listed: Sequence[str] | None, categorical: Sequence[str]
) -> tuple[str, ...]:
    """`listed` is None for "auto". The linear start may still find that one does not help."""
    found = []
    for name, column in profile.columns.items():
        if name in (listed or ()) and column.family not in (values.TEXT, None):
            raise ArgumentError(
                f"`text_features` has column {name!r}, which is {column.family}. Convert it to "
                "text, or name it in `categorical_features`."
            )
        if column.has_printed_vector:
            warn(
                f"Column {name!r} holds vectors that were turned into text, as a CSV file and "
                "Dask do to lists. Store them as lists, in Parquet or with "
                "pandas.ArrowDtype(pyarrow.list_(pyarrow.float32()))."
            )
        if name in categorical and column.family == values.VECTOR:
            raise ArgumentError(
                f"`categorical_features` has column {name!r}, which is a vector. Leave it out."
            )
        if name in (listed or ()) or (
            listed is None and name not in categorical and _is_text(column)
        ):
            found.append(name)
        elif column.is_uncounted:
            raise too_many_categories(name)
    return tuple(found)


def _is_text(column: ColumnProfile) -> bool:
    """Strings that seldom repeat, or names of several words that are many or often new."""
    if column.family != values.TEXT or column.categories is None:
        return column.is_uncounted
    counts = column.categories.counts()
    if column.has_words:
        return len(counts) > MANY_CATEGORIES or column.new_share > _MOST_NEW_NAMES
    # The second is for texts among many rows that say "n/a".
    return column.is_open or (counts == 1).sum() > max(MANY_CATEGORIES, len(counts) / 2)
