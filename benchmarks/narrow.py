"""Few classes beside stock XGBoost, and the balanced letter set."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from common import DATA_HELP, blobs, header, load, macro_recall, row, timed
from features import Encoding

from sklearn_xgbgpu import XGBGPUClassifier


def stock(train, val, test, threads):
    """XGBClassifier's defaults, stopped on the same rows with the same patience."""

    def fit():
        encoding = Encoding(train)
        types = np.where(encoding.n_categories, "c", "q").tolist()
        options = {"feature_types": types, "enable_categorical": True, "n_jobs": threads}
        model = xgboost.XGBClassifier(n_estimators=500, early_stopping_rounds=20, **options)
        pair = encoding.features(val), val["label"]
        model.fit(encoding.features(train), train["label"], eval_set=[pair], verbose=False)
        return lambda rows: model.predict(encoding.features(rows))

    predict, seconds = timed(fit)
    return predict(test), seconds


def ours(train, val, test, threads, strategy):
    model = XGBGPUClassifier(strategy=strategy, n_jobs=threads, device="cpu")
    _, seconds = timed(lambda: model.fit(train, "label", X_val=val))
    return model.predict(test), seconds


def narrow(options):
    systems = ["stock XGBoost", *(f"`{strategy}`" for strategy in options.strategies)]
    header("Set", "Classes", *(f"{system}: recall, accuracy, seconds" for system in systems))
    for name in options.sets:
        train, val, test = load(options.data, name)
        train, val = train.sample(options.rows, random_state=0), val[: options.rows // 4]
        test = val if options.on_val else test
        # Deal the classes into fewer, so that every case has the same rows.
        by_size = {label: i for i, label in enumerate(train["label"].value_counts().index)}
        for n_classes in options.classes:
            parts = [
                part.assign(label=part["label"].map(by_size) % n_classes)
                .dropna(subset="label")
                .astype({"label": int})
                for part in (train, val, test)
            ]
            runs = [stock(*parts, options.threads)]
            runs += [ours(*parts, options.threads, strategy) for strategy in options.strategies]
            truth = parts[2]["label"]
            cells = (
                f"{macro_recall(truth, found, truth):.3f}, {(found == truth).mean():.3f}, {s:.1f}"
                for found, s in runs
            )
            row(name, n_classes, *cells)


def letter(options):
    train, test = (
        pd.read_parquet(Path(options.data, "letter", f"{s}.parquet")) for s in ("train", "test")
    )
    header("letter", "Test error with three seeds", "Seconds")
    cases = {"defaults": {}, "all rows, 500 rounds": {"early_stopping": False, "n_estimators": 500}}
    for title, arguments in cases.items():
        models = [
            XGBGPUClassifier(random_state=s, n_jobs=options.threads, **arguments) for s in range(3)
        ]
        seconds = [timed(lambda model=model: model.fit(train, "label"))[1] for model in models]
        errors = ", ".join(f"{1 - model.score(test, 'label'):.2%}" for model in models)
        row(title, errors, f"{np.median(seconds):.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument(
        "--parts", nargs="+", choices=["narrow", "letter"], default=["narrow", "letter"]
    )
    parser.add_argument("--sets", nargs="+", default=["payments", "longtail", "timezones"])
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 3, 5, 10])
    parser.add_argument("--strategies", nargs="+", default=["auto"])
    parser.add_argument("--rows", type=int, default=40_000)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--on-val", action="store_true", help="for tuning: never look at test")
    options = parser.parse_args()
    XGBGPUClassifier(n_estimators=2).fit(*blobs(6000, 5, 20))  # loads the compiled kernels
    for part in options.parts:
        {"narrow": narrow, "letter": letter}[part](options)
