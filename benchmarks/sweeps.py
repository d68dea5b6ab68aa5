"""GridSearchCV: memory over a lake beside pandas, and twelve candidates beside XGBClassifier."""

import argparse
import tempfile
import warnings

import numpy as np
import pandas as pd
import xgboost
from common import DATA_HELP, header, in_new_process, load, peak_growth, row, timed
from features import Encoding
from scale import new, with_text, write_lake
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from sklearn_xgbgpu import open_source


def small_sweep(lake, threads, is_lazy):
    search = GridSearchCV(new(threads, n_estimators=2), {"max_depth": [3, 5]}, cv=2, refit=False)

    def run():
        if is_lazy:
            return search.fit(*open_source(lake).split_label("label"))
        X = pd.read_parquet(lake)
        return search.fit(X, X.pop("label"))

    (_, seconds), peak = peak_growth(lambda: timed(run))
    return peak, seconds, search.cv_results_["mean_test_score"]


def memory(options):
    header("5,000,000 rows, 30 numbers and 8 texts, 12 classes", "Peak (MB)", "Seconds", "Scores")
    with tempfile.TemporaryDirectory() as lake:
        write_lake(options.data, lake, 5_000_000, 12, with_text)
        for title, is_lazy in (("path", True), ("pandas", False)):
            peak, seconds, scores = in_new_process(small_sweep, lake, options.threads, is_lazy)
            row(title, f"{peak / 1e6:,.0f}", f"{seconds:.0f}", scores.round(6).tolist())


def twelve(options):
    """Both train on `train` and are scored on `val`, with the same grid."""
    train, val, _ = load(options.data, "payments")
    rows = pd.concat([train, val[val["label"].isin(train["label"])]], ignore_index=True)
    folds = PredefinedSplit(np.where(rows.index < len(train), -1, 0))
    grid = {"max_depth": [6, 8], "learning_rate": [0.3, 0.5], "colsample_bynode": [0.5, 0.75, 1]}

    def search(model, X, y):
        return GridSearchCV(model, grid, scoring="recall_macro", cv=folds, refit=False).fit(X, y)

    def ours():
        return search(
            new(options.threads, n_estimators=options.rounds),
            *open_source(rows).split_label("label"),
        )

    def theirs():
        encoding = Encoding(rows)
        types = np.where(encoding.n_categories, "c", "q").tolist()
        stable = {"max_delta_step": 4, "min_child_weight": 0.01}
        common = {"n_estimators": options.xgboost_rounds, "n_jobs": options.threads}
        model = xgboost.XGBClassifier(
            feature_types=types, enable_categorical=True, **stable, **common
        )
        return search(model, encoding.features(rows), encoding.labels)

    header("payments", "Seconds", "Best macro recall")
    for title, run in (("XGBGPUClassifier", ours), ("XGBClassifier, stabilised", theirs)):
        found, seconds = timed(run)
        row(title, f"{seconds:.0f}", f"{found.best_score_:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument(
        "--parts", nargs="+", choices=["memory", "twelve"], default=["memory", "twelve"]
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=32)
    parser.add_argument("--xgboost-rounds", type=int, default=6, help="its default is 100")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Recall is ill-defined")
    for part in options.parts:
        {"memory": memory, "twelve": twelve}[part](options)
