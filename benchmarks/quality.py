"""Test macro recall with the defaults, and whether `per_class` stays stable."""

import argparse
import warnings

from common import DATA_HELP, SETS, header, load, macro_recall, row, timed

from sklearn_xgbgpu import XGBGPUClassifier


def report(folder, name, **arguments):
    train, val, test = load(folder, name)
    model = XGBGPUClassifier(prior_correction="auto", **arguments)
    _, seconds = timed(lambda: model.fit(train, "label", X_val=val))
    loss = model.history_["plain_log_loss"]
    row(
        name,
        model.strategy_,
        f"{macro_recall(test['label'], model.predict(test), model.classes_):.3f}",
        f"{model.best_iteration_ + 1} of {len(loss)}",
        f"{loss.iloc[0]:.2f}, {loss.min():.3f}, {loss.iloc[-1]:.3f}",
        f"{seconds:.0f}",
        f"{len(model.get_booster().save_raw()) / 1e6:.0f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--per-class-rounds", type=int, default=12, help="0 skips per_class")
    parser.add_argument("--only-per-class", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*never occur in training")
    loss = "Validation log loss: first, least, last"
    header("Set", "Strategy", "Test macro recall", "Rounds kept", loss, "Fit (s)", "Model (MB)")
    for name in () if options.only_per_class else SETS:
        report(options.data, name)
    for name in SETS if options.per_class_rounds else ():
        report(options.data, name, strategy="per_class", n_estimators=options.per_class_rounds)
