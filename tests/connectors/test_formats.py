"""Codes stay codes, and a model reads later files and frames as it read its own file."""

import io
import pickle
from dataclasses import replace

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from helpers import classifier

from sklearn_xgbgpu import open_source
from sklearn_xgbgpu._data.inputs import open_input


@pytest.fixture
def saved(tmp_path):
    def save(text, name="rows.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return save


def fit(X, y="label", **arguments):
    return classifier(backend="local", n_estimators=8, **arguments).fit(X, y)


def columns_of(source):
    batches = [b for partition in source.partitions for b in partition.batches(source.columns)]
    return {
        name: [cell for b in batches for cell in b[name].to_pylist()] for name in source.columns
    }


@pytest.mark.parametrize(
    "codes",
    [
        ["1.1", "1.10", "1.2"],
        ["1,100", "1,200", "1,300"],
        ["1000", "1E3", "2E3"],
        ["+5", "5", "5-"],
        ["1.200.300", "10.200.300", "2.100.100"],
        ["01/02/2024", "02/01/2024", "03/01/2024"],
        ["10%", "20%", "5%"],
        ["10:15", "10:30", "9:00"],
    ],
    ids=lambda codes: codes[1],
)
def test_labels_and_named_categories_keep_their_spelling(saved, codes):
    path = saved("code;label\n" + "".join(f"{code};{code}\n" for code in codes) * 12)
    assert open_source(path).split_label("label")[1][:3].tolist() == codes
    for named in ("code", 0):
        model = fit(path, categorical_features=[named])
        assert model.classes_.tolist() == codes
        assert model.predict(pd.DataFrame({"code": codes})).tolist() == codes


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-1", "20"], [-1, 20]),
        (["false", "true"], [False, True]),
        (["2024-01-01", "2024-02-01"], list(pd.to_datetime(["2024-01-01", "2024-02-01"]).date)),
    ],
    ids=["integers", "flags", "dates"],
)
def test_plain_labels_get_their_type(saved, cells, expected):
    path = saved("x,label\n" + "".join(f"{x},{cell}\n" for x, cell in enumerate(cells)) * 9)
    classes = fit(path).classes_.tolist()
    assert (classes, type(classes[0])) == (expected, type(expected[0]))


def test_a_filter_on_codes_compares_their_spelling(saved):
    path = saved("n,code\n1,1.1\n2,1.10\n3,\n")
    for condition, expected in (("==", "1.10"), [2]), (("!=", ""), [1, 2]), (("==", 1.1), [1, 2]):
        assert columns_of(open_source(path, filters=[("code", *condition)]))["n"] == expected


@pytest.mark.parametrize(
    "codes", [["10.20.300", "10.20.310"], ["1.200.300", "10.200.300"]], ids=str
)
def test_dotted_codes_do_not_rescale_their_neighbours(saved, codes):
    text = f"kg,account\n1.250,{codes[0]}\n2.500,{codes[1]}\n"
    assert columns_of(open_source(saved(text)))["kg"] == [1.25, 2.5]
    assert open_source(saved(text.replace(",", "\t"))).split_label("kg")[1].tolist() == [1.25, 2.5]
    with pytest.raises(ValueError, match="'kg'.*decimals or thousands, such as '1.250' on line 2"):
        columns_of(open_source(saved(text.replace(",", ";"))))


def test_a_label_says_nothing_of_decimal_marks(saved):
    path = saved("kg;price;label\n1,250;0,5;10.20\n2,500;1,5;10.30\n")
    assert columns_of(open_input(path, "label").source)["kg"] == [1.25, 2.5]


HEADER = "day;amount;share;label\n"
EXPORT = HEADER + "13/01/2024;1.250,5;5%;a\n01/02/2024;1,25;?;b\n02/01/2024;1.250;7%;c\n" * 12


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (path := tmp_path_factory.mktemp("export") / "rows.csv").write_text(EXPORT)
    rows = open_source(path, missing_values=["?"], column_types={"share": "number"})
    return pickle.loads(pickle.dumps(fit(rows)))


def encoded(model, X):
    return model.to_dmatrix(X).get_data().toarray().tolist()


def test_later_rows_are_read_by_the_formats_of_training(model, saved):
    days = pd.to_datetime(["2024-02-01", "2024-01-02"])
    typed = pd.DataFrame({"day": days, "amount": [1250, 1.25], "share": [np.nan, 7]})
    text = HEADER + "01/02/2024;1.250;?;x\n02/01/2024;1,250;7%;y\n"
    as_text = pd.read_csv(io.StringIO(text), sep=";", dtype=str)
    path = saved(text)
    shuffled = open_source(path).split_label("label")[0][[1, 0]][[1, 0]]
    for later in (path, open_source(path), shuffled, as_text, as_text.astype("category")):
        assert encoded(model, later) == encoded(model, typed)
    lazy = model.predict_proba(dask.dataframe.from_pandas(as_text, 2)).compute()
    np.testing.assert_array_equal(lazy, model.predict_proba(typed))


def test_what_a_later_file_shows_outweighs_the_formats_of_training(model, saved):
    days = pd.to_datetime(["2024-01-02", "2024-01-13"])
    typed = pd.DataFrame({"day": days, "amount": [1.25, 0.5], "share": [5, 7]})
    later = saved("day,amount,share\n01/02/2024,1.250,5\n01/13/2024,0.5,7\n")
    assert encoded(model, later) == encoded(model, typed)
    with pytest.raises(ValueError, match="'amount'.*decimals or thousands"):
        model.predict(saved("day,amount,share\n2024-01-02,1.250,5\n"))
    with pytest.raises(ValueError, match="'day'.*day first, but has '01/13/2024' in X"):
        model.predict(typed.assign(day="01/13/2024"))


def test_a_column_that_is_as_it_was_does_not_overrule_another(saved):
    header = "ours;theirs;kg;price;label\n"
    model = fit(
        saved(header + "13/01/2024;01/13/2024;0,5;0.5;a\n14/03/2024;03/14/2024;2,5;2.5;b\n" * 9)
    )
    later = saved(header + "01/02/2024;01/13/2024;1,250;0.5;1.10\n")
    days = {"ours": [pd.Timestamp("2024-02-01")], "theirs": [pd.Timestamp("2024-01-13")]}
    typed = pd.DataFrame(days).assign(kg=1.25, price=0.5)
    assert encoded(model, open_source(later)) == encoded(model, typed)


def test_a_model_that_took_dotted_codes_for_numbers_still_does(saved):
    """As format version 2 read this file."""
    typed = pd.DataFrame({"account": [1020300, 4010100], "kg": [1250, 2500]})
    model = fit(pd.concat([typed] * 9), [0, 1] * 9)
    later = saved("account\tkg\n10.20.300\t1.250\n40.10.100\t2.500\n")
    assert encoded(model, later) == encoded(model, typed)


def test_a_model_without_formats_does_not_guess(model, saved):
    older = pickle.loads(pickle.dumps(model))
    older._model = replace(older._model, schema=replace(older._model.schema, formats={}))
    with pytest.raises(ValueError, match="day or the month comes first.*date_format="):
        older.predict(saved(HEADER + "01/02/2024;1,5;5;a\n"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("shop ,label\nAldi ,a \n Lidl, b\nSpar,c\n", {}),
        ("cafe\u0301,label\ne\u0301,a\ne,b\nu\u0308,c\n", {}),
        ("zip,label\n007,1.10\n012,1.20\n450,1.30\n", {}),
        ("zip,label\n007,01\n,02\n450,03\n", {}),
        ("at,label\n9:05,a\n1:00 PM,b\n11:00 PM,c\n", {}),
        ('sum,label\n"1,200.5",a\n(3),b\n7,c\n', {}),
        ("n,label\n-999,a\n-5,b\n7,c\n", {"missing_values": ["-999"]}),
        ("day,label\n20240131,a\n20240201,b\n20240301,c\n", {"date_format": "%Y%m%d"}),
        ("day,label\n24/01/02,a\n24/02/01,b\n24/03/01,c\n", {"date_format": "%y/%m/%d"}),
    ],
    ids=lambda value: value.split("\n")[1] if isinstance(value, str) else "",
)
def test_a_model_reads_the_frame_of_its_file_as_it_read_the_file(saved, text, options):
    header, rows = text.split("\n", 1)
    path = saved(f"{header}\n{rows * 12}")
    model, frame = fit(open_source(path, **options)), pd.read_csv(path)
    assert encoded(model, frame) == encoded(model, path)
    assert encoded(model, path) == encoded(model, open_source(path, **options))
    assert model.score(frame, "label") == model.score(frame.iloc[:, :1], frame["label"]) == 1
    one_by_one = [model.predict_proba(frame[row : row + 1])[0] for row in range(3)]
    np.testing.assert_allclose(one_by_one, model.predict_proba(path)[:3], atol=1e-6)


def test_a_number_that_two_codes_would_give_is_refused(saved):
    path = saved("code,label\n" + "007,a\n07,b\n100,c\n" * 12)
    model = fit(path)
    assert model.predict(pd.DataFrame({"code": [100, 100]})).tolist() == ["c", "c"]
    with pytest.raises(ValueError, match="'code' held '007' and '07' in training"):
        model.predict(pd.read_csv(path))
