"""Calibration, thresholds, parents, the gate, the drift warning, and the memory of top-k."""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import DATA_HELP, blobs, header, in_new_process, macro_recall, peak_growth, row

from sklearn_xgbgpu import Decision, DriftWarning, XGBGPUClassifier, compare_models, load_model

CALIBRATED = ["payments", "usda_food", "banking77"]
OTHERS = ["timezones", "flights", "job_titles", "omniglot", "bird_strikes", "letter"]


def read(options, name, split):
    path = Path(options.data, name, f"{split}.parquet")
    return pd.read_parquet(path if path.exists() else path.with_stem("train"))  # letter has no val


def fitted(options, name, correction=0.0, share=1, seed=0):
    """The model and its file. The fit holds out its own rows, so `val` is new to it."""
    path = Path(options.models, f"{name}-{correction}-{share}-{seed}.ubj")
    if not path.exists():
        rows = read(options, name, "train").sample(frac=share, random_state=0).sort_index()
        model = XGBGPUClassifier(calibration="temperature", prior_correction=correction, n_jobs=1)
        model.set_params(random_state=seed).fit(rows, "label").save_model(path)
    return load_model(path).set_params(n_jobs=1), path


def calibration_error(probability, is_right):
    """Of the top class, in 15 bins of equal width."""
    bins = np.minimum(np.asarray(probability * 15, int), 14)
    return np.abs(np.bincount(bins, probability - is_right)).sum() / len(bins)


def calibration(options):
    errors = "Error before", "`predict_proba`", "`predict_top_k`"
    chosen = "Threshold", "Coverage", "Accuracy"
    header("Set", "Correction", "Macro recall", "Factor", *errors, *chosen, "Gap to XGBoost")
    for name, correction in [*((name, 0.0) for name in CALIBRATED), ("payments", "auto")]:
        model, _ = fitted(options, name, correction)
        curve = model.coverage_curve(read(options, name, "val"), "label")
        threshold = curve.query("accuracy >= 0.95")["threshold"].min()
        test = read(options, name, options.split)
        top, proba = model.predict_top_k(test, 1), model.predict_proba(test)
        is_right, sureness = top["prediction_1"] == test["label"], top["probability_1"]
        before = proba ** (1 / model.calibration_factor_)
        tops = before.max(axis=1) / before.sum(axis=1), proba.max(axis=1), sureness
        stock = model.get_booster().predict(model.to_dmatrix(test))
        row(
            name,
            f"{model.prior_correction_:g}",
            f"{macro_recall(test['label'], top['prediction_1'], model.classes_):.3f}",
            model.calibration_factor_,
            *(f"{calibration_error(each, is_right):.3f}" for each in tops),
            threshold,
            f"{(sureness >= threshold).mean():.1%}",
            f"{is_right[sureness >= threshold].mean():.1%}",
            f"{np.abs(stock - proba).max():.1g}",
        )


def parents(options):
    header("Threshold", "Coverage", "Accuracy", "Fall back to a parent", "Right parent")
    model, _ = fitted(options, "council_ledger")
    listed = read(options, "council_ledger", "parents")
    decision = Decision(parents=listed[listed["label"].isin(model.classes_)])
    rows = read(options, "council_ledger", options.split)
    curve = model.coverage_curve(rows, "label", decision=decision).drop(columns="macro_recall")
    for threshold, *shares in curve.loc[[800, 900, 950]].itertuples(index=False):
        row(threshold, *(f"{share:.1%}" for share in shares))


def gate(options):
    """`xgbgpu compare` fails a model if the whole interval of macro recall's change is below 0."""
    header("Old", "New", "Pairs", "Failed", "Passed as better", "Mean change", "Mean margin")
    seeds = [({"seed": seed}, {"seed": seed + 1}) for seed in range(0, 40, 2)]
    cases = [
        ("bird_strikes", "another seed", seeds),
        ("payments", "a quarter", [({}, {"share": 0.25})]),
    ]
    for name, title, pairs in cases:
        rows, found = read(options, name, options.split), []
        for pair in pairs:
            old, new = (fitted(options, name, options.correction, **own)[0] for own in pair)
            found.append(compare_models(old, new, rows, "label").scores.loc["macro_recall"])
        _, _, change, low, high = np.transpose(found)
        means = f"{change.mean():+.3f}", f"{(high - change).mean():.3f}"
        row(name, title, len(pairs), sum(high < 0), sum(low > 0), *means)


def n_warnings(model, rows, size):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DriftWarning)
        for start in range(0, len(rows), size):
            model.predict(rows[start : start + size])
    return sum(each.category is DriftWarning for each in caught)


def drift(options):
    header("Rows", "Warnings in batches of 1", "Of 100", "All at once")
    cases = [(name, name, {}) for name in CALIBRATED + OTHERS]
    changes = {
        "new merchants": lambda rows: "new " + rows["merchant"],
        "no merchants": None,
        "merchants in another case": lambda rows: rows["merchant"].str.swapcase(),
    }
    cases += [(f"payments, {title}", "payments", {"merchant": to}) for title, to in changes.items()]
    backwards = {"text": lambda rows: rows["text"].str[::-1]}
    for title, name, change in [*cases, ("banking77, spelt backwards", "banking77", backwards)]:
        model, rows = fitted(options, name)[0], read(options, name, options.split).assign(**change)
        of_hundreds = f"{n_warnings(model, rows, 100)} of {-(-len(rows) // 100)}"
        few = rows[: options.single_rows]
        singly, at_once = n_warnings(model, few, 1), n_warnings(model, rows, len(rows))
        row(title, singly, of_hundreds, at_once)


def _top_k():
    model = XGBGPUClassifier(n_estimators=20, n_jobs=1).fit(*blobs(20_000, 38, 400))
    X, _ = blobs(1_000_000, 38, 400, draw=1)
    model.predict_top_k(X[:100])
    return peak_growth(lambda: model.predict_top_k(X))[1]


def top_k(_):
    header("Top 3 of", "Peak growth, MB")
    row("1M rows x 400 classes", f"{in_new_process(_top_k) / 1e6:.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calibration, parents, gate, drift, top_k)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--models", help="a folder that keeps the fits from one run to the next")
    parser.add_argument("--correction", choices=["auto"], default=0.0, help="of the gate's fits")
    parser.add_argument("--single-rows", type=int, default=500)
    parser.add_argument("--split", choices=["val", "test"], default="test", help="tune on val")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        options.models = options.models or folder
        for part in options.parts:
            parts[part](options)
