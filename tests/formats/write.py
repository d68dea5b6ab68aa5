"""Writes the small files of the current format version. Released versions are never rewritten."""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import optuna
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import classifier, make_frame

from sklearn_xgbgpu import DaskBackend, OptunaPruning, Patience, TimeBudget, load_model
from sklearn_xgbgpu._model.file_format import FORMAT_VERSION

folder = Path(__file__).with_name(f"v{FORMAT_VERSION}")
folder.mkdir()
rows = make_frame(900, n_classes=3).round({"amount": 1, "b": 1}).drop(columns=["c", "d"])
rows["card"] = [f"{index % 260}" for index in range(len(rows))]
rows["note"] = [
    f"Café C++ {label[-1] * 3} no. {index}" for index, label in enumerate(rows["label"])
]
rows["vector"] = list(np.float32(make_frame(900, n_classes=3)[["c", "d"]]).round(1))
rows.to_parquet(folder / "rows.parquet")
for strategy in ("per_class", "shared"):
    model = classifier(
        strategy=strategy,
        n_estimators=2,
        max_depth=3,
        prior_correction="auto",
        checkpoint_dir=folder,
    ).fit(rows, "label")
    model.save_model(folder / f"{strategy}.ubj")
    np.save(folder / f"{strategy}.npy", model.predict_proba(rows[:20]))
    shutil.move(folder / "checkpoint.ubj", folder / f"{strategy}-checkpoint.ubj")

load_model(folder / "shared.ubj").save_model(folder / "shared.compact", compact=True)
np.save(folder / "compact.npy", load_model(folder / "shared.compact").predict_proba(rows[:20]))

numbers, trial = rows[["amount", "b"]], optuna.create_study().ask()
policy = Patience(3) | TimeBudget(600) | OptunaPruning(trial)
model = classifier(strategy="shared", n_estimators=2, max_depth=3, early_stopping=policy)
pipeline = make_pipeline(StandardScaler(), model).fit(numbers, rows["label"])
np.save(folder / "pipeline.npy", pipeline.predict_proba(numbers[:20]))
model.set_params(backend=DaskBackend(max_restarts=5))
(folder / "pipeline.pkl").write_bytes(pickle.dumps(pipeline))
