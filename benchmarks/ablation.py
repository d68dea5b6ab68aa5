"""What each adaptive part of `shared` is worth, and what columns that say nothing cost."""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from common import DATA_HELP, header, load, row
from headline import SEEDS, SET_ASIDE, SETS
from results import OUR_CODE, Results, add_arguments
from runs import load_kernels, our_fit

from sklearn_xgbgpu._boosting.shared import leaves, probabilities
from sklearn_xgbgpu._boosting.shared.hyperparameters import Hyperparameters
from sklearn_xgbgpu._boosting.shared.working_set import WorkingSet
from sklearn_xgbgpu._planning.relevance import Relevance


def with_params(**changes):
    of = Hyperparameters.of
    return patch.object(Hyperparameters, "of", lambda params: replace(of(params), **changes))


# Each of these patches switches one part off.
SWITCHES = {
    "row_sampling": with_params(subsample=1),
    "feature_sampling": with_params(colsample_bytree=1),
    "lookups": patch("sklearn_xgbgpu._boosting.shared.lookups._LOOKUPS_A_TREE", 0),
    "markers": with_params(markers=[]),
    "adaptive_lambda": patch.object(leaves, "_POWER", 0),
    "residual_hessian": patch.object(probabilities, "_LEAST_HESSIAN", 1e9),
    "importance": patch.object(
        WorkingSet, "importance", lambda self, _: self.tempered_weights / self.mean_weight
    ),
    "screening": patch.object(Relevance, "of", lambda rows, *_: Relevance.assumed(rows.shape[1])),
}
PARTS = tuple(SWITCHES)
PADDINGS = "constant", "copy", "noise"
N_ADDED = 30


def changed_runs(folder, name, change, most_rows, n_seeds):
    """For each seed, a fit without one part or with added columns."""
    load_kernels()
    train, val, test = load(folder, name)
    frames = [
        rows.sample(n, random_state=0) if len(rows) > n else rows
        for rows, n in ((train, most_rows), (val, most_rows // 3), (test, len(test)))
    ]
    if change in PADDINGS:
        frames = [padded(rows, change, seed) for seed, rows in enumerate(frames)]
    with SWITCHES.get(change, nullcontext()):
        return [our_fit(frames, seed, threads=1) for seed in range(n_seeds)]


def padded(rows, kind, seed):
    rng, columns = np.random.default_rng(seed), rows.columns.drop("label")
    fill = {
        "constant": lambda _: 0.0,
        "copy": lambda index: rows[columns[index % len(columns)]],
        "noise": lambda _: rng.random(len(rows)),
    }[kind]
    return rows.assign(**{f"added {index}": fill(index) for index in range(N_ADDED)})


def means(runs):
    """Validation recall at the best round, test recall, and seconds."""
    figures = [(max(r for _, r in run["curve"]), run["test"], run["seconds"]) for run in runs]
    return np.mean(figures, axis=0)


def print_table(results, changes):
    header("Set", "Test recall, seconds", *changes)
    effects = []
    for name, runs in results.items():
        base = means(runs[""].result())
        changed = np.array([means(runs[change].result()) for change in changes])
        effects.append(
            np.column_stack([changed[:, :2] - base[:2], np.log(changed[:, 2] / base[2])])
        )
        cells = (f"{test:+.3f}, {np.exp(time):.1f}x" for _, test, time in effects[-1])
        row(name, f"{base[1]:.3f}, {base[2]:.0f}", *cells)
    on_val, on_test, times = np.mean(effects, axis=0).T
    row("Mean", "", *(f"{r:+.4f}, {np.exp(t):.2f}x" for r, t in zip(on_test, times, strict=True)))
    row("Mean on `val`", "", *(f"{each:+.4f}" for each in on_val))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, DATA_HELP)
    known = [name for name in SETS if name not in SET_ASIDE]
    parser.add_argument("--sets", nargs="+", choices=SETS, default=known)
    parser.add_argument("--changes", nargs="+", choices=PARTS + PADDINGS, default=PARTS + PADDINGS)
    parser.add_argument("--rows", type=int, default=10**9, help="the most rows to train on")
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    options = parser.parse_args()
    code, sizes = (*OUR_CODE, "benchmarks/ablation.py"), (options.rows, options.seeds)
    with Results(options) as results:
        futures = {
            name: {
                change: results.submit(changed_runs, name, change, *sizes, code=code)
                for change in ("", *options.changes)
            }
            for name in options.sets
        }
        for group in (PARTS, PADDINGS):
            if changes := [each for each in group if each in options.changes]:
                print_table(futures, changes)
