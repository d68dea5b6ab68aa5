"""Reading and writing XGBoost's model document, which holds the trees."""

import json
from typing import Any

import numpy as np

from .._utils import xgboost_version
from . import ubjson
from .tree import Tree


def read_forest(model: bytearray) -> tuple[list[Tree], np.ndarray, np.ndarray]:
    """A shared model's trees, all their leaves x classes, and the intercept.

    One more leaf at the end adds nothing.
    """
    learner = ubjson.loads(model, as_views="leaf_weights")["learner"]
    intercept = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32)
    return forest_of(learner["gradient_booster"]["model"]["trees"], intercept)


def forest_of(
    trees: list[dict[str, Any]], intercept: np.ndarray
) -> tuple[list[Tree], np.ndarray, np.ndarray]:
    leaves = [*(tree["leaf_weights"].ravel() for tree in trees), 0 * intercept]
    values = np.concatenate(leaves, dtype=np.float32)
    return list(map(Tree.from_document, trees)), values.reshape(-1, len(intercept)), intercept


def tree_documents(model: bytes | bytearray) -> list[dict[str, Any]]:
    return list(ubjson.loads(model)["learner"]["gradient_booster"]["model"]["trees"])


def softprob(n_classes: int) -> dict[str, Any]:
    return {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(n_classes)}}


def assemble(trees: list[dict[str, Any]], intercept: np.ndarray, n_features: int) -> bytearray:
    """A stock model of one tree a round: softprob, or a regressor if there is one output."""
    n_classes = len(intercept) if len(intercept) > 1 else 0
    objective = (
        softprob(n_classes)
        if n_classes
        else {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
    )
    forest = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(len(trees) + 1)),
        "tree_info": [0] * len(trees),
        "trees": [tree | {"id": index} for index, tree in enumerate(trees)],
    }
    learner = {
        "attributes": {},
        "feature_names": [],
        "feature_types": [],
        "gradient_booster": {"name": "gbtree", "model": forest},
        "learner_model_param": {
            "base_score": str(intercept.tolist()),
            "boost_from_average": "0",
            "num_class": str(n_classes),
            "num_feature": str(n_features),
            "num_target": "1",
        },
        "objective": objective,
    }
    return ubjson.dumps({"learner": learner, "version": [*xgboost_version.VERSION, 0]})
