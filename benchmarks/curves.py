"""One system's test scores against the wall time of its fit."""

import warnings

import numpy as np
import pandas as pd
from common import blobs, load, macro_recall, peak_growth, timed
from peers import PEERS

from sklearn_xgbgpu import XGBGPUClassifier

TUNING_ROWS, TUNING_ROUNDS = 20_000, 6
# A peer also stops once this many rounds have not added 0.001 to its validation recall.
PATIENCE = 15
WITHIN = 0.005


class Scorer:
    """Scores margins a few rows at a time, on the rows whose class training has."""

    def __init__(self, frame, classes, log_shares):
        self.rows = frame[frame["label"].isin(classes)]
        self._labels = pd.Index(classes).get_indexer(self.rows["label"])
        self._log_shares = log_shares.astype(np.float32)
        self.parts = [slice(at, at + 4096) for at in range(0, len(self.rows), 4096)]

    def scores(self, margins_of):
        """Macro recall has a prior correction of 1. Accuracy and log loss have none."""
        corrected, plain, loss = [], [], 0.0
        for part in self.parts:
            margins = margins_of(part)
            corrected.append((margins - self._log_shares).argmax(axis=1))
            plain.append(margins.argmax(axis=1))
            below = margins - margins.max(axis=1, keepdims=True)
            own = below[np.arange(len(below)), self._labels[part]]
            loss += float((np.log(np.exp(below.clip(-60)).sum(axis=1)) - own).sum())
        hits = pd.Series(np.concatenate(corrected) == self._labels)
        return {
            "macro_recall": float(hits.groupby(self._labels).mean().mean()),
            "accuracy": float((np.concatenate(plain) == self._labels).mean()),
            "log_loss": loss / len(self._labels),
        }


class Follower(Scorer):
    """Keeps a peer's margins up to date."""

    def __init__(self, frame, encoding):
        super().__init__(frame, encoding.classes, encoding.log_shares)
        self.features = encoding.features(self.rows)
        self._margins = np.full((len(self.rows), len(encoding.classes)), 0, np.float32)

    def after(self, peer, index):
        for part in self.parts:
            peer.add_newest(index, self.features[part], self._margins[part])
        return self.scores(self._margins.__getitem__)


def first_within(curve):
    """The first point within 0.005 of the curve's best macro recall."""
    best = max(point["macro_recall"] for point in curve)
    return next(point for point in curve if point["macro_recall"] >= best - WITHIN)


def peer_run(folder, name, system, threads, cap):
    train, val, test = load(folder, name)
    few, few_val = (
        train.sample(TUNING_ROWS, random_state=0),
        val.sample(TUNING_ROWS // 2, random_state=0),
    )

    def trial(settings):
        peer = PEERS[system](few, threads, **settings)
        follower = Follower(few_val, peer.encoding)
        for index in range(TUNING_ROUNDS):
            peer.step(index)
            recall = follower.after(peer, index)["macro_recall"]
        return recall

    candidates = PEERS[system].candidates
    settings = candidates[0] if len(candidates) == 1 else max(candidates, key=trial)
    (peer, seconds), loaded = peak_growth(
        lambda: timed(lambda: PEERS[system](train, threads, **settings))
    )
    on_val, on_test = Follower(val, peer.encoding), Follower(test, peer.encoding)
    curve, recalls = [], []

    def boost():
        while (curve[-1]["seconds"] if curve else 0) < cap:
            index = len(curve)
            spent = curve[-1]["seconds"] if curve else seconds
            spent += timed(lambda: peer.step(len(curve)))[1]
            curve.append({"rounds": index + 1, "seconds": spent, **on_test.after(peer, index)})
            recalls.append(on_val.after(peer, index)["macro_recall"])
            if index >= PATIENCE and max(recalls) < max(recalls[:-PATIENCE]) + 0.001:
                return

    _, peak = peak_growth(boost)
    predict, size = peer.predictor(first_within(curve)["rounds"])
    rows = on_test.rows[:10_000]
    _, predicting = timed(lambda: predict(peer.encoding.features(rows)).argmax(axis=1))
    return {
        "settings": settings,
        "curve": curve,
        "peak_bytes": loaded + peak,
        "model_bytes": size,
        "microseconds_a_row": 1e6 * predicting / len(rows),
    }


def scores_by_round(model, scorer, rounds):
    """Without the model's prior correction, which is part of the booster's intercept."""
    features = model.to_dmatrix(scorer.rows)
    margins, done = np.tile(log_shares(model), (len(scorer.rows), 1)), 0
    if (of_linear_start := features.get_base_margin()).size:
        margins = of_linear_start.reshape(margins.shape) + model.prior_correction_ * margins
    for n_rounds in rounds:
        features.set_base_margin(margins)
        margins = model.get_booster()[done:n_rounds].predict(features, output_margin=True)
        done = n_rounds
        yield {"rounds": n_rounds, **scorer.scores(margins.__getitem__)}


def log_shares(model):
    rows = model.class_report_["training_rows"][model.classes_].to_numpy()
    return np.log(rows / rows.sum()).astype(np.float32)


def uncorrected_run(folder, name, threads):
    warnings.filterwarnings("ignore", ".*never occur in training")
    train, val, test = load(folder, name)
    model = XGBGPUClassifier(n_jobs=threads, device="cpu").fit(train, "label", X_val=val)
    scorer = Scorer(test, model.classes_, log_shares(model))
    scores = next(scores_by_round(model, scorer, [model.best_iteration_ + 1]))
    return scores | {"model_bytes": len(model.get_booster().save_raw())}


def our_run(folder, name, seed, threads, targets):
    """`targets` has each peer's best macro recall."""
    warnings.filterwarnings("ignore", ".*never occur in training")
    train, val, test = load(folder, name)
    XGBGPUClassifier(n_estimators=2).fit(*blobs(6000, 5, 20))  # loads the compiled kernels

    def new(**arguments):
        return XGBGPUClassifier(n_jobs=threads, device="cpu", random_state=seed, **arguments)

    model = new(prior_correction="auto")
    (_, seconds), peak = peak_growth(lambda: timed(lambda: model.fit(train, "label", X_val=val)))
    scorer, n_kept = Scorer(test, model.classes_, log_shares(model)), model.best_iteration_ + 1
    row = test[:1].drop(columns="label")
    whole = {
        "macro_recall": macro_recall(test["label"], model.predict(test), model.classes_),
        "seconds": seconds,
        "peak_bytes": peak,
        "model_bytes": len(model.get_booster().save_raw()),
        "one_row_seconds": np.median([timed(lambda: model.predict(row))[1] for _ in range(200)]),
    }

    def fit(n_rounds):
        """As the peers are timed: with no validation, and a prior correction of 1."""
        fixed = new(n_estimators=n_rounds, early_stopping=False, prior_correction=1)
        return timed(lambda: fixed.fit(train, "label"))

    curve = []
    for point in scores_by_round(
        model, scorer, sorted({min(n_kept, round(1.12**n)) for n in range(60)})
    ):
        curve.append(point)
        passed = [p["rounds"] for p in curve if p["macro_recall"] >= max(targets.values())]
        if passed and point["rounds"] >= passed[0] + 15:
            break
    elapsed = fit(curve[-1]["rounds"])[0].history_["seconds"]
    curve = [point | {"seconds": elapsed[point["rounds"] - 1]} for point in curve]

    reached = {}
    for peer, target in targets.items():
        if point := next((point for point in curve if point["macro_recall"] >= target), None):
            fixed, seconds = fit(point["rounds"])
            predicted, predicting = timed(lambda fixed=fixed: fixed.predict(test))
            assert macro_recall(test["label"], predicted, fixed.classes_) >= target - 1e-9
            reached[peer] = {"seconds": seconds, "microseconds_a_row": 1e6 * predicting / len(test)}
    return {"whole": whole, "curve": curve, "reached": reached}
