"""The peers, each with the settings that it starts from and those that its search tries.

A peer is a generator. After each round, tree or epoch it gives the seconds that it has trained
for, and its margins on the table's `held` rows. It is not charged for those.
"""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xgboost
from common import Stopwatch
from network import network
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier


def xgboost_trees(table, threads, _, most_categories, **settings):
    with (watch := Stopwatch()):
        shares = np.bincount(table.labels) / len(table.labels)
        params = {"objective": "multi:softprob", "num_class": len(shares), "nthread": threads}
        params |= {"base_score": np.log(shares).tolist(), "max_cat_to_onehot": 4, **settings}
        if n_projected := params.pop("projected_columns", None):
            params["multi_projection_ratio"] = min(1, n_projected / len(shares))
        matrix = xgboost.QuantileDMatrix(
            table.features,
            table.labels,
            feature_types=np.where(table.is_categorical(most_categories), "c", "q").tolist(),
            enable_categorical=True,
            max_bin=params["max_bin"],
            nthread=threads,
        )
        booster = xgboost.Booster(params, [matrix])
    margins = None
    for index in itertools.count():
        with watch:
            booster.update(matrix, index)
        newest = booster[index:]
        margins = newest.inplace_predict(table.held, predict_type="margin", base_margin=margins)
        yield watch.seconds, margins


def lightgbm_trees(table, threads, _, most_categories, **settings):
    import lightgbm

    with (watch := Stopwatch()):
        params = {"objective": "multiclass", "num_class": table.labels.max() + 1, "verbosity": -1}
        params |= {"num_threads": threads, **settings}
        categorical = np.flatnonzero(table.is_categorical(most_categories)).tolist()
        rows = lightgbm.Dataset(table.features, table.labels, categorical_feature=categorical)
        booster = lightgbm.Booster(params, rows)
    margins = 0
    for index in itertools.count():
        with watch:
            if booster.update():
                return
        margins += booster.predict(table.held, index, 1, raw_score=True, num_threads=threads)
        yield watch.seconds, margins


def catboost_trees(table, threads, limit, most_categories, **settings):
    """It cannot be stepped, so it trains until its limit, and is then replayed."""
    import catboost
    import pandas as pd

    began, times = time.perf_counter(), []
    categorical = np.flatnonzero(table.is_categorical(most_categories)).tolist()

    def pool(features, labels=None):
        if categorical:
            features = pd.DataFrame(features)
            features[categorical] = features[categorical].fillna(-1).astype(int)
        return catboost.Pool(features, labels, cat_features=categorical)

    class Timer:
        def after_iteration(self, info):
            times.append(time.perf_counter() - began)
            return times[-1] < limit and info.metrics["learn"]["MultiClass"][-1] > 0.002

    options = {"thread_count": threads, "verbose": False, "allow_writing_files": False}
    model = catboost.CatBoostClassifier(2000, one_hot_max_size=255, **options, **settings)
    model.fit(pool(table.features, table.labels), callbacks=[Timer()])
    stages = model.staged_predict(pool(table.held), "RawFormulaVal", thread_count=threads)
    yield from zip(times, stages, strict=False)


def extra_trees(table, threads, _, **settings):
    """A few trees at a time, since hundreds with every class in each node fit in no memory."""

    def filled(features):
        values = features.data if sparse.issparse(features) else features
        np.nan_to_num(values, copy=False, nan=-1e9)
        return features

    with (watch := Stopwatch()):
        features = filled(table.features)
        features = features.tocsc() if sparse.issparse(features) else features
    held, votes = filled(table.held), np.float32(1e-6)
    for seed in range(1000 // threads):
        with watch:
            trees = ExtraTreesClassifier(threads, n_jobs=threads, random_state=seed, **settings)
            trees.fit(features, table.labels)
        votes = votes + trees.predict_proba(held).astype(np.float32)
        yield watch.seconds, np.log(votes)


class Peer(NamedTuple):
    """The search tries `changes` in order, and keeps each that raises the validation recall.

    `patience` is in rounds. `packages` are those whose versions a result depends on.
    """

    fit: Callable
    packages: tuple[str, ...]
    is_boosting: bool
    patience: float
    start: dict
    changes: list[dict]


_COLUMNS = {"most_categories": 1000, "text": "components"}
_OTHER_COLUMNS = [{"text": "words"}, {"text": None}, {"most_categories": 0}]
_XGBOOST = {"colsample_bynode": 0.5, "max_bin": 256, "max_delta_step": 4, **_COLUMNS}
_NETWORK = {"quantiles": True, "dropout": 0.15, "epochs": 30, "rate": 3e-3, "decay": 0.01}
PEERS = {
    "XGBoost, per class": Peer(
        xgboost_trees,
        ("xgboost",),
        *(True, 20),
        {"learning_rate": 0.7, "max_depth": 6, "min_child_weight": 0.01, **_XGBOOST},
        [
            *_OTHER_COLUMNS,
            {"learning_rate": 0.3},
            {"max_depth": 9},
            {"max_depth": 3},
            {"max_bin": 1024},
            {"colsample_bynode": 0.2},
            {"reg_lambda": 0.2},
        ],
    ),
    "XGBoost, projected": Peer(
        xgboost_trees,
        ("xgboost",),
        *(True, 40),
        {"multi_strategy": "multi_output_tree", "projected_columns": 3, "learning_rate": 1}
        | {"max_depth": 8, "min_child_weight": 0, "reg_lambda": 0.3, **_XGBOOST},
        [
            *_OTHER_COLUMNS,
            {"learning_rate": 0.4},
            {"max_depth": 11},
            {"max_depth": 5},
            {"max_bin": 1024},
            {"projected_columns": 8},
            {"reg_lambda": 2},
        ],
    ),
    "LightGBM": Peer(
        lightgbm_trees,
        ("lightgbm",),
        *(True, 20),
        {"learning_rate": 0.3, "num_leaves": 31, "lambda_l2": 1, "max_delta_step": 4}
        | {"feature_fraction_bynode": 0.5, **_COLUMNS},
        [
            *_OTHER_COLUMNS,
            {"learning_rate": 0.1},
            {"num_leaves": 127},
            {"num_leaves": 8},
            {"max_bin": 1023},
            {"min_data_in_leaf": 3},
            {"extra_trees": True},
        ],
    ),
    "CatBoost": Peer(
        catboost_trees,
        ("catboost",),
        *(True, 100),
        {"learning_rate": 0.3, "depth": 6, "border_count": 64}
        | {"most_categories": 255, "text": "components"},
        [
            {"text": None},
            {"most_categories": 0},
            {"most_categories": 10**6},
            {"learning_rate": 0.1},
            {"depth": 8},
            {"border_count": 254},
            {"rsm": 0.25},
            {"grow_policy": "Depthwise"},
            {"l2_leaf_reg": 0.3},
        ],
    ),
    "extra trees": Peer(
        extra_trees,
        (),
        *(False, 100),
        {"max_features": "sqrt", "text": "components"},
        [
            {"text": "words"},
            {"text": None},
            {"max_features": 0.33},
            {"max_features": 0.7},
            {"min_samples_leaf": 2},
            {"min_samples_leaf": 5},
            {"min_samples_leaf": 15},
            {"class_weight": "balanced"},
            {"criterion": "entropy"},
        ],
    ),
    "TF-IDF, linear": Peer(
        network,
        ("torch._dynamo",),
        *(False, np.inf),
        _NETWORK | {"layers": 0, "width": 0, "rate": 0.03, "epochs": 10},
        [
            {"quantiles": False},
            {"rate": 0.01},
            {"rate": 0.1},
            {"epochs": 30},
            {"epochs": 4},
            {"dropout": 0},
            {"dropout": 0.5},
            {"decay": 0},
            {"decay": 0.1},
        ],
    ),
    "neural network": Peer(
        network,
        ("torch._dynamo",),
        *(False, np.inf),
        _NETWORK | {"layers": 2, "width": 256},
        [
            {"quantiles": False},
            {"dropout": 0},
            {"dropout": 0.4},
            {"epochs": 10},
            {"epochs": 100},
            {"layers": 1},
            {"layers": 3},
            {"width": 512},
            {"rate": 0.01},
        ],
    ),
}
