import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, make_arrays

from sklearn_xgbgpu import XGBGPUClassifier, load_model

FOLDER = Path(__file__).parents[1] / "formats" / "v2"
ROWS = pd.read_parquet(FOLDER / "rows.parquet").drop(columns="label")[:40]
# Under a signature of float32 vectors, MLflow refuses the numbers of JSON.
EXAMPLE = ROWS.assign(vector=[cell.astype(float) for cell in ROWS["vector"]])


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    mlflow = import_module("mlflow")
    with mlflow.start_run():
        yield mlflow


@pytest.mark.slow  # MLflow finds the requirements in another process
def test_the_xgboost_flavour_needs_no_options(mlflow):
    model = load_model(FOLDER / "shared.ubj")
    uri = mlflow.xgboost.log_model(model, name="model").model_uri
    loaded = mlflow.xgboost.load_model(uri)
    assert type(loaded) is XGBGPUClassifier and loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(ROWS), model.predict_proba(ROWS))
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(uri).predict(ROWS), model.predict(ROWS))


@pytest.mark.slow
@pytest.mark.parametrize("example", [None, EXAMPLE], ids=["no signature", "a signature"])
@pytest.mark.parametrize(
    ("flavour", "options"),
    [("xgboost", {}), ("sklearn", {"skops_trusted_types": ["sklearn_xgbgpu.XGBGPUClassifier"]})],
)
def test_a_logged_model_answers_a_request_in_json(mlflow, flavour, options, example):
    from mlflow.pyfunc.scoring_server import invocations

    model = load_model(FOLDER / "per_class.ubj")
    options = options | {"input_example": example, "pip_requirements": ["sklearn_xgbgpu"]}
    logged = getattr(mlflow, flavour).log_model(model, name="model", **options)
    assert (logged.signature is None) == (example is None)
    served = mlflow.pyfunc.load_model(logged.model_uri)
    records = json.loads(ROWS.to_json(orient="records", date_format="iso"))
    columns = {name: [record[name] for record in records] for name in ROWS}
    split = json.loads(ROWS.to_json(orient="split", date_format="iso"))
    requests = [{"dataframe_records": records}, {"dataframe_split": split}, {"inputs": records}]
    if example is None:  # under a signature, MLflow itself refuses vectors in these forms
        requests += [{"instances": records}, {"inputs": columns}]
    for request in requests:
        schema = served.metadata.get_input_schema()
        answer = invocations(json.dumps(request), "application/json", served, schema)
        assert json.loads(answer.response)["predictions"] == model.predict(ROWS).tolist()


def test_loading_in_place_replaces_the_model_and_keeps_the_machine():
    model = classifier(n_jobs=1, max_depth=9, n_estimators=1).fit(*make_arrays(100, 2))
    assert model.load_model(FOLDER / "shared.ubj") is model
    assert (model.n_jobs, model.max_depth) == (1, 3)
    np.testing.assert_allclose(
        model.predict_proba(ROWS[:20]), np.load(FOLDER / "shared.npy"), atol=1e-6
    )
