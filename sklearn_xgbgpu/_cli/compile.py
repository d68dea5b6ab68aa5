"""`xgbgpu compile`. Tiny fits and predictions reach each kernel with the types of real ones."""

import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from .._estimator import XGBGPUClassifier
from .._kernels import forest, jit
from .._trees.ensembles import SharedTrees
from .._trees.leaves import Leaves
from .shell import Outcome


def run() -> Outcome:
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # of rows that the user never gave
        use_every_kernel()
    if jit.not_kept:
        raise OSError(
            "No folder could keep the compiled kernels. Run this as a user who may write to the "
            "installed package, or point NUMBA_CACHE_DIR at a folder."
        )
    seconds = time.perf_counter() - began
    return Outcome({"seconds": round(seconds, 3)}, [f"The kernels are compiled: {seconds:.1f} s."])


def use_every_kernel() -> None:
    rng = np.random.default_rng(0)
    y = rng.integers(8, size=600)
    shops = y + 8 * rng.integers(20, size=len(y))
    rows = pd.DataFrame({"amount": rng.normal(y), "shop": shops.astype(str)})
    rows["note"] = [f"paid {'abcdefgh'[label] * 4}" for label in y]
    for strategy, text in (("per_class", ["note"]), ("shared", ["note"]), ("shared", [])):
        model = XGBGPUClassifier(strategy=strategy, text_features=text, n_estimators=2)
        model.set_params(backend="local", device="cpu", n_jobs=1, early_stopping=True).fit(rows, y)
        model.predict(rows)
        model.explain(rows[:1])
    # No tiny fit scans its rows, or has the wider leaves of an older model.
    trees, features = model._model.trees, np.zeros((1, model._model.schema.n_features), np.float32)
    assert isinstance(trees, SharedTrees)
    for kind in (np.int8, np.int16, np.float32):
        own = [replace(t, leaves=Leaves(t.leaves.codes.astype(kind))) for t in trees.trees]
        forest.rough_probabilities(features, forest.flattened(own, trees.intercept), None)
        model._model = replace(model._model, trees=replace(trees, trees=own))
        model.explain(rows[:1])
