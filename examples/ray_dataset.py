"""Train on a Ray Dataset and write predictions: python ray_dataset.py LAKE OUTPUT

LAKE is a folder or URL of Parquet files with a `label` column.
"""

import sys

import ray

from sklearn_xgbgpu import XGBGPUClassifier

lake, output = sys.argv[1:]
ray.init(include_dashboard=False)  # For a real cluster: ray.init("auto").
rows = ray.data.read_parquet(lake)
model = XGBGPUClassifier(prior_correction="auto", verbose=True).fit(rows, "label")
model.predict(rows).write_parquet(output)
