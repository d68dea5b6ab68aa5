"""The latest state of a fit: in memory for restarts, and in `checkpoint_dir` for resuming."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_xgbgpu_connectors.errors import ModelFileError, warn
from sklearn_xgbgpu_connectors.urls import shown

from .._backends.base import Session
from .._boosting.loop import TrainingState
from .._data import values
from .._data.classes import class_totals, class_weights
from .._data.digests import digests_of
from .._data.schema import Schema
from .._linear.model import LinearModel
from .._model import credentials, storage
from .._model.file_format import ModelFile
from .._model.record import records_from_json, records_to_json
from .._model.saved_arguments import plain
from .._stopping.policies import Tracked
from .._trees.document import Header
from .dataset import Dataset
from .fit_inputs import Inputs
from .origin import Origin, Start
from .settings import Settings
from .table import Table


class Checkpoints:
    """Opens the folder's checkpoint, if there is one, and replaces it as the fit goes on.

    Attributes
    ----------
    origin : what the latest checkpoint holds
    start : what this fit's rounds began with, once they have
    earlier_seconds : what the fit that wrote the folder's checkpoint had taken
    groups_rows : whether its split keeps copies and an ID's rows together; older formats' do not
    """

    def __init__(self, settings: Settings, name: str = "checkpoint") -> None:
        folder = settings.checkpoint_dir
        self._options = settings.arguments["checkpoint_storage_options"]
        credentials.check_usable(folder, self._options)
        self.origin: Origin | None = None
        self.earlier_seconds, self.groups_rows, self._has_written = 0.0, True, False
        self._identity: dict[str, str] = {}
        self._unchecked: Sequence[str] = ()
        self.start: Start | None = None
        self._url = None if folder is None else _file_in(folder, name)
        if folder is not None and self._url is not None:
            storage.make_folder(folder, self._options)
            with suppress(FileNotFoundError):
                self._load(storage.read(self._url, self._options), shown(self._url))

    def _load(self, data: bytes, name: str) -> None:
        trees, _, stored = ModelFile.read(data, "checkpoint", name)
        counts = {int(index): np.array(sums) for index, sums in stored["counts"].items()}
        history, schema = records_from_json(stored["history"]), Schema.from_json(stored["schema"])
        self.origin = Origin(
            strategy=stored["strategy"],
            schema=schema,
            linear=LinearModel.from_json(stored["linear"], schema),
            params=stored["params"],
            intercept=trees.intercept,
            state=TrainingState(trees, history, counts, stored["first_round"]),
            has_seen_rows=stored["has_seen_rows"],
        )
        self.earlier_seconds, self.groups_rows = history[-1]["seconds"], stored["groups_rows"]
        self._identity, self._unchecked = stored["identity"], stored["unchecked"]

    def reading(self, inputs: Inputs) -> Inputs:
        """Read as an older format's fit did, which typed some cells otherwise."""
        if self.groups_rows or not (self.origin and (schema := self.origin.schema)):
            return inputs
        roles = inputs.training.roles
        names = [name for name in roles.features if name != roles.groups or name in schema.names]
        return inputs.matched_with(schema) if names == schema.names else inputs

    def held_out(self, n_rows: int) -> bool:
        """Say whether the checkpoint's fit had this many validation rows."""
        return self.origin is not None and self._identity["validation rows"] == _digest(n_rows)

    def check_columns(self, table: Table) -> None:
        """Refuse rows whose columns or classes the checkpoint's schema does not describe."""
        if self.origin is None or (schema := self.origin.schema) is None:
            return
        differences = ["sparseness"] * (table.source.is_sparse != schema.is_sparse)
        if list(table.spool.roles.names) != schema.names:
            self._refuse(["columns"])
        differences += [f"the type of column {each.name!r}" for each in table.retyped(schema)]
        labels, classes = (
            set(map(str, values.decoded(each).to_pylist()))
            for each in (table.spool.classes, schema.classes)
        )
        self._refuse(differences + ["the classes"] * (not labels <= classes))

    def check_identity(self, identity: Mapping[str, Any], n_rounds: int) -> None:
        """Refuse a checkpoint of other data or settings. `identity` is all that the user chose."""
        now, before = {name: _digest(value) for name, value in identity.items()}, self._identity
        if self.origin:
            checked = [name for name in now | before if name not in self._unchecked]
            differences = [name for name in checked if now.get(name) != before.get(name)]
            has_more_rounds = len(self.origin.state.history) > n_rounds
            self._refuse(differences + ["n_estimators"] * has_more_rounds)
        self._identity = now

    def _refuse(self, differences: Sequence[str]) -> None:
        if differences and self.start:
            raise RuntimeError(
                "The data changed while the fit restarted, so it cannot go on. Fit on data that "
                "nothing writes to and that gives the same rows each time."
            )
        if differences:
            raise ModelFileError(
                f"{shown(str(self._url))} is the checkpoint of a fit with other data or settings "
                f"(different: {', '.join(differences)}). Delete it, or change `checkpoint_dir`."
            )

    def save(self, state: TrainingState) -> None:
        start = self.start
        assert start is not None and state.trees is not None
        self.origin = replace(start, state=state)
        if self._url is None:
            return
        content = {
            "identity": self._identity,
            "unchecked": [],
            "groups_rows": self.groups_rows,
            "has_seen_rows": start.has_seen_rows,
            "strategy": start.strategy,
            "params": plain(start.params),
            "schema": start.schema.to_json(),
            "linear": start.linear and start.linear.json,
            "history": records_to_json(state.history),
            "counts": {index: sums.tolist() for index, sums in state.counts.items()},
            "first_round": state.first_round,
        }
        header = Header(start.schema.feature_names, start.schema.feature_types)
        data = ModelFile(state.trees, header, content).to_bytes("checkpoint", "lossless")
        try:
            storage.write_atomically(self._url, data, self._options)
        except OSError as error:
            if not self.earlier_seconds and not self._has_written:
                raise  # the folder is of no use, and little is lost yet
            warn(f"The fit goes on without its latest checkpoint. {error}")
        self._has_written = True


def identity_of(session: Session, settings: Settings, data: Dataset) -> dict[str, Any]:
    """Describe the data and the settings that a checkpoint must share with the fit."""
    tables, classes = filter(None, [data.split.table, data.scored]), data.schema.classes
    digests = [digests_of(session, table.spool, table.profile) for table in tables]
    _, totals = class_totals(data.profile.blocks, classes)
    return {
        "data": [each.cells for each in digests],
        "categories or labels": [each.categories for each in digests],
        "columns": data.schema.names,
        "categorical_features": plain(settings.categorical_features),
        "text_features": plain(settings.text_features),
        "strategy": settings.strategy,
        **plain(settings.given),
        "class_weight": class_weights(settings.class_weight, classes, totals).round(6).tolist(),
        "the rows' weight": float(f"{totals.sum():.6g}"),
        "validation rows": data.n_val_rows,
        "prior_correction": settings.prior_correction,
        "metric": Tracked.of(settings.policy(True, len(classes))).name,
        "random_state": settings.seed,
        **{by: plain(column) for by, column in filter(None, [settings.split_by])},
    }


def _file_in(folder: str, name: str) -> str:
    """Name the file. A URL's query, with its signature, stays at the end."""
    path, mark, query = folder.partition("?") if "://" in folder else (folder, "", "")
    return f"{path.rstrip('/')}/{name}.ubj{mark}{query}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
