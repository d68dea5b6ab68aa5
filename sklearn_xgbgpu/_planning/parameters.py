"""The boosting parameters that a user gives, the strategy that honours them, and its defaults."""

import difflib
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_xgbgpu_connectors.errors import ArgumentError

from . import per_class_recipe, shared_recipe
from .recipe import FEWEST_CLASSES_TO_SHARE as FEWEST_CLASSES_TO_SHARE
from .recipe import Problem, Recipe

RECIPES: dict[str, Recipe] = {"per_class": per_class_recipe, "shared": shared_recipe}
# Every round scores the held-out rows x classes. A class may have these rows all the same.
MOST_HELD_CELLS, _HELD_ROWS_A_CLASS = 2**26, 25
# Those that are arguments of the estimator.
NAMED = (
    *("learning_rate", "max_depth", "max_bin", "min_child_weight", "max_delta_step", "subsample"),
    *("colsample_bytree", "colsample_bynode", "reg_lambda", "reg_alpha", "gamma", "tree_method"),
)
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
}
_REFUSED = {
    **dict.fromkeys(("objective", "num_class", "num_target"), "the objective is always softprob"),
    **dict.fromkeys(("base_score", "boost_from_average"), "use `prior_correction`"),
    **dict.fromkeys(("eval_metric", "disable_default_eval_metric"), "use `Patience(metric=...)`"),
    **dict.fromkeys(("seed", "random_state", "seed_per_iteration"), "use `random_state`"),
    **dict.fromkeys(("nthread", "n_jobs"), "use `n_jobs`"),
    **dict.fromkeys(("booster", "updater", "process_type"), "only plain tree boosting is run"),
    **dict.fromkeys(
        ("rate_drop", "one_drop", "skip_drop", "sample_type", "normalize_type"),
        "dropout reweights earlier trees, which early stopping and the exports cannot follow",
    ),
    **dict.fromkeys(("multi_strategy", "multi_projection_ratio"), "use `strategy='shared'`"),
    "device": "use `device`",
    "scale_pos_weight": "use `class_weight`",
}


def gather(named: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that the user set, under one spelling each."""
    given = {name: value for name, value in named.items() if value is not None}
    honoured = [*NAMED, *sorted(per_class_recipe.EXTRAS)]
    for spelling, value in extra.items():
        name = _ALIASES.get(spelling, spelling)
        if name in _REFUSED:
            raise ArgumentError(f"`xgb_params` cannot set {name!r}: {_REFUSED[name]}.")
        if name in given:
            where = f"`xgb_params`[{spelling!r}]"
            raise ArgumentError(f"`{name}` is set twice, once as {where}. Keep one.")
        if name not in honoured:
            similar = difflib.get_close_matches(str(name), honoured, n=1)
            hint = (
                f"Did you mean {similar[0]!r}?" if similar else f"It takes {', '.join(honoured)}."
            )
            raise ArgumentError(f"`xgb_params` has {name!r}, which no strategy honours. {hint}")
        if name == "monotone_constraints" and isinstance(value, list):
            value = tuple(value)
        if name == "interaction_constraints" and re.fullmatch(r"[][(), \d]+", str(value)):
            value = value if isinstance(value, str) else json.dumps(value)  # positions, not names
        given[name] = value
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}


def beyond_shared(given: Mapping[str, Any]) -> list[str]:
    """List the settings that only `per_class` can honour."""
    extras = sorted((per_class_recipe.EXTRAS - shared_recipe.EXTRAS) & given.keys())
    return extras + (["tree_method='approx'"] if given.get("tree_method") == "approx" else [])


def choose_strategy(asked: str, n_classes: int, given: Mapping[str, Any]) -> str:
    if asked != "auto":
        return asked
    has_many_classes = n_classes >= FEWEST_CLASSES_TO_SHARE
    return "shared" if has_many_classes and not beyond_shared(given) else "per_class"


def resolve(strategy: str, given: Mapping[str, Any], **problem: Any) -> dict[str, Any]:
    """Return the defaults for the fields of a `Problem`, overridden by all `given` but "auto"."""
    given = {name: value for name, value in given.items() if name not in NAMED or value != "auto"}
    common = {"reg_alpha": 0.0, "gamma": 0.0, "colsample_bynode": 1.0, "tree_method": "hist"}
    return common | RECIPES[strategy].defaults(Problem(**problem), given) | given


def most_held_rows(n_classes: int) -> int:
    return max(MOST_HELD_CELLS // n_classes, _HELD_ROWS_A_CLASS * n_classes)
