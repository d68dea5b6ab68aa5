"""Bad input fails before training, and the message names the cause."""

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, make_arrays, make_frame, write_files
from scipy import sparse

from sklearn_xgbgpu import DaskBackend, Patience, TimeBudget, XGBGPUClassifier, open_source
from sklearn_xgbgpu._boosting import loop
from sklearn_xgbgpu._data import profile

FRAME = make_frame(300)
X, Y = make_arrays(300)


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(FRAME, "label")


@pytest.fixture(autouse=True)
def _training_must_not_start(fitted, monkeypatch):
    monkeypatch.setattr(loop, "train", lambda *_: pytest.fail("training started"))


def with_cell(column, value):
    frame = FRAME.astype({column: object if isinstance(value, str | list) else FRAME[column].dtype})
    frame.at[7, column] = value
    return frame


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((with_cell("label", None), "label"), {}, "'label' has 1 missing value"),
        ((X, np.where(Y == 3, np.nan, Y)), {}, r"y has \d+ missing value"),
        ((X, Y + 0.5), {}, "continuous.*convert them to text"),
        ((X, [1, "a"] * 150), {}, "y holds int and str"),
        ((FRAME.assign(label="only"), "label"), {}, "only one class, 'only'"),
        ((FRAME[:0], "label"), {}, "X has no rows"),
        ((FRAME, "Lable"), {}, "no column 'Lable'. Did you mean 'label'"),
        ((FRAME[["label"]], "label"), {}, "no feature columns"),
        ((with_cell("amount", -np.inf), "label"), {}, "'amount' in X contains infinity"),
        ((with_cell("amount", 1e300), "label"), {}, "'amount'.*too large for float32"),
        ((np.where(np.arange(6) == 4, np.inf, X), Y), {}, "'4' in X contains infinity"),
        (
            (sparse.csr_array(np.where(np.arange(6) == 4, np.inf, X)), Y),
            {},
            "'4' in X contains inf",
        ),
        ((with_cell("amount", "12,50"), "label"), {}, "'amount' holds float and str"),
        ((FRAME.assign(tags=[["a"]] * 300), "label"), {}, "'tags' in X has the type list"),
        ((FRAME.rename(columns={"b": "c"}), "label"), {}, "two columns named 'c'"),
        ((X, Y[1:]), {}, "300 rows but y has 299"),
        ((X, Y, -np.ones(300)), {}, "sample_weight.*not negative"),
        ((FRAME, "label", "b"), {}, "weight column 'b'"),
        (({"a": [1]}, [1]), {}, "X is a dict. Pass a data frame"),
        ((FRAME, "label"), {"X_val": FRAME.drop(columns="shop")}, "X_val has no column 'shop'"),
        ((FRAME, "label"), {"X_val": FRAME[:0]}, "X_val has no rows"),
        ((FRAME, "label"), {"X_val": FRAME.assign(c="x")}, "'c' was a number.*text in X_val"),
        ((FRAME, "label"), {"X_val": FRAME.assign(label=1)}, "label was text.*a number here"),
        ((FRAME, "label"), {"X_val": FRAME.assign(label="x")}, "No label of the rows to"),
        ((X, Y), {"X_val": X}, "X_val needs y_val"),
        ((X, Y), {"y_val": Y}, "need X_val"),
        ((X, Y), {"X_val": X, "y_val": Y, "sample_weight_val": Y * 0}, "zero on every row"),
        ((X, Y), {"eval_set": [(X, Y), (X, Y)]}, "exactly one pair"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        classifier().fit(*arguments, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_estimators": 0}, "`n_estimators` must be"),
        ({"learning_rate": "0.1"}, "`learning_rate` must be"),
        ({"xgb_params": {"eta": -1}}, "`learning_rate` must be"),
        ({"xgb_params": {"max_dept": 3}}, "Did you mean 'max_depth'"),
        ({"xgb_params": {"objective": "multi:softmax"}}, "cannot set 'objective'"),
        ({"xgb_params": {"eta": 0.1}, "learning_rate": 0.2}, "set twice"),
        ({"strategy": "shared", "tree_method": "approx"}, "cannot honour tree_method='approx'"),
        ({"strategy": "shared", "xgb_params": {"monotone_constraints": "(1)"}}, "cannot honour"),
        ({"max_depth": 0}, "must set max_leaves"),
        ({"device": "gpu"}, "`device` must be 'auto', 'cpu', 'cuda'"),
        ({"backend": "mpi"}, "`backend` must be"),
        ({"backend": "local", "n_workers": 2}, "has one worker"),
        ({"class_weight": {"nobody": 2}}, "not labels.*nobody"),
        ({"categorical_features": ["shoop"]}, "Did you mean 'shop'"),
        ({"categorical_features": [99]}, "none of the 7 features"),
        ({"early_stopping": False, "early_stopping_rounds": 3}, "not both"),
        ({"early_stopping": True, "validation_fraction": 0.001}, "too small to hold out"),
        ({"memory_limit": 16}, "number of bytes"),
    ],
    ids=str,
)
def test_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        classifier(**arguments).fit(FRAME, "label")


def test_arguments_of_other_objects():
    for make, message in [
        (lambda: XGBGPUClassifier(num_leaves=3), "num_leaves"),
        (lambda: Patience(metric="macro_recal"), "Did you mean 'macro_recall'"),
        (lambda: Patience(0), "rounds must be"),
        (lambda: TimeBudget(0), "`seconds` must be"),
        (lambda: DaskBackend(heartbeat_timeout=0), "heartbeat_timeout must be"),
        (lambda: open_source(FRAME, filters=[("b", ">", 0)]), "only to paths"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            make()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="amount"), "no column 'amount'"),
        (FRAME.assign(amount="12,50"), "'amount' was a number.*is text.*'12,50'"),
        (FRAME.assign(shop=7), "'shop' was text.*is a number"),
        (FRAME.assign(day="01/02/2024"), "'day' was a date.*is text"),
        (FRAME.assign(day=FRAME["day"].dt.tz_localize("UTC")), "'day'.*with a time zone"),
        (FRAME.assign(c=np.inf), "'c' in X contains infinity"),
        (X, "6 features, but XGBGPUClassifier is expecting 7"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_prediction(fitted, frame, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(frame)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-50], lambda data: data[:4] + bytes(500) + data[504:]]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    write_files(FRAME, tmp_path)
    path = tmp_path / "part-2.parquet"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(OSError, match="Cannot read.*part-2.parquet"):
        classifier().fit(tmp_path, "label")


def test_files_that_disagree_on_a_type_are_both_named(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.assign(c="x").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="'c' is a number in.*a.parquet.*but text in.*b.parquet"):
        classifier().fit(tmp_path, "label")


def test_a_missing_path_is_named_without_its_credentials():
    with pytest.raises(FileNotFoundError, match="no data files at 'memory://lake/none'"):
        classifier().fit("memory://key:secret@lake/none?token=secret", "label")


def test_an_id_as_the_label_and_too_many_columns():
    with pytest.raises(
        ValueError, match="500 different values in 500 rows, which looks like an ID"
    ):
        classifier().fit(np.zeros((500, 1)), np.arange(500))
    with pytest.raises(ValueError, match="100,001 columns, and the limit is 100,000"):
        classifier().fit(np.zeros((2, 100_001)), [0, 1])


def test_limits(monkeypatch):
    ids = np.arange(70_000)
    with pytest.raises(ValueError, match="more than 50,000 classes"):
        classifier().fit(ids[:, None], ids)
    monkeypatch.setattr(profile, "MAX_CATEGORIES", 1000)
    with pytest.raises(ValueError, match="'id' has more than 1,000 distinct values"):
        classifier().fit(pd.DataFrame({"id": ids.astype(str)}), ids % 2)
