"""The measurements of gpu.py, one for each call, on synthetic data."""

import argparse
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import memory
import numpy as np
import xgboost
from common import as_frame, blobs, header, macro_recall, peak_growth, row, timed
from scale import PARTS_OF_A_FIT, seconds_by_part, with_merchants

from sklearn_xgbgpu import XGBGPUClassifier
from sklearn_xgbgpu._kernels import cpu, gpu
from sklearn_xgbgpu._planning import devices
from sklearn_xgbgpu._utils import xgboost_version

N_FEATURES = 38
# A peer is stopped after this long.
XGBOOST_SECONDS, PROJECTED_SECONDS = 140, 40


@dataclass(frozen=True)
class Sizes:
    rows: int = 5_500_000
    classes: int = 420
    scored_rows: int = 200_000
    predicted_rows: int = 1_000_000
    tuning_rounds: int = 6
    peer_rounds: int = 30
    most_rounds: int = 300
    lake_files: int = 200
    rows_a_file: int = 250_000
    lake_classes: int = 400
    ledger_rows: int = 1_200_000
    # With its label, in place of a made-up ledger.
    table: tuple[Path, str] | None = None

    def draw(self, n_rows, draw):
        return blobs(n_rows, N_FEATURES, self.classes, draw)


REHEARSAL = Sizes(1500, 12, 300, 200, 1, 2, 10, 2, 500, 12, 1200)


def ours(n_rounds):
    settings = {"early_stopping": False, "prior_correction": 1, "backend": "local"}
    return XGBGPUClassifier(n_estimators=n_rounds, device="cuda", **settings)


def against(ratio, target, at_most=False):
    is_met = ratio <= target if at_most else ratio >= target
    return f"{ratio:.2f}", f"{target} ({'met' if is_met else 'MISSED'})"


@contextmanager
def busy_shares():
    """Yields a list that gains the share of time in which a kernel ran, ten times a second."""
    shares, done = [], threading.Event()
    with devices.gpu_meter(devices.visible_gpus()[0].uuid) as meter, ThreadPoolExecutor(1) as pool:

        def watch():
            while not shares or not done.wait(0.1):
                shares.append(meter()[1])

        watching = pool.submit(watch)
        try:
            yield shares
        finally:
            done.set()
            watching.result()


def ledger(n_rows, n_classes, draw):
    """Numbers, a date, and a supplier's name whose first word hints at the class."""
    X, y = blobs(n_rows, 4, n_classes, draw)
    words = (
        np.random.default_rng(0).choice(list("aeioubdkmnrst"), (4 * n_classes, 7)).view("U7")[:, 0]
    )
    rng = np.random.default_rng(draw + 1)
    own = words[np.where(rng.random(n_rows) < 0.8, y, rng.integers(n_classes, size=n_rows))]
    other = words[n_classes + rng.zipf(1.3, n_rows) % (3 * n_classes)]
    days = np.datetime64("2020-01-01") + rng.integers(1500, size=n_rows)
    return as_frame(X, y).assign(supplier=own + " " + other + " ltd", day=days)


def a_table(sizes):
    """A default fit of a table with text, from Parquet, on the card and on the host.

    The target is for council_ledger, whose size the made-up table has.
    """
    header(
        "Device", "Rounds", "Held-out macro recall", "Seconds", "To round 0", "Card busy", "Target"
    )
    with tempfile.TemporaryDirectory() as folder:
        path, label = sizes.table or (Path(folder, "ledger.parquet"), "label")
        if not sizes.table:
            ledger(sizes.ledger_rows, sizes.lake_classes, 0).to_parquet(path)
        # The first fit compiles the kernels.
        for device, n_rounds in (("cuda", 1), ("cuda", None), ("cpu", None)):
            model = XGBGPUClassifier(device=device, backend="local", prior_correction="auto")
            model.set_params(n_estimators=n_rounds or model.n_estimators)
            with busy_shares() as busy:
                _, seconds = timed(partial(model.fit, path, label))
            assert model.text_features_ or sizes.table, "The fit has read no column as text."
            times = f"{seconds:.1f}", f"{model.history_['seconds'].iloc[0]:.1f}"
            cells = len(model.history_), f"{model.best_score_:.3f}", *times, f"{np.mean(busy):.0%}"
            target = (
                against(seconds, 10, at_most=True)[1]
                if (device, n_rounds) == ("cuda", None)
                else ""
            )
            row(device + ", with cold caches" * bool(n_rounds), *cells, target)


def the_pass(sizes):
    """With the sort by leaf and all else that a call includes."""
    header("Rows", "Classes", "Leaves", "The pass (ms)", "A copy (ms)", "Ratio", "Target")
    n_cells, rng = sizes.rows * sizes.classes, np.random.default_rng(0)
    for n_classes, n_leaves in ((sizes.classes, 96), (sizes.classes, 1024), (100, 96), (5000, 64)):
        n_rows = min(sizes.rows, n_cells // n_classes)
        with gpu.opened() as kernels:
            seconds = time_pass_and_copy(kernels, rng, n_rows, n_classes, n_leaves)
            kernels.xp.get_default_memory_pool().free_all_blocks()
        times = (f"{1e3 * each:.2f}" for each in seconds)
        row(f"{n_rows:,}", n_classes, n_leaves, *times, *against(seconds[0] / seconds[1], 2, True))


def time_pass_and_copy(kernels, rng, n_rows, n_classes, n_leaves):
    xp = kernels.xp
    odds, copy = (cpu.packed(xp.ones((n_rows, n_classes), np.float32)) for _ in range(2))
    codes = [xp.asarray(rng.integers(n, size=n_rows), np.int32) for n in (n_leaves, n_leaves)]
    codes.append(xp.asarray(rng.zipf(1.2, n_rows) % n_classes, np.int32))
    per_row = *codes, *(xp.ones(n_rows, np.float32) for _ in range(4))
    factors = xp.asarray(rng.uniform(0.9, 1.1, (n_leaves, n_classes)), np.float32)
    sums = xp.zeros((2, n_leaves, n_classes))

    def seconds_of(work):
        def five_times():
            for _ in range(5):
                work()
            odds[0, 0].get()  # waits for the card

        return min(timed(five_times)[1] for _ in range(3)) / 5

    return (
        seconds_of(lambda: kernels.update_and_sum(odds, *per_row, factors, factors[0], sums)),
        seconds_of(lambda: copy.__setitem__(slice(None), odds)),
    )


def a_round(sizes):
    """Each launch waits for its kernel here, so that its time falls to the right part."""
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    (X, y), (X_val, y_val) = sizes.draw(sizes.rows, 0), sizes.draw(sizes.scored_rows, 1)
    ours(3).fit(X[: len(y_val)], y[: len(y_val)], X_val=X_val, y_val=y_val)
    parts = seconds_by_part(lambda: ours(sizes.peer_rounds).fit(X, y, X_val=X_val, y_val=y_val))
    header(f"{sizes.rows:,} rows, {sizes.peer_rounds} rounds", "In all (ms)")
    for name, seconds in zip([*PARTS_OF_A_FIT, "whole fit"], parts, strict=True):
        row(name, f"{1e3 * seconds:.0f}")


class Peer:
    """Stock XGBoost, with our intercept and prior correction. Scoring is not on its clock."""

    def __init__(self, X, y, scored, **params):
        import cupy

        self._upload, self._known = cupy.asarray, np.unique(y)
        self._prior = np.log(np.bincount(y) / len(y)).astype(np.float32)
        params |= {"objective": "multi:softprob", "num_class": len(self._prior), "device": "cuda"}
        params |= {"base_score": self._prior.tolist(), "max_delta_step": 4}
        self._matrix, self.seconds = timed(lambda: xgboost.QuantileDMatrix(self._upload(X), y))
        self._booster, self._scored = xgboost.Booster(params, [self._matrix]), scored

    def train(self, n_rounds):
        end = self.rounds + n_rounds
        while self.rounds < end and self.seconds < XGBOOST_SECONDS:
            self.seconds += timed(lambda: self._booster.update(self._matrix, self.rounds))[1]
        return self

    @property
    def rounds(self):
        return self._booster.num_boosted_rounds()

    def predict(self, X):
        margins = self._booster.inplace_predict(self._upload(X), predict_type="margin")
        margins -= self._upload(self._prior)
        return margins.argmax(axis=1).get()

    def recall(self):
        return macro_recall(self._scored[1], self.predict(self._scored[0]), self._known)


def tuned(candidates, sizes):
    """The best on a few rows after a few rounds."""
    few, val = sizes.draw(sizes.scored_rows, 3), sizes.draw(sizes.scored_rows, 1)
    best = max(candidates, key=lambda c: Peer(*few, val, **c).train(sizes.tuning_rounds).recall())
    print(f"\nTuned to {best}")
    return best


def prediction_seconds(model, X):
    return min(timed(lambda: model.predict(X))[1] for _ in range(3))


def whole_fits(sizes):
    """Every system has been warmed up by a small fit, and has a prior correction of 1."""
    rows, test = sizes.draw(sizes.rows, 0), sizes.draw(sizes.scored_rows, 2)
    unlabelled = sizes.draw(sizes.predicted_rows, 4)[0]
    with gpu.opened() as kernels:
        free_cached_memory = kernels.xp.get_default_memory_pool().free_all_blocks
    history = ours(sizes.most_rounds).fit(*rows, X_val=test[0], y_val=test[1]).history_
    header("Our rounds", "Test macro recall", "Seconds, with scoring")
    for _, point in history[9 :: len(history) // 10].iterrows():
        row(int(point["round"]) + 1, f"{point['macro_recall']:.3f}", f"{point['seconds']:.2f}")

    rate = 0.7 if xgboost_version.VERSION >= (3, 5) else 0.3
    base = {"min_child_weight": 0.01, "learning_rate": rate}
    changes = {}, {"learning_rate": 1.5 * rate}, {"max_depth": 4}
    peer = Peer(*rows, test, **tuned([base | change for change in changes], sizes))
    target, peer_seconds = peer.train(sizes.peer_rounds).recall(), peer.seconds
    peer_predicting = prediction_seconds(peer, unlabelled)
    header("System", "Rounds", "Test macro recall", "Seconds", "Times ours", "Target")
    row("XGBoost", peer.rounds, f"{target:.3f}", f"{peer_seconds:.1f}", "", "")
    del peer
    free_cached_memory()

    if not (passed := history["macro_recall"] >= target).any():
        sys.exit(f"MISSED: we reach {history['macro_recall'].max():.3f} in {len(passed)} rounds.")
    model = ours(int(passed.argmax()) + 1)
    with busy_shares() as busy:
        seconds = np.median([timed(lambda: model.fit(*rows))[1] for _ in range(3)])
    recall = macro_recall(test[1], model.predict(test[0]), model.classes_)
    assert recall >= target - 1e-9, recall
    title = f"ours, median of 3, with the card {np.mean(busy):.0%} busy"
    row(title, model.n_estimators, f"{recall:.3f}", f"{seconds:.2f}", "", "")
    row("XGBoost beside ours", "", "", "", *against(peer_seconds / seconds, 30))
    predicting = prediction_seconds(model, unlabelled)
    times = f"{peer_predicting:.3f} against {predicting:.3f}"
    title = f"XGBoost beside ours, predicting {len(unlabelled):,} rows"
    row(title, "", "", times, *against(peer_predicting / predicting, 10))
    free_cached_memory()
    projected_trees(sizes, rows, test, target, seconds)


def projected_trees(sizes, rows, test, target, our_seconds):
    if xgboost_version.VERSION < (3, 5):
        print("\nNOT RUN: projected multi-output trees need XGBoost 3.5.")
        return
    base = {"multi_strategy": "multi_output_tree", "learning_rate": 1, "max_depth": 8}
    base |= {"multi_projection_ratio": 3.5 / sizes.classes, "min_child_weight": 0, "lambda": 0.3}
    changes = {}, {"max_depth": 10}, {"multi_projection_ratio": 8.5 / sizes.classes}
    peer = Peer(*rows, test, **tuned([base | change for change in changes], sizes))
    while (recall := peer.train(1).recall()) < target and peer.seconds < PROJECTED_SECONDS:
        pass
    header("System", "Rounds", "Test macro recall", "Seconds", "Times ours", "Target")
    title = "projected trees" + ", stopped short of the recall" * (recall < target)
    ratio = against(peer.seconds / our_seconds, 5)
    row(title, peer.rounds, f"{recall:.3f}", f"{peer.seconds:.1f}", *ratio)


def fifty_million(sizes):
    """The reference job with text, from Parquet, with what a 24 GB card has free."""
    limit, draw = (
        22 * 2**30,
        partial(with_merchants, sizes.rows_a_file, n_classes=sizes.lake_classes),
    )
    in_use = memory.gpu_bytes_in_use() if sizes.rows > REHEARSAL.rows else lambda: 0
    model = XGBGPUClassifier(device="cuda", backend="local", memory_limit=limit)

    def write(part):
        draw(part + 3).to_parquet(Path(lake, f"{part:03d}.parquet"))

    with tempfile.TemporaryDirectory() as lake, ThreadPoolExecutor() as pool:
        test = draw(1000)
        list(pool.map(write, range(sizes.lake_files)))
        with busy_shares() as busy:
            fit = partial(model.fit, lake, "label")
            (_, seconds), peak = peak_growth(lambda: timed(fit), in_use)
    plan = model.memory_plan_
    assert model.text_features_ or sizes.rows == REHEARSAL.rows, "No column was read as text."
    assert not plan.notes and peak <= limit, (plan, peak)
    recall = macro_recall(test["label"], model.predict(test), model.classes_)
    header("Rows", "Rounds", "Test macro recall", "Plan (MiB)", "Peak", "Busy", "Seconds", "Target")
    cells = f"{recall:.3f}", plan.bytes_per_worker // 2**20, peak // 2**20, f"{np.mean(busy):.0%}"
    n_rows = sizes.lake_files * sizes.rows_a_file
    row(f"{n_rows:,}", len(model.history_), *cells, *against(seconds, 60, at_most=True))


def memory_plan(_):
    memory.report("cuda")


PARTS = {
    part.__name__: part
    for part in (a_table, the_pass, a_round, whole_fits, fifty_million, memory_plan)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--table", type=Path)
    parser.add_argument("--label")
    options, card = parser.parse_args(), nullcontext()
    if options.rehearse:
        if options.part == "memory_plan":
            sys.exit("The stand-in has no memory to measure.")
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from emulation import emulated_gpu

        card = emulated_gpu()
    sizes = REHEARSAL if options.rehearse else Sizes()
    with card:
        PARTS[options.part](replace(sizes, table=options.table and (options.table, options.label)))
