"""Validation by time, refit, and a warm start with new classes, on payments."""

import argparse
import copy
import time
import warnings

import numpy as np
import pandas as pd
from common import DATA_HELP, header, load, macro_recall, row

from sklearn_xgbgpu import XGBGPUClassifier

DATE = "trans_date"


def fitted(model, rows, **validation):
    """The CPU seconds that the fit takes."""
    began = time.process_time()
    model.fit(rows, "label", **validation)
    return time.process_time() - began


def classifier(**arguments):
    return XGBGPUClassifier(device="cpu", n_jobs=1, **arguments)


def scores(model, test, known):
    predicted = model.predict(test)
    return macro_recall(test["label"], predicted, known), np.mean(predicted == test["label"])


def by_time(options):
    rows = pd.concat(load(options.data, "payments"), ignore_index=True)
    is_test = rows[DATE] > rows[DATE].quantile(0.8)
    train, test = rows[~is_test], rows[is_test]
    header("Held out", "Correction", "Reported recall", "Test recall", "Gap", "Accuracy", "Seconds")
    for name, arguments in {
        "at random": {},
        "by time": {"validation_by_time": DATE},
        "by time, refit": {"validation_by_time": DATE, "refit": True},
    }.items():
        for correction in ("auto", 0.0):
            model = classifier(prior_correction=correction, **arguments)
            seconds = fitted(model, train)
            recall, accuracy = scores(model, test, train["label"])
            figures = model.best_score_, recall, abs(model.best_score_ - recall), accuracy
            chosen = f"auto: {model.prior_correction_:g}" if correction else "none"
            row(name, chosen, *(f"{figure:.3f}" for figure in figures), f"{seconds:.0f}")


def warm_start(options):
    train, val, test = load(options.data, "payments")
    classes = np.unique(train["label"])
    withheld = np.random.default_rng(0).choice(classes, 10, replace=False)
    earlier = classifier(warm_start=True)
    fitted(earlier, train[~train["label"].isin(withheld)], X_val=val)
    n_kept = earlier.best_iteration_ + 1
    header("Fit", "Rounds run", "Test recall", "Of the ten", "Accuracy", "Seconds")
    for name, model in {
        "fresh": classifier(),
        "warm start": copy.deepcopy(earlier),
        "warm start, one more round": earlier.set_params(n_estimators=n_kept + 1),
    }.items():
        seconds = fitted(model, train, X_val=val)
        recall, accuracy = scores(model, test, classes)
        figures = recall, scores(model, test, withheld)[0], accuracy
        n_run = len(model.history_) - n_kept * model.warm_start
        row(name, n_run, *(f"{figure:.3f}" for figure in figures), f"{seconds:.1f}")


if __name__ == "__main__":
    parts = {"time": by_time, "warm": warm_start}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".* never occur in training")
    fitted(classifier(n_estimators=3), load(options.data, "payments")[1])  # loads the kernels
    for part in options.parts:
        parts[part](options)
