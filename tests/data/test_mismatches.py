"""Rows and checkpoints that do not fit the model are noticed."""

import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from clusters import on
from helpers import classifier, write_files
from scipy import sparse

from sklearn_xgbgpu import DriftWarning, load_model
from sklearn_xgbgpu._data.schema import Schema
from sklearn_xgbgpu._model import migrations

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

Y = np.arange(120) % 2
TOWNS = pd.DataFrame({"town": np.array(["Ayr", "Ely"])[Y], "label": Y})
SHOUTED = TOWNS.assign(town=TOWNS["town"].str.upper())
ALL_NEW = "'town' in .* has no value that occurs in training.*'(AYR|ELY)' where training has 'Ayr'"
IDS = 7_100_000_000_000_000_001 + Y


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.predict(SHOUTED),
        lambda model: model.predict_proba(SHOUTED.astype("category")),
        lambda model: model.predict(pa.table(SHOUTED).to_reader(5)),
        lambda model: model.score(SHOUTED, "label"),
        lambda model: model.to_dmatrix(SHOUTED),
        lambda model: model.fit(TOWNS, "label", X_val=SHOUTED),
    ],
    ids=["predict", "categorical", "small batches", "score", "dmatrix", "validation"],
)
def test_a_column_with_no_known_value_warns_once(call, monkeypatch):
    monkeypatch.setattr("sklearn_xgbgpu._fit.chance._FEWEST_VALIDATION_ROWS", np.inf)
    model = classifier().fit(TOWNS, "label")
    with pytest.warns(DriftWarning, match=ALL_NEW) as caught:
        call(model)
    assert len(caught) == 1


@on("dask")
def test_the_warning_comes_back_from_workers(cluster, tmp_path):
    model = classifier().fit(TOWNS, "label").set_params(backend=cluster.backend())
    with pytest.warns(UserWarning, match=ALL_NEW):
        model.predict(write_files(SHOUTED, tmp_path, shares=[1]))


def test_new_codes_in_a_matrix_warn():
    model = classifier(categorical_features=[1]).fit(np.c_[0 * Y, Y], Y)
    with pytest.warns(UserWarning, match="'1' in X has no value that occurs"):
        model.predict(np.c_[0 * Y, Y + 2])


def test_few_rows_and_a_few_new_values_do_not_warn():
    model = classifier().fit(TOWNS, "label")
    for rows in (SHOUTED[:20], pd.concat([SHOUTED[:20], TOWNS])):
        model.predict(rows)


def test_a_column_whose_values_were_mostly_unique_does_not_warn(tmp_path):
    notes = ["none"] * 30 + [f"note {row}" for row in range(90)]
    later = TOWNS.assign(note=[f"other {row}" for row in range(120)])
    model = classifier().fit(TOWNS.assign(note=notes), "label", X_val=later)
    model.save_model(tmp_path / "model.ubj")
    load_model(tmp_path / "model.ubj").predict(later)


@pytest.mark.parametrize("names", [[2023, 2024], [0, 1], [1, 0], [0.5, 1.5]], ids=str)
def test_numbers_name_the_columns_of_a_frame(names, tmp_path):
    X = pd.DataFrame(np.c_[Y, 1 - Y], columns=names)
    classifier().fit(X, Y).save_model(tmp_path / "model.ubj")
    model, swapped = load_model(tmp_path / "model.ubj"), X[names[::-1]]
    assert model.score(swapped, Y) == 1
    assert model.predict(swapped[:1]).tolist() == [0]
    assert model.score(swapped.rename(columns=str).assign(label=Y), "label") == 1
    assert classifier().fit(X, Y, X_val=swapped, y_val=Y).best_score_ == 1
    assert model.set_params(warm_start=True, n_estimators=20).fit(swapped, Y).score(X, Y) == 1


def test_a_numbered_column_can_be_missed_and_listed():
    X = pd.DataFrame({2023: Y, 2024: Y})
    model = classifier(categorical_features=[2024], strategy="per_class").fit(X, Y)
    assert model.get_booster().feature_types == ["q", "c"]
    with pytest.raises(ValueError, match="no column '2023'"):
        model.predict(X.set_axis([2024, 2025], axis=1))


@pytest.mark.parametrize("kind", [int, object])
def test_the_columns_of_an_array_have_no_numbers_to_match(kind):
    X = pd.DataFrame({1: Y, 0: 1 - Y})
    for before, after in ((X, X.to_numpy(kind)), (X.to_numpy(kind), X)):
        with pytest.warns(UserWarning, match="matched by position"):
            assert classifier().fit(before, Y).score(after, Y) == 1


def test_an_older_model_of_numbered_columns_matches_them_by_name():
    stored = classifier().fit(pd.DataFrame({7: Y}), Y)._model.schema.to_json()
    del stored["is_numbered"]
    assert Schema.from_json(migrations._schema_to_3(stored | {"is_named": False})).is_numbered


def frame(values, kind=None):
    return pd.DataFrame({"it": pd.Series(values, dtype=kind)})


@pytest.mark.parametrize(
    ("before", "after", "difference"),
    [
        ((frame(Y), Y), (frame(Y, "category"), Y), "type of column 'it'"),
        ((frame(Y, "category"), Y), (frame(Y), Y), "type of column 'it'"),
        ((frame(Y), Y), (frame(Y.astype("M8[D]")), Y), "type of column 'it'"),
        ((frame(Y), Y), (frame(Y.astype("m8[s]")), Y), "type of column 'it'"),
        ((sparse.csr_array(Y[:, None]), Y), (Y[:, None], Y), "sparseness"),
        ((Y[:, None], Y), (sparse.csr_array(Y[:, None]), Y), "sparseness"),
        ((frame(Y), Y), (frame(Y), Y > 0), "the classes"),
        ((frame(Y), IDS), (frame(Y), IDS[::-1]), "categories or labels"),
        ((frame(IDS, "category"), Y), (frame(IDS[::-1], "category"), Y), "categories or labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_checkpoint_of_the_same_numbers_with_another_meaning_is_refused(
    before, after, difference, tmp_path
):
    model = classifier(n_estimators=2, checkpoint_dir=tmp_path).fit(*before)
    with pytest.raises(ValueError, match=f"different: .*{difference}.*Delete it"):
        model.fit(*after)


def test_a_checkpoint_resumes_from_equal_values_in_other_batches_and_widths(tmp_path):
    codes = [None] * 7 + [3, 4] * 56 + [3]
    model = classifier(n_estimators=2, checkpoint_dir=tmp_path, categorical_features=["it"])
    seconds = model.fit(frame(codes, "Int8"), Y).history_["seconds"][0]
    stream = pa.table({"it": [code and Decimal(code) for code in codes]}).to_reader(7)
    assert model.fit(stream, Y.astype("int16")).history_["seconds"][0] == seconds


def test_the_types_of_a_first_version_checkpoint_are_compared_too(tmp_path):
    folder = Path(__file__).parents[1] / "formats" / "v1"
    shutil.copy(folder / "shared-checkpoint.ubj", tmp_path / "checkpoint.ubj")
    rows = pd.read_parquet(folder / "rows.parquet")
    model = load_model(folder / "shared.ubj").set_params(checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="different: the type of column 'day'"):
        model.fit(rows.assign(day=rows["day"].dt.tz_localize("UTC")), "label")


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (frame(Y * 2), frame(Y * 2, "category"), "'it' as a number and not as categories"),
        (sparse.csr_array(Y[:, None]), Y[:, None], "zeros as missing"),
    ],
)
def test_a_warm_start_says_what_it_goes_on_reading_as_before(before, after, message):
    model = classifier(warm_start=True).fit(before, Y)
    with pytest.warns(UserWarning, match=message):
        model.set_params(n_estimators=7).fit(after[:40], Y[:40])
