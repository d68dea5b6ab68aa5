"""The parameters and the buffers of `per_class`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from .._utils import xgboost_version
from . import shared_recipe
from .buffers import Buffers, Shape
from .recipe import FEWEST_CLASSES_TO_SHARE, NARROW, Problem

EXTRAS = shared_recipe.EXTRAS | {
    "max_cat_threshold",
    "max_cat_to_onehot",
    "monotone_constraints",
    "num_parallel_tree",
}


def defaults(problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults. With few classes they are XGBoost's, but for the cap on a step."""
    has_few = problem.n_classes < FEWEST_CLASSES_TO_SHARE
    return {
        # From 3.5 on the Hessian is |p - y|, so no leaf's value passes the learning rate.
        "learning_rate": 0.5 if xgboost_version.VERSION >= (3, 5) and not has_few else 0.3,
        "max_depth": 6,
        "max_leaves": 0,
        "max_bin": 1024 if problem.relevance.n_distinct <= NARROW and not has_few else 256,
        # Before 3.5, XGBoost's own limits diverge on long tails: a rare class has no Hessian.
        "max_delta_step": 4.0,
        "min_child_weight": (1.0 if has_few else 0.01) * problem.mean_weight,
        "reg_lambda": problem.mean_weight,
        "subsample": 1.0,
        "colsample_bytree": 1.0,
    }


def completed(params: dict[str, Any], intercept: np.ndarray) -> dict[str, Any]:
    fixed: dict[str, Any] = {
        "max_cat_to_onehot": 4,  # or XGBoost 3.5 splits off one category at a time
        "seed_per_iteration": True,  # so that a resumed fit samples as it would have
    }
    if len(intercept) == 2:
        share = float(expit(np.diff(intercept.astype(float))[0]))
        return fixed | params | {"objective": "binary:logistic", "base_score": share}
    fixed |= {"objective": "multi:softprob", "num_class": len(intercept)}
    return fixed | params | {"base_score": intercept.tolist()}


def working_sizes(shape: Shape) -> tuple[int, ...]:
    return ()


def add_buffers(buffers: Buffers) -> None:
    shape, trainer = buffers.shape, buffers.trainer
    trainer["margins"] = margins = 4 * buffers.n_rows * shape.n_classes
    trainer["gradients"] = buffers.host["gradients"] = 2 * margins
    trainer["copy of the margins"] = margins * (xgboost_version.VERSION >= (3, 5))
    trainer["base margins"] = margins * (shape.linear_bytes > 0)
    n_scored = buffers.n_val_rows + 3 * min(shape.block_rows, buffers.n_val_rows)
    buffers.scorer["validation margins"] = 4 * n_scored * shape.n_classes
    # A class's tree grows around that class's rows, and most classes have few.
    a_tree = min(2 * shape.max_leaves, 4 * math.sqrt(shape.n_rows / shape.n_classes) + 1)
    n_nodes = shape.n_rounds * shape.n_classes * a_tree * shape.params.get("num_parallel_tree", 1)
    buffers.host["model"] = 2 * 55 * n_nodes
    buffers.gpu["model"] = 20 * n_nodes * (shape.device == "cuda")
    buffers.traffic *= shape.n_classes
