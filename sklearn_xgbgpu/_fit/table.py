"""The user's rows on the workers: read once, with copies merged, and split for validation."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.source import Source

from .._backends.base import Session
from .._data.block import HASH, Block
from .._data.classes import check_training_classes, class_totals, distinct_labels
from .._data.copies import merge_copies, row_hashes
from .._data.holdout import Holdout, split_by_key
from .._data.inputs import Input
from .._data.keys import BY_GROUP, Key, find_ids
from .._data.kinds import column_for
from .._data.kinds.categories import Category
from .._data.kinds.column import Column
from .._data.profile import Profile
from .._data.schema import Schema
from .._data.spool import Spool, read_once
from .._planning import parameters
from .settings import Settings


@dataclass(frozen=True)
class Table:
    """Rows and their profile. `categorical` are the columns that were named as categories."""

    source: Source
    spool: Spool
    profile: Profile
    categorical: Collection[str]

    @classmethod
    def read(
        cls,
        session: Session,
        staged: Input,
        categorical: Collection[str],
        also: Sequence[str] = (),
        outlasts_session: bool = False,
    ) -> "Table":
        """Spool and profile the input. `also` names columns to keep that have no role."""
        source, roles = staged.source, staged.roles
        exact = {*categorical, *also, str(roles.label)}
        columns = list(dict.fromkeys([*roles.columns, *also]))
        hashed = [name for name in columns if name != roles.weight]

        def inspect(block: Block) -> tuple[pa.RecordBatch, Profile]:
            profile, hashes = Profile.of(block, categorical), row_hashes(block, hashed, exact)
            return block.stored.append_column(HASH, pa.array(hashes)), profile

        spool, profile = read_once(
            session, staged, columns, inspect, Profile.merged, outlasts_session
        )
        if profile is None:
            raise DataError(f"{source.name} has no rows (0 samples).")
        classes = distinct_labels(profile.blocks, roles)
        return cls(source, replace(spool, classes=classes), profile, categorical)

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Each column with the kind that claims it. A sparse matrix has none."""
        return {name: column_for(name, own) for name, own in self.profile.columns.items()}

    def retyped(self, schema: Schema) -> list[Column]:
        """List the schema's columns that a fresh fit on these rows would give another type."""
        found = []
        for column, fresh in zip(schema.columns, self.columns.values(), strict=False):
            own = self.profile.columns[fresh.name]
            # Older formats took any text for categories.
            types = (fresh.family, isinstance(fresh, Category)), (own.family, bool(len(own.counts)))
            is_same = (column.family, isinstance(column, Category)) in types
            if column.family and own.family and not is_same:
                found.append(column)
        return found

    def of_rows(self, session: Session, spool: Spool) -> "Table":
        """Profile a selection of its rows."""
        profile = spool.reduce(
            session, partial(Profile.of, categorical=self.categorical), Profile.merged
        )
        for name, column in profile.columns.items():  # text is dates only if all rows' is
            column.date_families = self.profile.columns[name].date_families
        classes = distinct_labels(profile.blocks, spool.roles)
        return replace(self, spool=replace(spool, classes=classes), profile=profile)

    def without_copies(self, session: Session, key: Key | None) -> "Table":
        merged = merge_copies(session, self.spool, self.profile, key.name if key else None)
        return self if merged is self.spool else self.of_rows(session, merged)


class Split:
    """The rows to train on, and about `fraction` that are held out: by a named key, or by class.

    `groups_rows` and `was_held_out` come from the `Checkpoints`, whose split a fit must keep.

    Attributes
    ----------
    table : what the schema and the weights follow; rows that are held out at random are in it
    held_at_random, held_by_key : at most one of the two
    class_rows : (classes,), of `training`
    key : which rows go together
    ids : from `find_ids`
    fingerprint : equal for equal training rows, in any order
    """

    def __init__(
        self,
        session: Session,
        settings: Settings,
        table: Table,
        *,
        fraction: float,
        named_key: Key | None = None,
        groups_rows: bool = True,
        was_held_out: Callable[[int], bool] = lambda _: False,
    ) -> None:
        self.held_by_key: Table | None = None
        if named_key and fraction:
            training, held = split_by_key(session, table.spool, named_key, fraction)
            table, self.held_by_key = table.of_rows(session, training), table.of_rows(session, held)
        self.table, training, profile = table, table.spool, table.profile
        check_training_classes(training.classes, len(training), training.roles)
        self.key = named_key or Key.found_in(profile)
        may_remember = settings.text_features != ()  # or the user wants a plain booster
        columns = table.columns.values() if groups_rows else ()
        self.ids = find_ids(session, training, profile, columns, self.key, may_remember)
        if (id_name := next(iter(self.ids), None)) and self.key.name is None:
            self.key = Key(BY_GROUP, id_name, settings.seed)
        (class_rows, _), at_random = class_totals(profile.blocks, training.classes), None
        holdout = fraction and not named_key and _holdout(settings, class_rows, was_held_out)
        if holdout and id_name:
            training, at_random = holdout.split_by_id(session, training, id_name)
        elif holdout:
            training, at_random = holdout.split(session, training, profile)
        self.training, self.held_at_random = training, at_random or None
        *rows, fingerprint = training.reduce(session, _rows_and_fingerprint, add)
        self.class_rows, self.fingerprint = np.array(rows, np.int64), f"{fingerprint:016x}"


def _rows_and_fingerprint(block: Block) -> np.ndarray:
    rows = np.bincount(block.codes, minlength=len(block.classes)).astype(np.uint64)
    return np.append(rows, pd.util.hash_array(block.hashes + block.weights.view(np.uint32)).sum())


def _holdout(
    settings: Settings, class_rows: np.ndarray, was_held_out: Callable[[int], bool]
) -> Holdout | None:
    if not settings.holds_out(n_rows := int(class_rows.sum())):
        return None
    fraction, most = settings.validation_fraction, parameters.most_held_rows(len(class_rows))
    holdout = Holdout.of(class_rows, fraction, settings.seed, most)
    # A checkpoint goes on with its split. Older formats had no cap, or lowered all shares alike.
    older = (Holdout.of(class_rows, each, settings.seed) for each in (fraction, most / n_rows))
    for each in (holdout, *older):
        if each.held_rows.any() and was_held_out(int(each.held_rows.sum())):
            return each
    is_needed = settings.prior_correction == "auto" or settings.calibration
    if settings.stopping == "auto" and not is_needed:
        return holdout if holdout.is_representative else None
    if not holdout.held_rows.any():
        raise DataError(
            f"Every class is too small to hold out {fraction:.0%} of its rows. Pass `X_val` and "
            "`y_val`, raise `validation_fraction`, or do without early stopping, `calibration` "
            "and `prior_correction='auto'`."
        )
    return holdout
