"""Which features a shared tree may split on."""

import math
from typing import Any

import numpy as np
import xgboost

from ..._trees.tree import Tree

# A feature's worth is its share of the gain in the trees that had it. It is in every tree once that
# reaches either this share of the leaders' worth, or a multiple of the mean worth. The multiple
# rises as the residual falls, for weak gains are then noise.
_OF_THE_LEADERS = 0.7
_RESIDUALS, _OF_THE_MEAN = (0.08, 0.18), (3.0, 0.6)
_LOWEST_RATE, _DECAY = 0.05, 0.98
# A tree that gains this much less than the last one with all features may be missing some.
_STALLED = 0.25
# A node chooses among this many features, clipped to these shares of its tree's.
_FEATURES_A_NODE, _SHARES_A_NODE = 5, (0.33, 0.8)


class FeatureSampler:
    """Gives a feature to fewer trees the less it has gained, so that noise steals few splits.

    By feature, `_gain` and `_exposure` are decaying sums of its share of the gain and of the trees
    that had it. `_credit` grows by its rate after each tree, and a whole one puts it in the next.
    They leave out constant features, which no tree gets.
    """

    def __init__(self, varies: np.ndarray, params: dict[str, Any], is_adaptive: bool) -> None:
        self._params, self._is_adaptive = params, is_adaptive
        self._varies, n_features = varies, int(varies.sum())
        # The more features, the more trees it takes to see what each is worth.
        self._exposure = np.full(n_features, n_features**2 / 400)
        self._gain = self._exposure / n_features
        self._credit, self._n_trees = np.zeros((2, n_features))
        self._gain_with_all = 0.0
        self._chosen = np.ones(n_features, bool)

    def learn_from(self, tree: Tree, mean_residual: float) -> None:
        """Choose for the next tree. Trees count by their residual, for late ones fit noise."""
        if not self._is_adaptive:
            return
        gain = tree.gain_by_feature[self._varies] / mean_residual
        self._gain = _DECAY * self._gain + mean_residual * gain / (gain.sum() or 1)
        self._exposure = _DECAY * self._exposure + mean_residual * self._chosen
        self._n_trees += self._chosen
        if self._chosen.all():
            self._gain_with_all = gain.sum()

        worth = self._gain / self._exposure + 1e-12
        multiple = np.interp(mean_residual, _RESIDUALS, _OF_THE_MEAN)
        enough = min(_OF_THE_LEADERS * np.average(worth, weights=worth), multiple * worth.mean())
        # One projection can hide a feature by chance, so each gets a second and a third try soon.
        self._credit += ((worth / enough) ** 2).clip(np.maximum(_LOWEST_RATE, self._n_trees**-2), 1)
        self._chosen = (self._credit >= 1) | (gain.sum() < _STALLED * self._gain_with_all)
        self._credit %= 1

    def restrict(self, matrix: xgboost.DMatrix) -> dict[str, float]:
        """Mark the chosen features in `matrix`, and give the `colsample_*` that draw just those.

        XGBoost takes no list of features, but draws by weight and rounds the count down.
        """
        params, a_tree = self._params, int(self._chosen.sum())
        if params["colsample_bytree"] != "auto":
            a_tree = max(1, int(params["colsample_bytree"] * a_tree))
        weights = np.full(len(self._varies), 1e-6)
        weights[self._varies] = np.where(self._chosen, 1e9, 1e-6)
        matrix.set_info(feature_weights=weights)
        by_level = params.get("colsample_bylevel") == "auto"
        within = "colsample_bylevel" if by_level else "colsample_bynode"
        if params[within] == "auto":
            least, most = (share * a_tree for share in _SHARES_A_NODE)
            a_node = math.ceil(min(max(_FEATURES_A_NODE, least), most))
        else:
            a_node = math.ceil(params[within] * a_tree)
        return {
            "colsample_bytree": min(1.0, (a_tree + 0.5) / len(weights)),
            within: min(1.0, (a_node + 0.5) / a_tree),
        }
