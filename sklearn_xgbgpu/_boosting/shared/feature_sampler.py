"""Which features a shared tree may split on."""

import numpy as np
import xgboost

from ..._trees.tree import Tree
from .hyperparameters import Hyperparameters

# A feature's worth is its share of the gain in the trees that had it. It is in every tree once that
# reaches the leaders' worth over 1 + this times the residual: late, weak gains are noise.
_LENIENCE = 8
_LOWEST_RATE, _DECAY = 0.05, 0.98
# Two tries come before the default patience can end a fit.
_FIRST_RATE_OF_UNRELATED = 0.2
# A tree that gains this much less than the last one with all related features may be missing some.
_STALLED = 0.25
# Gradients are scaled to a variance of about 1, so the best split of noise gains less than this.
_GAIN_OF_NOISE = 50


class FeatureSampler:
    """Gives a feature to fewer trees the less it has gained, so that noise steals few splits.

    By feature, `_gain` and `_exposure` are decaying sums of its share of the gain and of the trees
    that had it. `_credit` grows by its rate after each tree, and a whole one puts it in the next.

    A feature that seemed unrelated to the class may still act together with others. So it gets a
    few tries, but only those of its splits count that no noise would make. After such a split the
    next tree has all features, since its partners gained nothing themselves.
    """

    def __init__(self, n_features: int, params: Hyperparameters) -> None:
        self._share = params.colsample_bytree
        self._is_related = np.isin(np.arange(n_features), params.unrelated, invert=True)
        n_related = self._is_related.sum()
        # The more features, the more trees it takes to see what each is worth.
        self._exposure = np.where(self._is_related, n_related**2 / 400, 1e-9)
        self._gain = self._is_related * self._exposure / n_related
        self._credit, self._n_trees = np.zeros((2, n_features))
        self._gain_with_all = 0.0
        self._chosen = self._is_related.copy()

    def learn_from(self, tree: Tree, mean_residual: float) -> None:
        """Choose for the next tree. Trees count by their residual, for late ones fit noise."""
        if self._share != "auto":
            return
        features = tree.nodes["split_indices"][~tree.is_leaf]
        gains = tree.nodes["loss_changes"][~tree.is_leaf] / mean_residual
        is_related, is_large = self._is_related[features], gains > _GAIN_OF_NOISE
        gain = np.bincount(features, gains * (is_related | is_large), tree.n_features)
        self._gain = _DECAY * self._gain + mean_residual * gain / (gain.sum() or 1)
        self._exposure = _DECAY * self._exposure + mean_residual * self._chosen
        self._n_trees += self._chosen
        if self._chosen[self._is_related].all():
            self._gain_with_all = gain.sum()

        worth = self._gain / self._exposure + 1e-12
        enough = np.average(worth, weights=worth) / (1 + _LENIENCE * mean_residual)
        of_unrelated = _FIRST_RATE_OF_UNRELATED / self._n_trees.clip(1)
        lowest = np.where(self._is_related, _LOWEST_RATE, of_unrelated)
        self._credit += ((worth / enough) ** 2).clip(lowest, 1)
        self._chosen = (self._credit >= 1) | (is_large & ~is_related).any()
        self._chosen |= self._is_related & (gain.sum() < _STALLED * self._gain_with_all)
        self._credit %= 1

    def restrict(self, matrix: xgboost.DMatrix) -> float:
        """Mark the chosen features in `matrix`, and give the `colsample_bytree` that draws them.

        XGBoost takes no list of features, but draws by weight and rounds the count down.
        """
        if self._share != "auto":
            # A matrix that a sweep shares may have another candidate's weights.
            matrix.set_info(feature_weights=np.ones(len(self._chosen)))
            return float(self._share)
        matrix.set_info(feature_weights=np.where(self._chosen, 1e9, 1e-6))
        return float(min(1, (self._chosen.sum() + 0.5) / len(self._chosen)))
