"""The latest state of a fit: in memory for restarts, and in `checkpoint_dir` for resuming."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost

from sklearn_xgbgpu_connectors.errors import ModelFileError
from sklearn_xgbgpu_connectors.urls import shown

from .._boosting.loop import TrainingState
from .._data.schema import Schema
from .._linear.model import LinearModel
from .._model import credentials, storage
from .._model.record import records_from_json, records_to_json
from .._model.saved_arguments import plain

# Checkpoints of version 1 lack this part of the identity, and "text_features".
EXACT_VALUES = "categories or labels"


@dataclass(frozen=True)
class ResolvedSettings:
    """What the defaults made of the settings. A resumed fit keeps it, even if they have changed."""

    strategy: str
    params: dict[str, Any]
    schema: Schema
    linear: LinearModel | None


class Checkpoints:
    _resolved: ResolvedSettings

    def __init__(
        self,
        folder: str | None,
        storage_options: Mapping[str, Any] | None,
        may_restart: bool,
        name: str = "checkpoint",
    ) -> None:
        credentials.check_usable(folder, storage_options)
        self._storage_options = storage_options
        self.are_kept = folder is not None or may_restart
        # What the fit that wrote the folder's checkpoint had taken.
        self.earlier_seconds = 0.0
        self.latest: TrainingState | None = None
        self._identity: dict[str, str] = {}
        self._url = None if folder is None else _file_in(folder, name)
        if folder is not None:
            storage.make_folder(folder, storage_options)

    def held_out(self, n_rows: int) -> bool:
        """Whether the fit that wrote the folder's checkpoint had this many validation rows."""
        stored = self._read()
        return stored is not None and stored[1]["identity"]["validation rows"] == _digest(n_rows)

    def _read(self) -> tuple[xgboost.Booster, dict[str, Any]] | None:
        if self._url is None:
            return None
        try:
            data = storage.read(self._url, self._storage_options)
        except FileNotFoundError:
            return None
        return storage.unsealed(data, "checkpoint", shown(self._url))

    def begin(
        self, identity: dict[str, Any], resolved: ResolvedSettings, n_rounds: int
    ) -> ResolvedSettings:
        """Load `latest`, if the folder has it. `identity` is all that the user chose."""
        hashes = {name: _digest(value) for name, value in identity.items()}
        if self.latest is not None:
            if hashes != self._identity:
                raise RuntimeError(
                    "The data changed while the fit restarted, so it cannot go on. Fit on data "
                    "that nothing writes to and that gives the same rows each time."
                )
            return self._resolved
        self._identity, self._resolved = hashes, resolved
        if self._url is None or (found := self._read()) is None:
            return resolved
        booster, stored = found
        before = {name: hashes[name] for name in (EXACT_VALUES, "text_features")} | stored[
            "identity"
        ]
        differences = [name for name in hashes | before if hashes.get(name) != before.get(name)]
        differences += resolved.schema.other_types_than(Schema.from_json(stored["schema"]))
        if len(stored["history"]) > n_rounds:
            differences.append("n_estimators")
        if differences:
            names = ", ".join(differences)
            raise ModelFileError(
                f"{shown(self._url)} is the checkpoint of a fit with other data or settings "
                f"(different: {names}). Delete it, or use another `checkpoint_dir`."
            )
        counts = {int(index): np.array(sums) for index, sums in stored["counts"].items()}
        history = records_from_json(stored["history"])
        self.latest = TrainingState(booster, history, counts, stored["first_round"])
        self.earlier_seconds = history[-1]["seconds"]
        schema = Schema.from_json(stored["schema"])
        linear = LinearModel.from_json(stored.get("linear"), schema)
        self._resolved = ResolvedSettings(stored["strategy"], stored["params"], schema, linear)
        return self._resolved

    def keep(self, changed: ResolvedSettings) -> None:
        if self.are_kept:
            self._resolved = replace(self._resolved, params=changed.params, linear=changed.linear)

    def save(self, state: TrainingState) -> None:
        self.latest = state
        if self._url is None or state.booster is None:
            return
        content = {
            "identity": self._identity,
            "strategy": self._resolved.strategy,
            "params": plain(self._resolved.params),
            "schema": self._resolved.schema.to_json(),
            "linear": self._resolved.linear and self._resolved.linear.json,
            "history": records_to_json(state.history),
            "counts": {index: sums.tolist() for index, sums in state.counts.items()},
            "first_round": state.first_round,
        }
        storage.label(state.booster, "checkpoint", content)
        storage.write_atomically(self._url, storage.sealed(state.booster), self._storage_options)


def _file_in(folder: str, name: str) -> str:
    """A URL's query, with its signature, stays at the end."""
    path, mark, query = folder.partition("?") if "://" in folder else (folder, "", "")
    return f"{path.rstrip('/')}/{name}.ubj{mark}{query}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
