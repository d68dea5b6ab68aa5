"""On a GPU: the plan beside real VRAM, and speed and recall beside stock XGBoost and the CPU."""

import argparse
import sys

import memory
import numpy as np
import xgboost
from common import blobs, header, macro_recall, row, timed

from sklearn_xgbgpu import XGBGPUClassifier
from sklearn_xgbgpu._planning import devices


def stock_xgboost(X, y, X_test, n_rounds):
    """With the limits that keep it from diverging, and the same prior correction."""
    import cupy

    prior = np.log(np.bincount(y) / len(y))
    params = {
        "objective": "multi:softprob",
        "num_class": len(prior),
        "device": "cuda",
        "base_score": prior.tolist(),
        "max_delta_step": 4,
        "min_child_weight": 0.01,
    }
    booster, seconds = timed(
        lambda: xgboost.train(params, xgboost.QuantileDMatrix(cupy.asarray(X), y), n_rounds)
    )
    margins = booster.inplace_predict(cupy.asarray(X_test), predict_type="margin").get()
    return (margins - prior).argmax(axis=1), seconds


def speed(n_rows, n_classes):
    (X, y), (X_test, y_test) = blobs(n_rows, 38, n_classes), blobs(200_000, 38, n_classes, draw=2)
    for device in ("cuda", "cpu"):  # compile the kernels, which happens once after installing
        XGBGPUClassifier(n_estimators=1, device=device).fit(*blobs(6000, 5, 20))

    def report(name, n_rounds, predicted, seconds):
        row(name, n_rounds, f"{seconds:.1f}", f"{macro_recall(y_test, predicted, y):.3f}")

    print(f"\n{n_rows:,} rows, 38 features, {n_classes} classes")
    header("System", "Rounds", "Whole fit (s)", "Test macro recall")
    for n_rounds in (10, 30):
        report("XGBoost, GPU", n_rounds, *stock_xgboost(X, y, X_test, n_rounds))
    for strategy, device, n_rounds in [
        ("per_class", "cuda", 10),
        ("shared", "cuda", 100),
        ("shared", "cuda", 400),
        ("shared", "cpu", 100),
    ]:
        model = XGBGPUClassifier(
            strategy=strategy,
            device=device,
            n_estimators=n_rounds,
            prior_correction=1.0,
            early_stopping=False,
        )
        _, seconds = timed(lambda model=model: model.fit(X, y))
        report(
            f"`{strategy}`, {device.replace('cuda', 'gpu').upper()}",
            n_rounds,
            model.predict(X_test),
            seconds,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--classes", type=int, default=400)
    options = parser.parse_args()
    if problem := devices.why_no_cuda() or (not devices.has_cupy() and "CuPy is not installed."):
        sys.exit(f"NOT RUN ON A GPU: {problem}")
    print(devices.visible_gpus()[0].name, "with XGBoost", xgboost.__version__)
    memory.report("cuda")
    speed(options.rows, options.classes)
