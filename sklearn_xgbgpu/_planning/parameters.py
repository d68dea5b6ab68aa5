"""Each strategy's defaults, and which XGBoost parameters it honours."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import xgboost

from sklearn_xgbgpu_connectors.remedies import argument, remedy

from .._utils import xgboost_version

# With fewer classes, `per_class` is affordable, and scores higher on wide or noisy data.
FEWEST_CLASSES_TO_SHARE = 11
# Numbers of columns. The defaults of `shared` are for up to the first, the second, and more.
_VERY_NARROW, _NARROW = 6, 20
_SHARED_BY_SHAPE: dict[str, tuple[Any, Any, Any]] = {
    "learning_rate": (0.25, 0.25, 0.3),
    "first_learning_rate": (0.5, 0.3, 0.3),
    "max_leaves": (512, 1024, 96),
    # Best first costs an all-reduce for every split, and pays only where trees must go deep.
    "grow_policy": ("lossguide", "lossguide", "depthwise"),
    "max_bin": (512, 1024, 128),
    "max_delta_step": (4.0, 4.0, 2.5),
    "reg_lambda": (0.1, 6.0, 20.0),
    "lambda_per_error": (10.0, 10.0, 300.0),
}
# A default tree stays under a megabyte, or two on a GPU.
_MOST_LEAF_VALUES, _MOST_LOOKUP_LEAVES = 250_000, 4096
# These take "auto", which is how `params_` shows the defaults of `shared`.
SAMPLING = ("subsample", "colsample_bytree", "colsample_bynode")
# A larger working set gains little. Up to twice as many rows are all used, to save the scans.
_USEFUL_ROWS, _USEFUL_ROWS_A_LEAF = 2**19, 2000
# With fewer rows a round is cheap anyway. The second bounds the held-out rows too.
FEWEST_WORKING_ROWS, _FEWEST_ROWS_A_CLASS = 20_000, 25
# Of held-out rows x classes, which every round scores.
MOST_HELD_CELLS = 2**26

NAMED = (
    "learning_rate",
    "max_depth",
    "max_bin",
    "min_child_weight",
    "max_delta_step",
    *SAMPLING,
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
_EXTRA = argument("xgb_params")
_OURS: dict[str, str] = {
    **dict.fromkeys(("objective", "num_class", "num_target"), "the objective is always softprob"),
    **dict.fromkeys(("base_score", "boost_from_average"), remedy("use {prior_correction}")),
    **dict.fromkeys(
        ("eval_metric", "disable_default_eval_metric"), remedy("use {Patience(metric=...)}")
    ),
    **dict.fromkeys(("seed", "random_state", "seed_per_iteration"), remedy("use {random_state}")),
    **dict.fromkeys(("nthread", "n_jobs"), remedy("use {n_jobs}")),
    **dict.fromkeys(("booster", "updater", "process_type"), "only plain tree boosting is run"),
    "device": remedy("use {device}"),
    "multi_strategy": remedy("use {strategy}", strategy="shared"),
    "scale_pos_weight": remedy("use {class_weight}"),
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
            raise ValueError(_EXTRA + f" cannot set {name!r}: " + _OURS[name] + ".")
        if name in given:
            where = _EXTRA + f"[{spelling!r}]"
            raise ValueError(argument(name) + " is set twice, once as " + where + ". Keep one.")
        if name not in NAMED and name not in _known_to_xgboost():
            similar = difflib.get_close_matches(str(name), [*NAMED, *_known_to_xgboost()], n=1)
            hint = f" Did you mean {similar[0]!r}?" if similar else ""
            raise ValueError(_EXTRA + f" has {name!r}, which XGBoost does not know.{hint}")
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
    has_many_classes = n_classes >= FEWEST_CLASSES_TO_SHARE
    return "shared" if has_many_classes and not beyond_shared(given) else "per_class"


def resolve(
    strategy: str,
    given: Mapping[str, Any],
    n_rows: int,
    n_columns: int,
    n_classes: int,
    device: str,
    mean_weight: float = 1.0,
    has_linear_start: bool = False,
) -> dict[str, Any]:
    """The defaults, overridden by `given`. Those in units of weight follow the mean weight."""
    params: dict[str, Any] = {"reg_alpha": 0.0, "gamma": 0.0, "tree_method": "hist"}
    if strategy == "per_class":
        params |= _per_class_defaults(n_columns, n_classes)
    else:
        params |= _shared_defaults(n_rows, n_columns, n_classes, has_linear_start)
    for name in ("min_child_weight", "reg_lambda"):
        params[name] *= mean_weight
    # An argument at its default changes nothing, so that `params_` can be passed back.
    changes = {
        name: value
        for name, value in given.items()
        if name not in NAMED or value not in ("auto", params[name])
    }
    if strategy == "shared":
        params = _giving_way(params, changes)
        params |= _changes_on_a_gpu(params, changes) if device == "cuda" else {}
    return params | changes


def _per_class_defaults(n_columns: int, n_classes: int) -> dict[str, Any]:
    """With few classes these are XGBoost's own, but for the cap on a step."""
    has_few = n_classes < FEWEST_CLASSES_TO_SHARE
    return {
        # From 3.5 on the Hessian is |p - y|, so no leaf's value passes the learning rate.
        "learning_rate": 0.5 if xgboost_version.VERSION >= (3, 5) and not has_few else 0.3,
        "max_depth": 6,
        "max_bin": 1024 if n_columns <= _NARROW and not has_few else 256,
        # Before 3.5, XGBoost's own limits diverge on long tails: a rare class has no Hessian.
        "max_delta_step": 4.0,
        "min_child_weight": 1.0 if has_few else 0.01,
        "reg_lambda": 1.0,
        **dict.fromkeys(SAMPLING, 1.0),
    }


def _shared_defaults(
    n_rows: int, n_columns: int, n_classes: int, has_linear_start: bool
) -> dict[str, Any]:
    """With few columns, classes are told apart by interactions, which need large, bold trees.

    With many, the evidence adds up over columns, and small, cautious trees gather it better.
    """
    shape = 0 if n_columns <= _VERY_NARROW else 1 if n_columns <= _NARROW else 2
    params = {name: values[shape] for name, values in _SHARED_BY_SHAPE.items()}
    params |= dict.fromkeys(SAMPLING, "auto")
    params |= {"min_child_weight": 1.0, "max_depth": 16}
    affordable = max(64, _MOST_LEAF_VALUES // n_classes)
    params["max_leaves"] = max(8, min(params["max_leaves"], int(1.5 * n_rows**0.5), affordable))
    params["lookup_leaves"] = min(_MOST_LOOKUP_LEAVES, affordable)
    params["max_bin"] = min(params["max_bin"], max(256, int(2 * n_rows**0.5)))
    params["reg_lambda"] = min(params["reg_lambda"], 1 + n_rows / 2000)
    params["noisy_lambda"] = min(20, 1 + n_rows / 400)
    if has_linear_start:  # bold steps would overwrite what it knows of rare classes
        params |= {name: params[name] / 2 for name in ("learning_rate", "first_learning_rate")}
    return params


def _giving_way(defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of `shared`, less those that would work against the user's changes."""
    params = dict(defaults)
    params["lookup_leaves"] = most_leaves({"max_depth": 0, **changes}, params["lookup_leaves"])
    if any(changes.get(limit, 0) > params[limit] for limit in ("min_child_weight", "gamma")):
        del params["lookup_leaves"]  # lookup trees would not keep to these
    if "max_depth" in changes:
        del params["max_leaves"], params["grow_policy"]
    if "learning_rate" in changes:
        del params["first_learning_rate"]
    if "reg_lambda" in changes:
        del params["lambda_per_error"], params["noisy_lambda"]
    return params


def _changes_on_a_gpu(params: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """XGBoost waits for the card at each best-first split, and at each node's draw of features."""
    changes: dict[str, Any] = {}
    if "colsample_bynode" not in given:
        changes["colsample_bylevel"] = "auto"
    if params.get("grow_policy") == "lossguide" and "grow_policy" not in given:
        # Level by level, it takes twice the leaves to reach the same recall.
        changes |= {"grow_policy": "depthwise", "max_leaves": 2 * params["max_leaves"]}
    return changes


def most_leaves(params: Mapping[str, Any], n_rows: int) -> int:
    by_depth = 2 ** min(params["max_depth"] or 30, 30)
    return int(max(1, min(by_depth, params.get("max_leaves") or by_depth, n_rows)))


def working_set_sizes(
    params: Mapping[str, Any], n_rows: int, n_classes: int, is_sparse: bool
) -> tuple[int, ...]:
    """From the best to the least. Empty if the fit has no working set.

    The steps are coarse, so that a small change in free memory seldom changes the model.
    """
    if params["subsample"] != "auto" or is_sparse:
        return ()
    if "working_rows" in params:
        return (params["working_rows"],)
    useful = max(_USEFUL_ROWS, _USEFUL_ROWS_A_LEAF * most_leaves(params, n_rows))
    best = n_rows if n_rows <= 2 * useful else useful
    least = max(FEWEST_WORKING_ROWS, _FEWEST_ROWS_A_CLASS * n_classes)
    steps = (int(useful * 2 ** (-step / 8)) for step in range(80))
    return int(best), *(size for size in steps if least <= size < best)


def most_held_rows(n_classes: int) -> int:
    return max(MOST_HELD_CELLS // n_classes, _FEWEST_ROWS_A_CLASS * n_classes)
