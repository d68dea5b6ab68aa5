"""How much sooner `shared` reaches the test macro recall of stabilised XGBoost.

Both get the same threads and a prior correction of 1, and neither is tuned. Times are whole fits
from a data frame, without the scoring.
"""

import argparse
import time
import warnings

import numpy as np
import xgboost
from common import DATA_HELP, blobs, header, load, macro_recall, row, timed

from sklearn_xgbgpu import XGBGPUClassifier


def xgboost_curve(train, test, max_bin, threads, cap):
    """(seconds, test macro recall) after each round."""
    began = time.perf_counter()
    classes, codes = np.unique(train["label"], return_inverse=True)
    prior = np.log(np.bincount(codes) / len(codes))
    params = {
        "objective": "multi:softprob",
        "num_class": len(classes),
        "base_score": prior.tolist(),
        "max_delta_step": 4,
        "min_child_weight": 0.01,
        "max_bin": max_bin,
        "nthread": threads,
    }
    matrix = xgboost.QuantileDMatrix(train.drop(columns="label"), codes, max_bin=max_bin)
    booster = xgboost.Booster(params, [matrix])
    seconds, curve = time.perf_counter() - began, []
    rows, margins = test.drop(columns="label"), np.zeros((len(test), len(classes)), np.float32)
    while seconds < cap:
        seconds += timed(lambda: booster.update(matrix, len(curve)))[1]
        margins = booster[len(curve) :].inplace_predict(
            rows, predict_type="margin", base_margin=margins
        )
        curve.append(
            (seconds, macro_recall(test["label"], classes[margins.argmax(axis=1)], classes))
        )
    return curve


def our_time(train, test, target, threads):
    """Finds the rounds that it takes, then times a fresh fit of that many."""
    known = test[test["label"].isin(train["label"])]
    model = XGBGPUClassifier(strategy="shared", prior_correction=1.0, n_jobs=threads, device="cpu")
    recall = (
        model.set_params(n_estimators=120).fit(train, "label", X_val=known).history_["macro_recall"]
    )
    n_rounds = int(np.argmax(recall >= min(target, recall.max()))) + 1
    model.set_params(n_estimators=n_rounds, early_stopping=False)
    _, seconds = timed(lambda: model.fit(train, "label"))
    return seconds, macro_recall(test["label"], model.predict(test), model.classes_)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cap", type=float, default=120, help="XGBoost's seconds for each set")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*never occur in training")
    XGBGPUClassifier(n_estimators=1).fit(*blobs(6000, 5, 20))  # compiles, once after installing
    header(
        "Set", "XGBoost's best", "Its time to within 0.005 (s)", "Ours", "Our time (s)", "Sooner"
    )
    for name, max_bin in (("longtail", 256), ("timezones", 1024)):
        train, _, test = load(options.data, name)
        curve = xgboost_curve(train, test, max_bin, options.threads, options.cap)
        best = max(recall for _, recall in curve)
        theirs = next(seconds for seconds, recall in curve if recall >= best - 0.005)
        ours, recall = our_time(train, test, best, options.threads)
        ratio = f"{theirs / ours:.0f}x" if recall >= best else "not reached"
        row(name, f"{best:.3f}", f"{theirs:.0f}", f"{recall:.3f}", f"{ours:.1f}", ratio)
