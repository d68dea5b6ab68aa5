"""`xgbgpu compile`. Tiny fits and predictions reach each kernel with the types of real ones."""

import time
import warnings

import numpy as np
import pandas as pd

from .._estimator import XGBGPUClassifier
from .._kernels import jit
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
    for strategy, text in (("shared", ["note"]), ("shared", []), ("per_class", ["note"])):
        model = XGBGPUClassifier(strategy=strategy, text_features=text, n_estimators=2)
        model.set_params(backend="local", device="cpu", n_jobs=1, early_stopping=True).fit(rows, y)
        for some in (rows[:1], rows):
            model.predict(some)
            model.predict_proba(some)
            model.explain(some)
