"""One system on one set. Validation rows decide everything, and test rows only give the result.

A run has a `curve` of (seconds, validation recall), the `test` recall at the curve's best point,
and the `seconds` of the whole fit.
"""

import importlib
import multiprocessing
import os
import resource
import warnings
from functools import cache

import numpy as np
import pandas as pd
import psutil
from common import blobs, load, macro_recall, timed
from features import Encoding, encoded
from peers import PEERS
from threadpoolctl import threadpool_limits

from sklearn_xgbgpu import XGBGPUClassifier
from sklearn_xgbgpu._boosting.scorer import AUTO_CORRECTIONS

# A setting is tried on this many training and validation rows, for this share of the cap.
TRIAL_ROWS, TRIAL_SHARE = (20_000, 10_000), 0.1
# A smaller rise of validation recall does not renew a peer's patience.
LEAST_GAIN = 0.001


def peer_run(folder, name, system, threads, cap, settings=None):
    peer, (train, val, test) = PEERS[system], load(folder, name)
    for package in peer.packages:
        importlib.import_module(package)
    settings = settings or _searched(peer, train, val, threads, TRIAL_SHARE * cap)
    return _runner(peer, train, val, test, threads, cap)(**settings) | {"settings": settings}


def _searched(peer, train, val, threads, limit):
    few = [
        rows.sample(min(n, len(rows)), random_state=0)
        for rows, n in zip((train, val), TRIAL_ROWS, strict=True)
    ]

    run, encoding = _runner(peer, *few, val[:0], threads, limit), Encoding(few[0])
    matters = {"text": encoding.texts, "most_categories": encoding.categories}
    settings, best = peer.start, on_val(run(**peer.start))
    for change in peer.changes:
        if all(matters.get(key, True) for key in change):
            recall = on_val(run(**settings | change))
            settings, best = (settings | change, recall) if recall > best else (settings, best)
    return settings


def on_val(run):
    return max((recall for _, recall in run["curve"]), default=0)


def _runner(peer, train, val, test, threads, limit):
    """A function from settings to a run. Encoding counts for its times, but not for the limit."""
    classes = np.unique(train["label"])
    val, test = (rows[rows["label"].isin(classes)] for rows in (val, test))
    labels = [pd.Index(classes).get_indexer(rows["label"]) for rows in (val, test)]
    table_of = cache(lambda *how: encoded(train, pd.concat([val, test]), *how))

    def run(text=None, quantiles=None, **settings):
        with threadpool_limits(threads):
            return _bounded(peer, settings, table_of(text, quantiles), labels, threads, limit)

    return run


def _bounded(*arguments):
    """In a process that may run out of memory or be ended, with what it had reached by then."""
    *_, threads, limit = arguments
    ours, theirs = multiprocessing.Pipe()

    def work():
        most = int(psutil.virtual_memory().total * min(0.9, 0.8 * threads / os.cpu_count()))
        resource.setrlimit(resource.RLIMIT_DATA, (max(most, 2**33),) * 2)
        try:
            for run in _scored(*arguments):
                theirs.send(run)
        except Exception as error:
            theirs.send({"end": f"{type(error).__name__}: {str(error)[:200]}"})

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    theirs.close()
    run = {"curve": [], "test": None, "seconds": None, "end": "its own stop"}
    try:
        while ours.poll(1.5 * limit + 5):
            run |= ours.recv()
        run["end"] = "the cap"
    except EOFError:
        process.join()
        run["end"] = "a crash" if process.exitcode else run["end"]
    process.kill()
    return run


def _scored(peer, settings, table, labels, threads, limit):
    """The run so far, each time that its training time has grown by a twentieth."""
    offsets = np.outer(AUTO_CORRECTIONS, -np.log(np.bincount(table.labels))).astype(np.float32)
    run, due, to_beat, last_gain = {"curve": []}, 0, -1, 0
    for index, (seconds, margins) in enumerate(peer.fit(table, threads, limit, **settings)):
        run["seconds"], is_patient = table.seconds + seconds, index - last_gain < peer.patience
        if seconds < min(due, limit) and is_patient and peer.patience < np.inf:
            continue
        due, (of_val, of_test) = 1.05 * seconds, np.split(margins, [len(labels[0])])
        recalls = [_recall(of_val, offset, labels[0]) for offset in offsets]
        if len(of_test) and max(recalls) > on_val(run):
            run["test"] = _recall(of_test, offsets[np.argmax(recalls)], labels[1])
        run["curve"].append((round(run["seconds"], 3), round(max(recalls), 5)))
        if max(recalls) >= to_beat + LEAST_GAIN:
            to_beat, last_gain = max(recalls), index
        yield run | ({"end": "the cap"} if seconds >= limit else {})
        if seconds >= limit or index - last_gain >= peer.patience:
            return


def _recall(margins, offset, labels):
    parts = np.array_split(margins, len(margins) // 256 + 1)  # that stay in the cache
    hits = np.concatenate([(part + offset).argmax(axis=1) for part in parts]) == labels
    rows = np.bincount(labels)
    return float(np.mean(np.bincount(labels, hits)[rows > 0] / rows[rows > 0]))


def our_fit(frames, seed, threads, **arguments):
    """The defaults with a prior correction. Its times include scoring the validation rows."""
    warnings.filterwarnings("ignore", ".*never occur in training")
    train, val, test = frames
    val = val[val["label"].isin(train["label"])]
    options = {"n_jobs": threads, "device": "cpu", "random_state": seed} | arguments
    model = XGBGPUClassifier(prior_correction="auto", **options)
    _, seconds = timed(lambda: model.fit(train, "label", X_val=val))
    return {
        "curve": model.history_[["seconds", "macro_recall"]].round(5).to_numpy().tolist(),
        "test": macro_recall(test["label"], model.predict(test), model.classes_),
        "seconds": seconds,
    }


def load_kernels():
    X, y = blobs(6000, 5, 20)
    rows = pd.DataFrame(X).add_prefix("x").assign(text=[f"class {each}" for each in y])
    XGBGPUClassifier(n_estimators=2, text_features=["text"]).fit(rows, y)


def our_run(folder, name, seed, threads):
    load_kernels()
    return our_fit(load(folder, name), seed, threads)
