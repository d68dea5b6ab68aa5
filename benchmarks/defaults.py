"""The defaults under each version of XGBoost, on each device, and on two threads."""

import argparse
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xgboost
from common import DATA_HELP, SETS, header, load, macro_recall, row
from runs import load_kernels, our_fit

from sklearn_xgbgpu import XGBGPUClassifier
from sklearn_xgbgpu._planning import parameters

SEEDS = range(3)


def fit(train, val, test, **arguments):
    model = XGBGPUClassifier(prior_correction="auto", n_jobs=1, **{"device": "cpu"} | arguments)
    model.fit(train, "label", X_val=val)
    return macro_recall(test["label"], model.predict(test), model.classes_), len(model.history_)


def summary(fits):
    recalls, rounds = np.transpose(list(fits))
    return f"{recalls.mean():.3f} ({recalls.min():.3f} to {recalls.max():.3f}), {rounds.mean():.0f}"


def over_seeds(frames, **arguments):
    return summary(fit(*frames, random_state=seed, **arguments) for seed in SEEDS)


def per_class(data):
    """One split of payments is noisy, so its training and validation rows are also split anew."""
    header("Set", f"XGBoost {xgboost.__version__}: macro recall", "Rounds")
    for name in ("payments", "timezones"):
        recall, rounds = fit(*load(data, name), strategy="per_class")
        row(name, f"{recall:.3f}", rounds)
    pool = pd.concat(load(data, "payments")[:2], ignore_index=True)
    shuffles = (pool.sample(frac=1, random_state=seed) for seed in range(4))
    splits = ((rows[:65_000], rows[65_000:82_000], rows[82_000:]) for rows in shuffles)
    row("payments, four new splits", summary(fit(*each, strategy="per_class") for each in splits))


def gpu_defaults(data):
    """Both on the CPU."""
    resolve = parameters.resolve
    header("Set", "The CPU's defaults: recall, rounds", "A GPU's defaults")
    for name in SETS:
        frames = load(data, name)
        with patch.object(
            parameters, "resolve", lambda *a, **k: resolve(*a, **k | {"device": "cuda"})
        ):
            as_on_a_gpu = over_seeds(frames)
        row(name, over_seeds(frames), as_on_a_gpu)


def cuda_source(data):
    """On the tests' stand-in for a GPU, which is slow, so validation has only 2,000 rows."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from emulation import emulated_gpu

    train, val, test = load(data, "payments")
    frames = train.sample(20_000, random_state=0), val.sample(2000, random_state=0), test
    header("Trees", "Numba kernels: recall, rounds", "CUDA source")
    alike = {"xgb_params": {"grow_policy": "depthwise"}}
    for title, arguments in (("each device's defaults", {}), ("the same settings", alike)):
        with emulated_gpu():
            emulated = over_seeds(frames, device="cuda", **arguments)
        row(title, over_seeds(frames, **arguments), emulated)


def threads(data):
    """Run it on an idle machine."""
    load_kernels()
    header("Set", "One thread: seconds, rounds", "Two", "Faster, for as many rounds")
    for name in ("usda_food", "longtail"):
        one, two = runs = [our_fit(load(data, name), 0, n_threads) for n_threads in (1, 2)]
        last = min(len(run["curve"]) for run in runs) - 1
        cells = (f"{run['seconds']:.1f}, {len(run['curve'])}" for run in runs)
        row(name, *cells, f"{one['curve'][last][0] / two['curve'][last][0]:.2f}x")


PARTS = {part.__name__: part for part in (per_class, gpu_defaults, cuda_source, threads)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*never occur in training")
    for name in options.parts:
        PARTS[name](options.data)
