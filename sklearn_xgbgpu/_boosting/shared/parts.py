"""What `shared` adds to its four steps. Each part can be switched off by itself."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Parts:
    """
    Attributes
    ----------
    whitening : the projection favours rare classes (probabilities.py)
    residual_hessian : splits weigh a row by its residual (probabilities.py)
    importance : bins, samples and lookups favour wrong rows and rare classes (row_sampling.py)
    row_sampling : rows that are learned are dropped (row_sampling.py)
    split_sampling : splits are searched on a sample of a large table (grower.py)
    feature_sampling : features that have gained little get fewer trees (feature_sampling.py)
    lookups : some rounds give a large column's categories a leaf each (lookups.py)
    rate_decay : the learning rate starts higher (schedule.py)
    adaptive_lambda : `reg_lambda` follows the residual and the noise (schedule.py)
    """

    row_sampling: bool
    split_sampling: bool
    feature_sampling: bool
    lookups: bool
    rate_decay: bool
    adaptive_lambda: bool
    whitening: bool = True
    residual_hessian: bool = True
    importance: bool = True

    @classmethod
    def of(cls, params: dict[str, Any]) -> "Parts":
        """A part is off if the user has set the parameter that it would adapt."""
        return cls(
            row_sampling=params["subsample"] == "auto",
            split_sampling=params["subsample"] == "auto",
            feature_sampling=params["colsample_bytree"] == "auto",
            lookups="lookup_leaves" in params,
            rate_decay="first_learning_rate" in params,
            adaptive_lambda="lambda_per_error" in params,
        )
