"""Two classes need one logistic tree a round, where softprob would grow two mirror images.

The saved model is softprob all the same: the first class gets trees that add nothing.
"""

import numpy as np
import xgboost

from .._trees.document import Document
from .._trees.tree import Tree


def as_softprob(logistic: xgboost.Booster, intercept: np.ndarray) -> xgboost.Booster:
    document = Document.read(logistic.save_raw())
    leaf = Tree.of_intervals(0, np.zeros(2), np.zeros(1), np.ones(1), logistic.num_features())
    nothing = leaf.with_values(np.zeros((1, 1), np.float32)).to_document()
    document.set_rounds(
        [[(0, nothing)] * len(own) + [(1, tree) for _, tree in own] for own in document.rounds]
    )
    document.set_intercept(intercept)
    return document.to_booster()


def as_logistic(softprob: xgboost.Booster, base_score: float) -> xgboost.Booster:
    document = Document.read(softprob.save_raw())
    document.set_rounds([[(0, tree) for code, tree in own if code] for own in document.rounds])
    document.set_intercept([base_score], "binary:logistic")
    return document.to_booster()
