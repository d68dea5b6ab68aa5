"""The defaults on ledgers as they arrive: invoice numbers, repeats, lost columns, corrections.

A ledger is the latest rows of payments, or of one council, in date order. A model is trained on
the first four fifths and scored on the last.
"""

import argparse
import copy
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA_HELP, header, load, macro_recall, row

from sklearn_xgbgpu import XGBGPUClassifier

LEDGERS = ("payments", "Gateshead", "Leeds", "North Tyneside")


def ledger(data, name, n_rows, skipped):
    if name == "payments":
        rows = pd.concat(load(data, name)).rename(
            columns={"trans_date": "date", "merchant": "payee"}
        )
    else:
        rows = pd.concat(load(data, "council_ledger")).rename(columns={"supplier": "payee"})
        rows = rows[rows.pop("council") == name].dropna(axis=1, how="all")
    rows = rows.sort_values("date", kind="stable")[: len(rows) - skipped]
    return rows[-n_rows:].reset_index(drop=True)


def halves(rows):
    return rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :]


def with_invoices(rows, as_text=True):
    """One made-up number for each payee, day and account."""
    numbers = rows.groupby(["payee", "date", "label"], sort=False, dropna=False).ngroup()
    numbers = np.random.default_rng(0).choice(10**7, numbers.max() + 1, replace=False)[numbers]
    return rows.assign(invoice=[f"INV{n:07d}" for n in numbers] if as_text else numbers)


def oversampled(rows, seed):
    """Every class that has fewer is drawn up to 300 rows, with replacement."""
    small = (own for _, own in rows.groupby("label") if len(own) < 300)
    return pd.concat(
        [rows, *(s.sample(300 - len(s), replace=True, random_state=seed) for s in small)]
    )


def all_new(cells):
    if pd.api.types.is_numeric_dtype(cells) or cells.dtype.kind == "M":
        return None
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (len(cells), 12))
    return pd.Series(map("".join, letters[pd.factorize(cells)[0]]), cells.index)


def fitted(rows, seed, model=None):
    model = model or XGBGPUClassifier(prior_correction="auto", n_jobs=1, random_state=seed)
    return model.set_params(device="cpu").fit(rows, "label")


def scores(model, train, test):
    predicted = model.predict(test)
    recall = macro_recall(test["label"], predicted, train["label"])
    return [recall, float(np.mean(predicted == test["label"])), model.best_score_]


def trained(train, test, seed):
    return scores(fitted(train, seed), train, test)


def plain(rows, seed):
    yield "as they are", trained(*halves(rows), seed)


def invoices(rows, seed):
    train, test = halves(with_invoices(rows))
    shuffled = train.sample(frac=1, random_state=seed)
    yield "invoice", trained(train, test, seed)
    yield "invoice, shuffled", trained(shuffled, test, seed)
    yield "invoice as a number", trained(*halves(with_invoices(rows, as_text=False)), seed)


def undated(rows, seed):
    train, test = halves(with_invoices(rows).drop(columns="date"))
    for order, own in {"": train, ", shuffled": train.sample(frac=1, random_state=seed)}.items():
        yield f"no date{order}", trained(own.drop(columns="invoice"), test, seed)
        yield f"no date, invoice{order}", trained(own, test, seed)


def repeats(rows, seed):
    train, test = halves(rows)
    yield "every row twice", trained(pd.concat([train, train]), test, seed)
    yield "rare classes oversampled", trained(oversampled(train, seed), test, seed)


def lost(rows, seed):
    train, test = halves(rows)
    model = fitted(train, seed)
    yield "as they are", scores(model, train, test)
    for name in rows.columns.drop("label"):
        yield f"{name} empty", scores(model, train, test.assign(**{name: None}))
        if (new := all_new(test[name])) is not None:
            yield f"{name} all new", scores(model, train, test.assign(**{name: new}))


def without(rows, seed):
    train, test = halves(rows)
    for name in rows.columns.drop("label"):
        yield f"{name} left out", trained(train.drop(columns=name), test, seed)


def corrections(rows, seed):
    """The share of the next week's mistakes that are right after retraining, and the seconds."""
    train, test = halves(rows)
    week = test[test["date"] < test["date"].iloc[0] + pd.Timedelta(days=7)]
    model = fitted(train, seed)
    mistakes = week[model.predict(week) != week["label"]]
    for name, start in {
        "fresh fit": None,
        "warm start": copy.deepcopy(model).set_params(warm_start=True),
    }.items():
        began, mended = time.process_time(), fitted(pd.concat([train, week]), seed, start)
        yield f"mended by a {name}", [mended.score(mistakes, "label"), time.process_time() - began]


PARTS = {
    each.__name__: each for each in (plain, invoices, undated, repeats, lost, without, corrections)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[1:])
    parser.add_argument("--ledgers", nargs="+", choices=LEDGERS, default=LEDGERS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--skip", type=int, default=0, help="the latest rows; tune with 60000")
    parser.add_argument("--keep", type=Path, help="a JSON file of results, to resume from")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    for name in options.ledgers:
        rows, found = ledger(options.data, name, options.rows, options.skip), {}
        for part, seed in ((p, s) for p in options.parts for s in range(options.seeds)):
            if (key := f"{name}/{part}/{seed}") not in kept:
                kept[key] = dict(PARTS[part](rows, seed))
                if options.keep:
                    options.keep.write_text(json.dumps(kept))
            for condition, figures in kept[key].items():
                found.setdefault(condition, []).append(figures)
        header(name, "Macro recall", "Accuracy", "`best_score_`")
        for condition, figures in found.items():
            row(condition, *(f"{mean:.3f}" for mean in np.mean(figures, axis=0)))
