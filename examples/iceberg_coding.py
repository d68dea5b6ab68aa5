"""Train on an Iceberg table with Dask, and write the coded rows back.

python iceberg_coding.py iceberg://CATALOG/NAMESPACE.LEDGER iceberg://CATALOG/NAMESPACE.CODED

The catalog is one of PyIceberg's configuration. LEDGER has the columns `id` and `label`, and the
rows that have no label yet are the ones to code.
"""

import sys

from distributed import Client

from sklearn_xgbgpu import XGBGPUClassifier, open_source

if __name__ == "__main__":
    ledger, coded = sys.argv[1:]
    columns = [name for name in open_source(ledger).columns if name != "id"]
    labelled = open_source(ledger, columns=columns, filters=[("label", "not in", [None])])
    unlabelled = open_source(ledger, filters=[("label", "in", [None])])
    # For a real cluster: Client("tcp://scheduler:8786").
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        model = XGBGPUClassifier(verbose=True).fit(labelled, "label")
        n_rows = model.write_predictions(unlabelled, coded, k=3, keep=["id"], mode="overwrite")
    print(f"Coded {n_rows:,} rows.")
