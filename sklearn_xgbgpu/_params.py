"""Each strategy's defaults, and which XGBoost parameters it honours."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import xgboost

# From this many classes on, `shared` is faster on every set tried (benchmarks/crossover.py).
FEWEST_CLASSES_TO_SHARE = 10

NAMED = (
    "learning_rate",
    "max_depth",
    "max_bin",
    "min_child_weight",
    "max_delta_step",
    "subsample",
    "colsample_bytree",
    "colsample_bynode",
    "reg_lambda",
    "reg_alpha",
    "gamma",
    "tree_method",
)
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
}
_OURS = {
    **dict.fromkeys(("objective", "num_class", "num_target"), "the objective is always softprob"),
    **dict.fromkeys(("base_score", "boost_from_average"), "use prior_correction"),
    **dict.fromkeys(("eval_metric", "disable_default_eval_metric"), "use Patience(metric=...)"),
    **dict.fromkeys(("seed", "random_state", "seed_per_iteration"), "use random_state"),
    **dict.fromkeys(("nthread", "n_jobs"), "use n_jobs"),
    **dict.fromkeys(("booster", "updater", "process_type"), "only plain tree boosting is run"),
    "device": "use device",
    "multi_strategy": "use strategy='shared'",
    "scale_pos_weight": "use class_weight",
}
# These shape only the splits, which `shared` leaves to XGBoost.
_SHARED_EXTRAS = {
    "colsample_bylevel",
    "debug_synchronize",
    "grow_policy",
    "interaction_constraints",
    "max_cached_hist_node",
    "max_leaves",
    "sampling_method",
    "sparse_threshold",
    "verbosity",
}


@cache
def _known_to_xgboost() -> frozenset[str]:
    def keys(section: Any) -> Iterator[str]:
        for key, value in section.items() if isinstance(section, dict) else enumerate(section):
            yield from keys(value) if isinstance(value, dict | list) else [str(key)]

    matrix = xgboost.DMatrix(np.zeros((1, 1)), [0], nthread=1)
    config = json.loads(xgboost.train({"nthread": 1}, matrix, 1).save_config())
    return frozenset({*keys(config["learner"]["gradient_booster"]), *_SHARED_EXTRAS} - {"name"})


def gather(named: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that the user set, under one spelling each."""
    given = {name: value for name, value in named.items() if value is not None}
    for spelling, value in extra.items():
        name = _ALIASES.get(spelling, spelling)
        if name in _OURS:
            raise ValueError(f"xgb_params cannot set {name!r}: {_OURS[name]}.")
        if name in given:
            raise ValueError(f"{name} is set twice, once as xgb_params[{spelling!r}]. Keep one.")
        if name not in NAMED and name not in _known_to_xgboost():
            similar = difflib.get_close_matches(str(name), [*NAMED, *_known_to_xgboost()], n=1)
            hint = f" Did you mean {similar[0]!r}?" if similar else ""
            raise ValueError(f"xgb_params has {name!r}, which XGBoost does not know.{hint}")
        if name == "monotone_constraints" and isinstance(value, list):
            value = tuple(value)
        if name == "interaction_constraints" and re.fullmatch(r"[][(), \d]+", str(value)):
            value = value if isinstance(value, str) else json.dumps(value)  # positions, not names
        given[name] = value
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}


def beyond_shared(given: Mapping[str, Any]) -> list[str]:
    """The settings that only `per_class` can honour."""
    extras = [name for name in given if name not in NAMED and name not in _SHARED_EXTRAS]
    return extras + (["tree_method='approx'"] if given.get("tree_method") == "approx" else [])


def choose_strategy(asked: str, n_classes: int, given: Mapping[str, Any]) -> str:
    if asked != "auto":
        return asked
    is_wide = n_classes >= FEWEST_CLASSES_TO_SHARE
    return "shared" if is_wide and not beyond_shared(given) else "per_class"


def resolve(
    strategy: str, given: Mapping[str, Any], n_features: int, mean_weight: float = 1.0
) -> dict[str, Any]:
    """The defaults, overridden by `given`. Those in units of weight follow the mean weight."""
    is_narrow = n_features <= 20
    params = {
        "learning_rate": 0.3,
        "max_bin": 1024 if is_narrow else 256,
        "subsample": 1.0,
        "colsample_bytree": 1.0,
        "reg_alpha": 0.0,
        "gamma": 0.0,
        "tree_method": "hist",
    }
    if strategy == "per_class":
        # XGBoost's own limits diverge on long tails: a rare class has almost no Hessian.
        params |= {
            "max_depth": 6,
            "max_delta_step": 4.0,
            "min_child_weight": 0.01 * mean_weight,
            "reg_lambda": mean_weight,
            "colsample_bynode": 1.0,
        }
        return params | dict(given)
    params |= {
        "learning_rate": 0.25,
        "max_depth": 6,
        # A common class could otherwise climb faster than a rare one, which costs macro recall.
        "max_delta_step": 2.5,
        "min_child_weight": mean_weight,
        "reg_lambda": (0.1 if is_narrow else 0.5) * mean_weight,
        "colsample_bynode": 1.0 if n_features <= 4 else 0.8 if is_narrow else 0.6,
    }
    if n_features <= 6:
        params["max_bin"] = 2048
    # With few features, classes are told apart by interactions, which need deep trees.
    if "max_depth" not in given and (is_narrow or "max_leaves" in given):
        params |= {"grow_policy": "lossguide", "max_leaves": 256, "max_depth": 16}
    return params | dict(given)


def most_leaves(params: Mapping[str, Any], n_rows: int) -> int:
    by_depth = 2 ** min(params["max_depth"] or 30, 30)
    return int(max(1, min(by_depth, params.get("max_leaves") or by_depth, n_rows)))
