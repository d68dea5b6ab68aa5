"""Which features a shared tree may split on."""

import numpy as np

from ..._trees.document import Splits

# A feature is offered to every tree if it has this share of the gain of the features that matter,
# or a multiple of the mean gain. That rises as the error falls, for weak gains are then noise.
_OF_THE_LEADERS = 0.7
_ERRORS, _OF_THE_MEAN = (0.08, 0.18), (3.0, 0.6)
_RAREST_OFFER, _MEMORY = 0.05, 0.98
# A tree that gains this much less than the last one with all features may be missing some.
_STALLED = 0.25


class Offers:
    """Offers a feature to fewer trees the less it has gained, so that noise steals few splits."""

    def __init__(self, n_features: int) -> None:
        # The more features, the more trees it takes to see what each is worth.
        self._exposure = np.full(n_features, n_features**2 / 400)
        self._gain = self._exposure / n_features
        self._credit, self._n_offers = np.zeros((2, n_features))
        self._gain_with_all = 0.0
        self.offered = np.ones(n_features, bool)

    def learn_from(self, splits: Splits, error: float) -> None:
        """Trees count by the error that was left, since later ones mostly fit noise."""
        gain = splits.gain_by_feature / error
        self._gain = _MEMORY * self._gain + error * gain / (gain.sum() or 1)
        self._exposure = _MEMORY * self._exposure + error * self.offered
        self._n_offers += self.offered
        if self.offered.all():
            self._gain_with_all = gain.sum()

        worth = self._gain / self._exposure + 1e-12
        leaders, multiple = (
            np.average(worth, weights=worth),
            np.interp(error, _ERRORS, _OF_THE_MEAN),
        )
        enough = min(_OF_THE_LEADERS * leaders, multiple * worth.mean())
        rates = (worth / enough) ** 2
        # One projection can hide a feature by chance, so each gets a second and a third try soon.
        self._credit += rates.clip(np.maximum(_RAREST_OFFER, self._n_offers**-2), 1)
        self.offered = (self._credit >= 1) | (gain.sum() < _STALLED * self._gain_with_all)
        self._credit %= 1
