"""Train on a lake and write predictions, with Dask: python dask_lake.py LAKE OUTPUT

LAKE is a folder or URL of Parquet files with a `label` column.
"""

import sys

import dask.dataframe as dd
from distributed import Client

from sklearn_xgbgpu import XGBGPUClassifier

if __name__ == "__main__":
    lake, output = sys.argv[1:]
    # For a real cluster: Client("tcp://scheduler:8786").
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        model = XGBGPUClassifier(prior_correction="auto", verbose=True).fit(lake, "label")
        model.predict(dd.read_parquet(lake)).to_frame().to_parquet(output)
