"""Validation by time, and refit, on payments."""

import argparse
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".* never occur in training")
    fitted(classifier(n_estimators=3), load(options.data, "payments")[1])  # loads the kernels
    by_time(options)
