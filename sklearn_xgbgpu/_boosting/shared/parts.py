"""What `shared` adds to its four steps. Each part can be switched off by itself."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Parts:
    """A user switches a part off by changing the argument after its file's name.

    A measurement can switch off any of them, by replacing a field of what `of` returns.

    Attributes
    ----------
    row_sampling : the trees are fitted to a sample by residual (working_set.py; `subsample`)
    feature_sampling : weak features get fewer trees (feature_sampling.py; `colsample_bytree`)
    lookups : some rounds give each category a leaf (lookups.py; `gamma` or `min_child_weight`)
    adaptive_lambda : `reg_lambda` follows the residual (schedule.py; `reg_lambda`)
    residual_hessian : splits weigh a row by its residual (probabilities.py)
    importance : bins and lookups favour wrong rows and rare classes (working_set.py)
    """

    row_sampling: bool
    feature_sampling: bool
    lookups: bool
    adaptive_lambda: bool
    residual_hessian: bool = True
    importance: bool = True

    @classmethod
    def of(cls, params: dict[str, Any]) -> "Parts":
        """`params` are from _planning/parameters.py, which leaves out the keys of what is off."""
        return cls(
            row_sampling=params["subsample"] == "auto",
            feature_sampling=params["colsample_bytree"] == "auto",
            lookups="lookup_leaves" in params,
            adaptive_lambda="lambda_per_error" in params,
        )
