"""XGBoost's part of a shared tree: the bins, the columns on offer, and the splits."""

import math
from functools import partial
from typing import Any

import numpy as np
import xgboost

from ..._planning import host
from ..._planning.parameters import searched_share
from ..._trees import document
from ..strategy import Materials
from .feature_sampling import Offers
from .row_sampling import Sample

_NOT_FOR_SPLITS = (
    "learning_rate",
    "first_learning_rate",
    "reg_lambda",
    "lambda_per_error",
    "noisy_lambda",
    "lookup_leaves",
    "reg_alpha",
    "max_delta_step",
)
# Bin edges come from about this many rows a bin, or this many in all if that is more.
_SKETCHED_ROWS_A_BIN, _FEWEST_SKETCHED_ROWS = 64, 2**15
# A node chooses among this many of its tree's features, as far as these shares of them allow.
_FEATURES_A_NODE, _SHARES_A_NODE = 5, (0.33, 0.8)


class Grower:
    def __init__(self, materials: Materials, sample: Sample) -> None:
        self._materials, self._sample, self._params = materials, sample, materials.params
        self._offers = Offers(materials.schema.n_features)
        self._importance: Any = None
        self._built: tuple[xgboost.DMatrix, xgboost.Booster] | None = None
        self._n_binnings = 0
        # If the matrix has only some of the rows: their positions, and how many each stands for.
        self._searched: tuple[Any, Any] | None = None

    def learn_from(self, splits: document.Splits, error: float) -> None:
        self._offers.learn_from(splits, error)

    def rebin(self, importance: Any) -> None:
        """The rows have changed. The next tree gets bins of equal `importance`."""
        self._importance, self._built = importance, None
        self._n_binnings += 1

    def grow(self, round_index: int, gradient: Any, hessian: Any, error: float) -> document.Splits:
        matrix, booster = self._built = self._built or self._build()
        booster.set_param(
            {
                "seed": (self._params["seed"] + round_index * 7919) % 2**31,
                "gamma": self._params["gamma"] / self._sample.mean_weight / error,
                **self._offer(matrix),
            }
        )
        if self._searched is not None:
            positions, boosts = self._searched
            gradient, hessian = gradient[positions] * boosts, hessian[positions] * boosts
        n_grown = booster.num_boosted_rounds()
        booster.boost(matrix, n_grown, grad=gradient, hess=hessian)
        [grown] = document.tree_documents(booster[n_grown:].save_raw())
        return document.Splits.from_document(grown)

    def _offer(self, matrix: xgboost.DMatrix) -> dict[str, float]:
        """XGBoost takes no list of features, but draws by weight and rounds the count down."""
        offered, params = self._offers.offered, self._params
        if params["colsample_bytree"] == "auto":
            a_tree = int(offered.sum())
        else:
            offered = np.ones_like(offered)
            a_tree = max(1, int(params["colsample_bytree"] * len(offered)))
        matrix.set_info(feature_weights=np.where(offered, 1e9, 1e-6))
        per_node = "colsample_by" + (
            "level" if params.get("colsample_bylevel") == "auto" else "node"
        )
        if params[per_node] == "auto":
            least, most = (share * a_tree for share in _SHARES_A_NODE)
            a_node = math.ceil(min(max(_FEATURES_A_NODE, least), most))
        else:
            a_node = math.ceil(params[per_node] * a_tree)
        return {
            "colsample_bytree": min(1.0, (a_tree + 0.5) / len(offered)),
            per_node: min(1.0, (a_node + 0.5) / a_tree),
        }

    def _matrix(self, relative: Any, searched: Any) -> xgboost.DMatrix:
        materials, sample, rows = self._materials, self._sample, self._sample.rows
        n_sketched = max(_FEWEST_SKETCHED_ROWS, _SKETCHED_ROWS_A_BIN * self._params["max_bin"])
        # A sample of sparse rows would miss most of the features.
        if searched is None and (sample.n_rows < 2 * n_sketched or materials.schema.is_sparse):
            return materials.matrices.build(rows, relative)
        expected = relative * np.float32(n_sketched / sample.n_rows)
        drawn = sample.draw(expected, "bins", self._n_binnings)
        few = rows.take(drawn, expected[drawn].clip(1, None))
        bins = materials.matrices.build(few, few.weights)
        if searched is not None:
            rows = rows.take(searched, rows.weights[searched])
        return materials.matrices.build(rows, bins=bins)

    def _draw_searched(self, relative: Any, share: float) -> Any:
        """Half of a row's chance goes by its importance, which may change before the next draw."""
        self._searched = None
        if share == 1:
            return None
        chances = ((1 + relative) * np.float32(share / 2)).clip(None, 1)
        drawn = self._sample.draw(chances, "splits", self._n_binnings)
        self._searched = drawn, 1 / chances[drawn]
        return drawn

    def _build(self) -> tuple[xgboost.DMatrix, xgboost.Booster]:
        materials, sample = self._materials, self._sample
        if materials.place.device == "cpu" and len(sample.rows) >= host.ROWS_WORTH_A_TRIM:
            host.return_freed_memory()  # the last matrix, and what thinning took
        relative, self._importance = self._importance, None
        relative *= np.float32(sample.n_rows / materials.place.sum_of_rows(relative))
        share = searched_share(self._params, sample.n_rows, materials.schema.is_sparse)
        build = partial(self._matrix, relative, self._draw_searched(relative, share))
        matrix = materials.matrices.first(build, share) if self._n_binnings == 1 else build()
        ours = {*_NOT_FOR_SPLITS, *(name for name, v in self._params.items() if v == "auto")}
        params = {name: value for name, value in self._params.items() if name not in ours}
        params["min_child_weight"] /= sample.mean_weight
        return matrix, materials.new_booster(params | {"base_score": 0}, matrix)
