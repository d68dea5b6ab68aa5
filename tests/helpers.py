"""Data and policies for the tests. Cluster workers import this module too."""

import os
import signal
import threading
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xgboost
from sklearn.callback import FitCallback
from sklearn.metrics import recall_score

from sklearn_xgbgpu import StoppingPolicy, XGBGPUClassifier
from sklearn_xgbgpu._backends.base import Request
from sklearn_xgbgpu._backends.local import local_session
from sklearn_xgbgpu._planning import devices
from sklearn_xgbgpu._utils import xgboost_version


def make_arrays(n_rows=1200, n_classes=12, n_features=6, seed=0):
    """Overlapping classes with a long tail. The seed changes the rows and not the classes."""
    centres = np.random.default_rng(n_classes).normal(0, 1.5, (n_classes, n_features))
    rng = np.random.default_rng(seed + 100)
    shares = 1 / np.arange(1, n_classes + 1)
    y = rng.choice(n_classes, n_rows, p=shares / shares.sum())
    y[:n_classes] = np.arange(n_classes)
    return (centres[y] + rng.normal(size=(n_rows, n_features))).astype(np.float32), y


def make_frame(n_rows=1200, n_classes=12, seed=0):
    """Numbers, missing values, a small and a large text column, a date, and text labels."""
    X, y = make_arrays(n_rows, n_classes, 4, seed)
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(X.astype(float), columns=["amount", "b", "c", "d"])
    frame["b"] = frame["b"].mask(rng.random(n_rows) < 0.1)
    frame["shop"] = [f"shop {k}" for k in (y + rng.integers(2, size=n_rows)) % 9]
    frame["card"] = [f"card {k}" for k in y * 30 + rng.integers(45, size=n_rows)]
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        y * 3 + rng.integers(20, size=n_rows), "D"
    )
    return frame.assign(label=[f"class {k:02d}" for k in y])


def make_shops(n_rows, seed=0):
    """Each of 300 shops deals in four of 20 classes, which no order of the shops can express."""
    favourites = np.random.default_rng(0).integers(20, size=(300, 4))
    rng = np.random.default_rng(seed + 1)
    shops = rng.integers(300, size=n_rows)
    labels = favourites[shops, rng.integers(4, size=n_rows)]
    amounts = labels % 3 + rng.integers(3, size=n_rows)
    return pd.DataFrame({"shop": shops.astype(str), "amount": amounts, "label": labels})


def make_notes(n_rows=900, n_classes=12, seed=0):
    """Texts that never repeat name a pair of classes, and only the amount tells those two apart."""
    words = ["".join(each) for each in np.random.default_rng(0).choice(list("aeioubkrst"), (99, 6))]
    rng = np.random.default_rng(seed + 1)
    y = rng.integers(n_classes, size=n_rows)
    notes = [
        f"{words[k // 2 * 3 + rng.integers(3)]} {words[rng.integers(60, 99)]} {seed}{index:05d}"
        for index, k in enumerate(y)
    ]
    return pd.DataFrame({"note": notes, "amount": y % 2 + rng.random(n_rows) / 2, "label": y})


def classifier(**arguments):
    return XGBGPUClassifier(**{"n_estimators": 6, **arguments})


def resumable_sampling():
    """XGBoost 3.2 seeds its samplers once, so a continued fit draws differently there."""
    return {"colsample_bynode": 1} if xgboost_version.VERSION < (3, 4) else {"subsample": 0.8}


def exact_macro_recall(truth, predicted, weights=None):
    labels = np.unique(truth)
    return recall_score(truth, predicted, labels=labels, average="macro", sample_weight=weights)


def write_files(frame, folder, shares=(0.55, 0.05, 0.4), row_group_size=200):
    """Uneven Parquet files, in row order."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    ends = np.round(np.cumsum([0, *shares]) * len(frame)).astype(int)
    for index in range(len(shares)):
        part = frame.iloc[ends[index] : ends[index + 1]]
        part.to_parquet(Path(folder, f"part-{index}.parquet"), row_group_size=row_group_size)
    return str(folder)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)


def process_and_gpus(workspace, partitions):
    return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]


def where_it_ran(model, X, y):
    """A scorer, so it runs in the trial."""
    with local_session(Request()) as session:
        threads = session.workers[0].threads
    return {
        "accuracy": model.score(X, y),
        "is_local": model.backend_ == "local",
        "threads": threads,
    }


def _fake_gpus():
    listed = os.environ.get("CUDA_VISIBLE_DEVICES") or "GPU-fake-a,GPU-fake-b"
    return [devices.Gpu(uuid, "Fake", 2**30) for uuid in listed.split(",")]


_FAKE_GPUS = patch.multiple(devices, visible_gpus=_fake_gpus, why_no_cuda=lambda: None)
_faking, _fakers = threading.Lock(), []


def hold_a_fake_gpu(folder):
    """The GPU that a local fit would get, and from when to when. Threads share one patch."""
    (folder / f"{os.getpid()} {threading.get_ident()}").touch()
    wait_until(lambda: len(list(folder.iterdir())) > 1, 120)  # a new process comes late
    with _faking:
        if not _fakers:
            _FAKE_GPUS.start()
        _fakers.append(folder)
    try:
        with local_session(Request("cuda")) as session:
            began = time.monotonic()
            time.sleep(0.2)
            return session.workers[0].gpu.uuid, began, time.monotonic()
    finally:
        with _faking:
            _fakers.pop()
            if not _fakers:
                _FAKE_GPUS.stop()


class KeepLast(StoppingPolicy):
    needs_validation = False

    def should_stop(self, history):
        return False

    def best_round(self, history):
        return len(history) - 1


class Slow(KeepLast):
    """Leaves time for checkpoints and progress to reach the driver."""

    def __init__(self, seconds=0.2):
        self.seconds = seconds

    def should_stop(self, history):
        time.sleep(self.seconds)
        return False


def loads_a_model(counts=None):
    """As a metric, it is accuracy. Of a collective, only rank 0 would train and load."""
    if xgboost.collective.get_rank() == 0:
        rows = xgboost.DMatrix([[0.0], [1.0]], [0, 1])
        xgboost.Booster(model_file=xgboost.train({"nthread": 1}, rows, 1).save_raw())
    return counts and counts.hits.sum() / counts.totals.sum()


class UsesXGBoost(KeepLast):
    metric, greater_is_better = loads_a_model, True

    def should_stop(self, history):
        loads_a_model()
        return False


class FailsAt(KeepLast):
    def __init__(self, n_rounds):
        self.n_rounds = n_rounds

    def should_stop(self, history):
        if len(history) >= self.n_rounds:
            raise OSError("the power went out")
        return False


class SignalsItself(Slow):
    """Kills or freezes the process of rank 0 once, and notes its id in `marker`."""

    def __init__(self, marker, number=signal.SIGKILL, n_rounds=4):
        super().__init__()
        self.marker, self.number, self.n_rounds = Path(marker), number, n_rounds

    def should_stop(self, history):
        if len(history) >= self.n_rounds and not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), self.number)
        return super().should_stop(history)


class StopsAt(FitCallback):
    """Scores each round's model, and asks to stop."""

    def __init__(self, n_rounds, X, y):
        self.X, self.y = X, y
        self.n_rounds, self.scores, self.events = n_rounds, [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.scores.append(exact_macro_recall(self.y, fitted_estimator.predict(self.X)))
        return len(self.scores) == self.n_rounds
