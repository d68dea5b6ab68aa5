"""A model's trees, rewritten for more classes and categories. They predict what they did."""

from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from . import document, ubjson
from .tree import Tree


def grown(
    booster: xgboost.Booster, places: np.ndarray, intercept: np.ndarray, shifts: np.ndarray
) -> xgboost.Booster:
    """No tree adds anything to a new class.

    Parameters
    ----------
    places : (earlier classes,), their codes now
    intercept : (classes,)
    shifts : (features,), how far the codes or ranks have moved up. -1, for missing, has not.
    """
    model, n_classes = ubjson.loads(booster.save_raw()), len(intercept)
    learner = model["learner"]
    forest = learner["gradient_booster"]["model"]
    trees = [_shifted(tree, shifts) for tree in forest["trees"]]
    if "leaf_weights" in trees[0]:
        trees = [_widened(tree, places, n_classes) for tree in trees]
        return xgboost.Booster(model_file=document.assemble(trees, intercept, len(shifts)))

    nothing = Tree.stump(len(shifts)).to_document(np.zeros((1, 1), np.float32))
    new, pairs, ends = np.setdiff1d(np.arange(n_classes), places), [], [0]
    for first, end in pairwise(forest["iteration_indptr"]):
        own = [(int(places[forest["tree_info"][at]]), trees[at]) for at in range(first, end)]
        own += [(code, nothing) for code in new.tolist()] * (len(own) // len(places))
        pairs += sorted(own, key=lambda pair: pair[0])
        ends.append(len(pairs))
    forest["trees"] = [tree | {"id": index} for index, (_, tree) in enumerate(pairs)]
    forest["tree_info"], forest["iteration_indptr"] = [code for code, _ in pairs], ends
    forest["gbtree_model_param"]["num_trees"] = str(len(pairs))
    learner["objective"], learner["attributes"] = document.softprob(n_classes), {}
    changes = {"base_score": str(intercept.tolist()), "num_class": str(n_classes)}
    learner["learner_model_param"] |= changes
    return xgboost.Booster(model_file=ubjson.dumps(model))


def _shifted(tree: dict[str, Any], shifts: np.ndarray) -> dict[str, Any]:
    thresholds = tree["split_conditions"]
    moves = (tree["left_children"] >= 0) & (thresholds > -1)
    steps = np.where(moves, shifts[np.where(moves, tree["split_indices"], 0)], 0)
    # Codes are whole, so rounding up changes no decision, and keeps the sum exact in float32.
    moved = np.where(steps > 0, np.ceil(thresholds) + steps, thresholds)
    return tree | {"split_conditions": moved.astype(np.float32)}


def _widened(stored: dict[str, Any], places: np.ndarray, n_classes: int) -> dict[str, Any]:
    tree = Tree.from_document(stored)
    values = np.zeros((tree.n_leaves, n_classes), np.float32)
    values[:, places] = stored["leaf_weights"].reshape(tree.n_leaves, -1)
    return tree.to_document(values)
