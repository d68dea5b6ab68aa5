"""Each strategy's defaults, and which XGBoost parameters it honours."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import xgboost

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .._utils import xgboost_version
from .relevance import Relevance

# With fewer classes, `per_class` is affordable, and scores higher on wide or noisy data.
FEWEST_CLASSES_TO_SHARE = 11
# Up to this many features in effect, a table counts as narrow.
_NARROW = 20
# A tree's leaves and a feature's bins are this over the square of that number, within bounds.
_DETAIL, _DETAIL_BOUNDS = 2**17, (128, 1024)
# A node's histogram has about this many bins at most, whatever its features are worth.
_MOST_BINS = 2**15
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
_EXTRA = "`xgb_params`"
_OURS: dict[str, str] = {
    **dict.fromkeys(("objective", "num_class", "num_target"), "the objective is always softprob"),
    **dict.fromkeys(("base_score", "boost_from_average"), "use `prior_correction`"),
    **dict.fromkeys(("eval_metric", "disable_default_eval_metric"), "use `Patience(metric=...)`"),
    **dict.fromkeys(("seed", "random_state", "seed_per_iteration"), "use `random_state`"),
    **dict.fromkeys(("nthread", "n_jobs"), "use `n_jobs`"),
    **dict.fromkeys(("booster", "updater", "process_type"), "only plain tree boosting is run"),
    "device": "use `device`",
    "multi_strategy": "use `strategy='shared'`",
    "scale_pos_weight": "use `class_weight`",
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
            raise ArgumentError(_EXTRA + f" cannot set {name!r}: " + _OURS[name] + ".")
        if name in given:
            where = _EXTRA + f"[{spelling!r}]"
            raise ArgumentError(f"`{name}` is set twice, once as {where}. Keep one.")
        if name not in NAMED and name not in _known_to_xgboost():
            similar = difflib.get_close_matches(str(name), [*NAMED, *_known_to_xgboost()], n=1)
            hint = f" Did you mean {similar[0]!r}?" if similar else ""
            raise ArgumentError(_EXTRA + f" has {name!r}, which XGBoost does not know.{hint}")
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
    relevance: Relevance,
    n_classes: int,
    device: str,
    mean_weight: float = 1.0,
    has_linear_start: bool = False,
) -> dict[str, Any]:
    """The defaults, overridden by `given`. Those in units of weight follow the mean weight."""
    params: dict[str, Any] = {"reg_alpha": 0.0, "gamma": 0.0, "tree_method": "hist"}
    if strategy == "per_class":
        params |= _per_class_defaults(relevance.n_distinct, n_classes)
    else:
        params |= _shared_defaults(n_rows, relevance, n_classes, has_linear_start)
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
    if params.get("grow_policy") == "lossguide" and "grow_policy" not in given:
        if device == "cuda":
            # XGBoost waits for the card at each best-first split. By level takes twice the leaves.
            params |= {"grow_policy": "depthwise", "max_leaves": 2 * params["max_leaves"]}
        elif has_linear_start:  # the trees need less depth, and levels use all threads
            params["grow_policy"] = "depthwise"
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
    n_rows: int, relevance: Relevance, n_classes: int, has_linear_start: bool
) -> dict[str, Any]:
    """Where a few features decide, they do so by interactions, which need large, bold trees.

    Where many do, their evidence adds up, and small, cautious trees gather it better.
    """
    n_effective, affordable = relevance.n_effective, max(64, _MOST_LEAF_VALUES // n_classes)
    detail = int(np.clip(_DETAIL / n_effective**2, *_DETAIL_BOUNDS))
    most_bins = max(_DETAIL_BOUNDS[0], _MOST_BINS // relevance.n_distinct)
    rate = round(float(np.interp(np.log10(n_rows), (4, 6), (0.15, 0.3))), 2)
    # Bold steps would overwrite what a linear start knows of rare classes.
    caution = 2 if has_linear_start else 1
    smoothing = round(min(n_effective, 1 + n_rows / 400), 1)
    return {
        "learning_rate": rate / caution,
        "max_leaves": max(8, min(detail, int(1.5 * n_rows**0.5), affordable)),
        "lookup_leaves": min(_MOST_LOOKUP_LEAVES, affordable),
        # Best first costs an all-reduce for every split, and pays only where trees must go deep.
        "grow_policy": "lossguide" if n_effective <= _NARROW else "depthwise",
        "max_depth": 16,
        "max_bin": min(detail, most_bins, max(256, int(2 * n_rows**0.5))),
        "min_child_weight": 1.0,
        "max_delta_step": 4.0 if n_effective <= _NARROW else 2.5,
        "reg_lambda": smoothing,
        "lambda_per_error": smoothing,
        "subsample": "auto",
        "colsample_bytree": "auto",
        "colsample_bynode": 1.0,
        "unrelated": list(relevance.unrelated),
    }


def _giving_way(defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of `shared`, less those that would work against the user's changes."""
    params = dict(defaults)
    params["lookup_leaves"] = most_leaves({"max_depth": 0, **changes}, params["lookup_leaves"])
    if any(changes.get(limit, 0) > params[limit] for limit in ("min_child_weight", "gamma")):
        del params["lookup_leaves"]  # lookup trees would not keep to these
    if "max_depth" in changes:
        del params["max_leaves"], params["grow_policy"]
    if "reg_lambda" in changes:
        del params["lambda_per_error"]
    return params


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
