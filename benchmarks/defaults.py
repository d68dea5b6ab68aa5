"""Test macro recall of the defaults that depend on XGBoost's version or on the device."""

import argparse
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import xgboost
from common import DATA_HELP, SETS, header, load, macro_recall, row, timed

from sklearn_xgbgpu import XGBGPUClassifier
from sklearn_xgbgpu._planning import parameters

SEEDS = range(3)


def fit(train, val, test, **arguments):
    model = XGBGPUClassifier(prior_correction="auto", n_jobs=1, **{"device": "cpu"} | arguments)
    model.fit(train, "label", X_val=val)
    return macro_recall(test["label"], model.predict(test), model.classes_), len(model.history_)


def over_seeds(frames, **arguments):
    recalls, rounds = np.transpose([fit(*frames, random_state=s, **arguments) for s in SEEDS])
    return f"{recalls.mean():.3f} ({recalls.min():.3f} to {recalls.max():.3f}), {rounds.mean():.0f}"


def per_class(data):
    header("Set", "XGBoost", "Macro recall", "Rounds", "Seconds")
    for name in ("payments", "timezones"):
        frames = load(data, name)
        (recall, rounds), seconds = timed(lambda f=frames: fit(*f, strategy="per_class"))
        row(name, xgboost.__version__, f"{recall:.3f}", rounds, f"{seconds:.0f}")


def gpu_defaults(data):
    """Both on the CPU."""
    resolve = parameters.resolve
    header("Set", "The CPU's defaults: recall, rounds", "A GPU's defaults")
    for name in SETS:
        frames = load(data, name)
        with patch.object(parameters, "resolve", lambda *a: resolve(*a[:5], "cuda", *a[6:])):
            as_on_a_gpu = over_seeds(frames)
        row(name, over_seeds(frames), as_on_a_gpu)


def cuda_source(data):
    """On the tests' stand-in for a GPU, which is slow, so validation has only 2,000 rows."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from emulation import emulated_gpu

    train, val, test = load(data, "payments")
    frames = train.sample(20_000, random_state=0), val.sample(2000, random_state=0), test
    header("Trees", "Numba kernels: recall, rounds", "CUDA source")
    alike = {"colsample_bynode": 1, "xgb_params": {"grow_policy": "depthwise"}}
    for title, arguments in (("each device's defaults", {}), ("the same settings", alike)):
        with emulated_gpu():
            emulated = over_seeds(frames, device="cuda", **arguments)
        row(title, over_seeds(frames, **arguments), emulated)


PARTS = {part.__name__: part for part in (per_class, gpu_defaults, cuda_source)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*never occur in training")
    for name in options.parts:
        PARTS[name](options.data)
