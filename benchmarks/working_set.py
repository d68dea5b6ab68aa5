"""What a working set of a quarter of the rows costs on real sets, also with mislabelled rows."""

import argparse
import time
from unittest.mock import patch

import numpy as np
from common import DATA_HELP, header, load, macro_recall, row

from sklearn_xgbgpu import XGBGPUClassifier
from sklearn_xgbgpu._boosting.shared.working_set import WorkingSet
from sklearn_xgbgpu._planning import shared_recipe


def scores(train, val, test, size, seed):
    """Test macro recall and accuracy, CPU seconds, and the positions of the last draw."""
    model = XGBGPUClassifier(prior_correction=1, n_jobs=1, device="cpu", random_state=seed)
    draws, take, began = [], WorkingSet._take, time.process_time()
    with (
        patch.object(shared_recipe, "working_sizes", lambda *_: (size,)),
        patch.object(WorkingSet, "_take", lambda s, at, p: draws.append(at) or take(s, at, p)),
    ):
        model.fit(train, "label", X_val=val)
    seconds, predicted = time.process_time() - began, model.predict(test.drop(columns="label"))
    recall = macro_recall(test["label"], predicted, train["label"])
    return (recall, (predicted == test["label"]).mean(), seconds), draws and draws[-1]


def compare(options, name, noise):
    train, val, test = load(options.data, name)
    rng, labels = np.random.default_rng(0), train["label"].to_numpy()
    is_random = rng.random(len(train)) < noise
    train["label"] = np.where(is_random, rng.choice(np.unique(labels), len(train)), labels)
    cells = []
    for size in (len(train), len(train) // 4):
        runs = [scores(train, val, test, size, seed) for seed in range(options.seeds)]
        recall, accuracy, seconds = np.mean([each for each, _ in runs], axis=0)
        cells.append(f"{recall:.4f}, {accuracy:.4f}, {seconds:.0f}")
    share = np.mean([is_random[drawn].mean() for _, drawn in runs])
    row(name, f"{noise:.0%}", *cells, f"{share:.0%}" if noise else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--sets", nargs="+", default=["payments", "flights", "usda_food"])
    parser.add_argument("--noise", nargs="+", type=float, default=[0, 0.05])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    sizes = "All rows: recall, accuracy, seconds", "A quarter"
    header("Set", "Random labels", *sizes, "Their share of the last draw")
    for name in options.sets:
        for noise in options.noise:
            compare(options, name, noise)
