"""The defaults beside another checkout's, on two threads beside XGBoost, and under a memory limit.

Run it on an idle machine. Each fit has a process of its own, with its kernels already loaded.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import DATA_HELP, SETS, header, load, macro_recall, peak_growth, row
from scipy.stats import gmean

HERE = Path(__file__).resolve().parent
# Those with 50 classes or more that the defaults are tuned on.
MANY_CLASSES = (
    *("banking77", "council_ledger", "flights", "job_titles", "longtail", "omniglot"),
    *("payments", "timezones", "usda_food"),
)
XGBOOST_ROUNDS = 2


def measured(work):
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}


def ours(data, name, from_files=False, **arguments):
    from sklearn_xgbgpu import XGBGPUClassifier

    warnings.filterwarnings("ignore", ".*never occur in training")
    train, val, test = load(data, name)
    arguments |= {"prior_correction": "auto", "device": "cpu"}
    few = train.sample(min(len(train), 25_000), random_state=0)
    XGBGPUClassifier(**arguments | {"n_estimators": 3}).fit(few, "label", X_val=val[:500])
    if from_files:
        train, val = (f"{data}/{name}/{part}.parquet" for part in ("train", "val"))
    model = XGBGPUClassifier(**arguments)
    times, peak = peak_growth(lambda: measured(lambda: model.fit(train, "label", X_val=val)))
    recall = macro_recall(test["label"], model.predict(test), model.classes_)
    return times | {"recall": recall, "peak": peak, "rounds": len(model.history_)}


def stock_xgboost(data, name, n_jobs, random_state):
    """The matrix and the first rounds, with the settings that its search chose."""
    from features import encoded
    from peers import xgboost_trees

    settings = json.loads((HERE / "peer_settings.json").read_text())[f"{name}: XGBoost, per class"]
    train, val, _ = load(data, name)
    table = encoded(train, val[:10], settings.pop("text"), None)
    rounds = xgboost_trees(table, n_jobs, None, seed=random_state, **settings)
    return {"wall": [next(rounds)[0] for _ in range(XGBOOST_ROUNDS)][-1]}


def in_child(options, function, name, checkout=HERE.parent, environment=(), **arguments):
    """Run it on that checkout's package. Finished runs are kept, so that a part can be resumed."""
    call = json.dumps([function.__name__, options.data, name, arguments])
    key = json.dumps([call, str(checkout), environment])
    options.runs.touch()
    done = dict(map(json.loads, options.runs.read_text().splitlines()))
    if key not in done:
        paths = {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout}/connectors"}
        variables = os.environ | paths | dict(environment)
        output = subprocess.check_output([sys.executable, __file__, "--call", call], env=variables)
        done[key] = json.loads(output.splitlines()[-1])
        with options.runs.open("a") as runs:
            print(json.dumps([key, done[key]]), file=runs)
    return done[key]


def beside_another(options):
    header("Set", "Recall", "CPU seconds", "The other's recall", "Its seconds", "Ratio")
    differences, ratios = [], []
    for name in options.sets or MANY_CLASSES:
        runs = [
            [run["recall"], run["cpu"]]
            for seed in range(options.seeds)
            for checkout in (HERE.parent, options.other)
            for run in [in_child(options, ours, name, checkout, n_jobs=1, random_state=seed)]
        ]
        (recall, cpu), (their_recall, their_cpu) = np.reshape(runs, (-1, 2, 2)).mean(axis=0)
        differences.append(recall - their_recall)
        ratios.append(cpu / their_cpu)
        cells = f"{recall:.3f}", f"{cpu:.1f}", f"{their_recall:.3f}", f"{their_cpu:.1f}"
        row(name, *cells, f"{ratios[-1]:.2f}")
    print(f"\nRecall {np.mean(differences):+.4f}, and {gmean(ratios):.2f} of the time.")


def two_threads(options):
    """With threads that sleep when idle, the CPU time that two cores lack is the serial time."""
    header("Set", "One thread", "Two", "Our gain", "XGBoost's", "Serial share of CPU time")
    sleeping = [("OMP_WAIT_POLICY", "passive")]
    for name in options.sets or SETS:
        runs = []
        for seed in range(options.seeds):
            run = partial(in_child, options, name=name, random_state=seed)
            walls = [run(each, n_jobs=n)["wall"] for each in (ours, stock_xgboost) for n in (1, 2)]
            asleep = run(ours, environment=sleeping, n_jobs=2)
            runs.append([*walls, asleep["wall"], asleep["cpu"]])
        one, two, their_one, their_two, wall, cpu = np.mean(runs, axis=0)
        gains = f"{one / two:.2f}", f"{their_one / their_two:.2f}"
        row(name, f"{one:.1f}", f"{two:.1f}", *gains, f"{2 * wall / cpu - 1:.0%}")


def under_a_limit(options):
    header("Limit", "Recall", "Seconds", "Rounds", "Added memory (MiB)")
    for limit in (None, "1GiB"):
        arguments = {"from_files": True, "memory_limit": limit, "random_state": 0}
        run = in_child(options, ours, "council_ledger", **arguments)
        row(limit, f"{run['recall']:.3f}", f"{run['wall']:.0f}", run["rounds"], run["peak"] >> 20)


PARTS = {part.__name__: part for part in (beside_another, two_threads, under_a_limit)}

if __name__ == "__main__" and sys.argv[1:2] == ["--call"]:
    function, *given, arguments = json.loads(sys.argv[2])
    print(json.dumps(globals()[function](*given, **arguments)))
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("runs", type=Path, help="file that keeps the finished runs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[1:])
    parser.add_argument("--other", type=Path, help="the checkout for beside_another")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.parts:
        PARTS[name](options)
