"""The estimator's arguments in a model file.

Those that describe machines are left out: they mean nothing elsewhere and may hold credentials.
So are policies with a user's code in them, because the file holds no code.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from .._data.classes import as_numpy, as_python
from .._stopping.policies import Patience, StoppingPolicy, TimeBudget

_OF_MACHINES = (
    "backend",
    "device",
    "n_workers",
    "n_jobs",
    "memory_limit",
    "checkpoint_dir",
    "checkpoint_storage_options",
    "verbose",
)
_POLICIES = {"Patience": Patience, "TimeBudget": TimeBudget}


def to_json(arguments: Mapping[str, Any], classes: pa.Array) -> dict[str, Any]:
    kept = {name: value for name, value in arguments.items() if name not in _OF_MACHINES}
    if isinstance(kept["random_state"], np.random.RandomState):
        del kept["random_state"]
    if isinstance(weights := kept["class_weight"], Mapping):
        kept["class_weight"] = [weights.get(label) for label in as_python(as_numpy(classes))]
    if isinstance(policy := kept["early_stopping"], StoppingPolicy):
        kept["early_stopping"] = "auto"
        if type(policy) in _POLICIES.values() and not callable(policy.metric):
            kept["early_stopping"] = {type(policy).__name__: asdict(policy)}  # type: ignore[call-overload]
    return dict(plain(kept))


def from_json(stored: Mapping[str, Any], classes: np.ndarray) -> dict[str, Any]:
    arguments = dict(stored)
    if isinstance(weights := arguments["class_weight"], list):
        pairs = zip(as_python(classes), weights, strict=True)
        arguments["class_weight"] = {label: weight for label, weight in pairs if weight is not None}
    if isinstance(policy := arguments["early_stopping"], dict):
        [(name, fields)] = policy.items()
        arguments["early_stopping"] = _POLICIES[name](**fields)
    return arguments


def plain(value: Any) -> Any:
    """Turn NumPy's numbers and any kind of sequence into JSON's own."""
    return json.loads(
        json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else list(v))
    )
