"""XGBoost and LightGBM, trained a round at a time from a data frame."""

import numpy as np
import pandas as pd
import xgboost

from sklearn_xgbgpu._utils import xgboost_version


class Encoding:
    """What a user does before either library: codes for labels, categories and dates."""

    def __init__(self, train, most_categories):
        self.classes, self.labels = np.unique(train["label"], return_inverse=True)
        self.log_shares = np.log(np.bincount(self.labels) / len(train))
        self.categories = {
            name: pd.Index(column.dropna().unique()).sort_values()
            for name, column in train.drop(columns="label").items()
            if pd.api.types.is_string_dtype(column.dropna())
        }
        self.is_categorical = [
            name in self.categories and len(self.categories[name]) <= most_categories
            for name in train.columns.drop("label")
        ]
        self.max_bin = 1024 if len(self.is_categorical) <= 20 else 256

    def features(self, frame):
        columns = []
        for name, column in frame.drop(columns="label").items():
            if name in self.categories:
                codes = self.categories[name].get_indexer(column)
                column = np.where(codes < 0, np.nan, codes)
            elif not pd.api.types.is_numeric_dtype(column):
                column = (pd.to_datetime(column) - pd.Timestamp(0)) / pd.Timedelta(days=1)
            columns.append(np.asarray(column, np.float32))
        return np.column_stack(columns)


class StockXGBoost:
    candidates = ({},)

    def __init__(self, train, threads, most_categories=np.inf, **tuned):
        self.encoding = encoding = Encoding(train, most_categories)
        params = {"objective": "multi:softprob", "num_class": len(encoding.classes)}
        params |= {"nthread": threads, "max_bin": 256, **self.settings(encoding), **tuned}
        self._matrix = xgboost.QuantileDMatrix(
            encoding.features(train),
            encoding.labels,
            feature_types=["c" if is_set else "q" for is_set in encoding.is_categorical],
            enable_categorical=True,
            max_bin=params["max_bin"],
            nthread=threads,
        )
        self._booster = xgboost.Booster(params, [self._matrix])

    def settings(self, encoding):
        return {}

    def step(self, index):
        self._booster.update(self._matrix, index)
        self._newest = None

    def add_newest(self, index, features, margins):
        self._newest = self._newest or self._booster[index:]
        start = margins if index else None
        margins[:] = self._newest.inplace_predict(
            features, predict_type="margin", base_margin=start
        )

    def predictor(self, n_rounds):
        """A function from features to margins, and the model's bytes."""
        booster = self._booster[:n_rounds]
        return lambda X: booster.inplace_predict(X, predict_type="margin"), len(booster.save_raw())


class StabilisedXGBoost(StockXGBoost):
    candidates = ({}, {"colsample_bynode": 0.5}, {"max_depth": 8, "most_categories": 1000})

    def settings(self, encoding):
        return {
            "base_score": encoding.log_shares.tolist(),
            "learning_rate": 0.5 if xgboost_version.VERSION >= (3, 5) else 0.3,
            "max_cat_to_onehot": 4,
            "max_delta_step": 4,
            "min_child_weight": 0.01,
            "max_bin": encoding.max_bin,
        }


class MultiOutputTree(StabilisedXGBoost):
    def __init__(self, train, threads, **tuned):
        if train.shape[1] > 20:  # deeper trees' histograms would take over 14 GB
            tuned["max_depth"] = 6
        super().__init__(train, threads, **tuned)

    def settings(self, encoding):
        # Its histograms have a column for each class, so its bins stay at 256.
        own = {"multi_strategy": "multi_output_tree", "min_child_weight": 1e-4, "max_bin": 256}
        return super().settings(encoding) | own


class LightGBM:
    candidates = ({}, {"feature_fraction_bynode": 0.5}, {"num_leaves": 63, "most_categories": 1000})

    def __init__(self, train, threads, most_categories=np.inf, **tuned):
        import lightgbm

        self.encoding = encoding = Encoding(train, most_categories)
        self._threads = threads
        params = {"objective": "multiclass", "num_class": len(encoding.classes), "verbosity": -1}
        params |= {"learning_rate": 0.3, "lambda_l2": 1, "max_delta_step": 4}
        params |= {"max_bin": encoding.max_bin - 1, "num_threads": threads, **tuned}
        rows = lightgbm.Dataset(
            encoding.features(train),
            encoding.labels,
            categorical_feature=np.flatnonzero(encoding.is_categorical).tolist(),
            params=params,
        )
        self._booster = lightgbm.Booster(params, rows)

    def step(self, index):
        self._booster.update()

    def _margins(self, features, first, n_rounds):
        return self._booster.predict(
            features, first, n_rounds, raw_score=True, num_threads=self._threads
        )

    def add_newest(self, index, features, margins):
        margins += self._margins(features, index, 1)

    def predictor(self, n_rounds):
        size = len(self._booster.model_to_string(n_rounds))
        return lambda X: self._margins(X, 0, n_rounds), size


PEERS = {
    "stabilised XGBoost": StabilisedXGBoost,
    "LightGBM": LightGBM,
    "stock XGBoost": StockXGBoost,
    "multi_output_tree": MultiOutputTree,
}
