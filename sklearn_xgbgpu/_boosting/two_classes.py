"""Two classes need one logistic tree a round, where softprob would grow two mirror images.

The saved model is softprob all the same: the first class gets trees that add nothing.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from .._trees import document, ubjson
from .._trees.tree import Tree


def as_softprob(logistic: xgboost.Booster, intercept: np.ndarray) -> xgboost.Booster:
    model, n_features = ubjson.loads(logistic.save_raw()), logistic.num_features()
    nothing = Tree.stump(n_features).to_document(np.zeros((1, 1), np.float32))
    grown = model["learner"]["gradient_booster"]["model"]
    forest, classes, ends = [], [], [0]
    for first, end in pairwise(grown["iteration_indptr"]):
        forest += [nothing] * (end - first) + grown["trees"][first:end]
        classes += [0] * (end - first) + [1] * (end - first)
        ends.append(len(forest))
    _set_trees(grown, forest, classes, ends)
    model["learner"]["objective"] = document.softprob(2)
    return _booster(model, intercept.tolist(), n_classes=2)


def as_logistic(softprob: xgboost.Booster, base_score: float) -> xgboost.Booster:
    model = ubjson.loads(softprob.save_raw())
    both = model["learner"]["gradient_booster"]["model"]
    forest = [tree for tree, code in zip(both["trees"], both["tree_info"], strict=True) if code]
    _set_trees(both, forest, [0] * len(forest), [end // 2 for end in both["iteration_indptr"]])
    weight = {"scale_pos_weight": "1"}
    model["learner"]["objective"] = {"name": "binary:logistic", "reg_loss_param": weight}
    return _booster(model, [base_score], n_classes=0)


def _set_trees(
    model: dict[str, Any], forest: list[Any], classes: list[int], ends: list[int]
) -> None:
    model["trees"] = [tree | {"id": index} for index, tree in enumerate(forest)]
    model["tree_info"], model["iteration_indptr"] = classes, ends
    model["gbtree_model_param"]["num_trees"] = str(len(forest))


def _booster(model: dict[str, Any], base_score: list[float], n_classes: int) -> xgboost.Booster:
    changes = {"base_score": str(base_score), "num_class": str(n_classes)}
    model["learner"]["learner_model_param"] |= changes
    return xgboost.Booster(model_file=ubjson.dumps(model))
