"""From how many classes on `shared` is the faster strategy: whole fits of up to 60 rounds."""

import argparse

from common import DATA_HELP, header, load, macro_recall, row, timed

from sklearn_xgbgpu import XGBGPUClassifier

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=DATA_HELP)
    options = parser.parse_args()
    header("Set", "Classes", "`per_class`: recall", "Seconds", "`shared`: recall", "Seconds")
    for name in ("payments", "longtail"):
        train, val, _ = load(options.data, name)
        train = train.sample(20_000, random_state=0)
        # Deal the classes into fewer, so that every case has the same rows.
        by_size = {label: i for i, label in enumerate(train["label"].value_counts().index)}
        for n_classes in (2, 3, 5, 10):
            few, few_val = (
                part.assign(label=part["label"].map(by_size) % n_classes).dropna(subset="label")
                for part in (train, val[:8000])
            )
            cells = []
            for strategy in ("per_class", "shared"):
                model = XGBGPUClassifier(strategy=strategy, n_estimators=60)
                _, seconds = timed(lambda m=model, a=few, b=few_val: m.fit(a, "label", X_val=b))
                recall = macro_recall(few_val["label"], model.predict(few_val), model.classes_)
                cells += [f"{recall:.3f}", f"{seconds:.1f}"]
            row(name, n_classes, *cells)
