"""A text file as people save it gives the clean file's rows, or an error that names the remedy."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import zipfile
from datetime import UTC, date, datetime, time

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import classifier, make_frame
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu import open_source
from sklearn_xgbgpu_connectors.files import spans
from sklearn_xgbgpu_connectors.text import blocks
from sklearn_xgbgpu_connectors.text.dialect import Dialect

CLEAN = """day,shop,zip,amount,label
2024-01-31,"Café, Bar",01234,1234.5,food
2024-02-01,O'Brien,90210,-0.25,rent
2024-12-13,NA,00501,,None
"""
ROWS = {
    "day": [date(2024, 1, 31), date(2024, 2, 1), date(2024, 12, 13)],
    "shop": ["Café, Bar", "O'Brien", "NA"],
    "zip": ["01234", "90210", "00501"],
    "amount": [1234.5, -0.25, None],
    "label": ["food", "rent", "None"],
}
HEADER, *LINES = CLEAN.splitlines(keepends=True)
EUROPEAN = """"Updated";"06/05/2025 02:00"
"day";"shop";"zip";"amount";"label"
"31/01/2024";"Café, Bar";"01234";"1.234,5";"food"
"01/02/2024";"O'Brien";"90210";"-0,25";"rent"
"13/12/2024";"NA";"00501";"";"None"
"""
JSON_LINES = "".join(
    json.dumps(dict(zip(ROWS, row, strict=True)), default=str) + "\n"
    for row in zip(*ROWS.values(), strict=True)
)


def saved(content, name="rows.csv"):
    url = f"memory://text/{name}"
    fsspec.filesystem("memory").pipe(url, content.encode() if isinstance(content, str) else content)
    return url


@pytest.fixture(autouse=True)
def _clear_memory():
    yield
    fsspec.filesystem("memory").store.clear()


def rows_of(source):
    partitions = pickle.loads(pickle.dumps(source.partitions))
    batches = [batch for partition in partitions for batch in partition.batches(source.columns)]
    return pa.Table.from_batches(batches).to_pydict()


def read(content, name="rows.csv", **options):
    return rows_of(open_source(saved(content, name), **options))


def column(cells, separator=",", **options):
    text = "".join(f'x{separator}"{cell}"\n' for cell in ["a", *cells])
    return read(text, **options)["a"]


SAVED_AS = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "European export": EUROPEAN,
    "tabs": EUROPEAN.replace(";", "\t"),
    "bars": EUROPEAN.replace(";", "|").replace('"', ""),
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "titles": "Payments,,,,\n\nExported:,2025-01-01\nBy:,Accounts\n,,,,\n" + CLEAN,
    "empty rows": HEADER + "\n".join(LINES) + "   \n,,,,\n\n",
    "files joined": HEADER + LINES[0] + HEADER + LINES[1] + "\ufeff" + HEADER + LINES[2],
    "spaces": CLEAN.replace(",", ", ").replace(",  Bar", ", Bar").replace("\n", " \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": HEADER + "".join(LINES).replace("\n", ",\n"),
    "pandas' index": "," + HEADER + "".join(f"{n},{line}" for n, line in enumerate(LINES)),
    "accents apart": CLEAN.replace("é", "e\u0301"),
    "markers": CLEAN.replace(",,", ",n/a ,"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_layouts(form):
    assert read(SAVED_AS[form]) == ROWS


def zipped(*contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for index, content in enumerate(contents):
            archive.writestr(f"{index}.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    {
        "GZ": gzip.compress,
        "bz2": bz2.compress,
        "xz": lzma.compress,
        "zip": zipped,
        "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
        "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    }.items(),
)
def test_compression(suffix, compress, tmp_path):
    for name, text in (("rows.csv", CLEAN), ("rows.jsonl", JSON_LINES)):
        (path := tmp_path / f"{name}.{suffix}").write_bytes(compress(text.encode()))
        assert rows_of(open_source(path)) == ROWS


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        (EUROPEAN.encode("cp1252"), "rows.csv", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "rows.txt", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "rows.txt", {"encoding": "utf-16-le"}),
        ("Payments, by day, for 2024\n" + CLEAN, "rows.csv", {"skip_rows": 1}),
        (EUROPEAN.replace(";", "^"), "rows.csv", {"separator": "^"}),
        (CLEAN.replace(",,", ",?,"), "rows.csv", {"missing_values": ["?"]}),
        (CLEAN.replace("1234.5", "$1234.5"), "rows.csv", {"column_types": {"amount": "number"}}),
        (CLEAN, "rows.dat", {"file_format": "csv"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_what_needs_an_option_fails_without_it(content, name, options):
    assert read(content, name, **options) == ROWS
    with pytest.raises((ValueError, OSError), match=f"{next(iter(options))}="):
        read(content, name)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "NaN", ""], [1, -2, None, None]),
        (["1e3", "+.5", "2.", "1E-2", "-inf"], [1000, 0.5, 2, 0.01, -np.inf]),
        (["1,234.5", "1,234", "12,34,567", "1'000"], [1234.5, 1234, 1234567, 1000]),
        (["1\u00a0234,5", "12,50", "7"], [1234.5, 12.5, 7]),
        (["(12.5)", "3-", "\u22124"], [-12.5, -3, -4]),
        (["1.234", "2"], [1.234, 2]),
        (["1.234.567", "12.345.678", "5"], [1234567, 12345678, 5]),
        (["TRUE", "false", "null"], [True, False, None]),
        (["9:05", "1:00:30 PM", "12:00 am"], [time(9, 5), time(13, 0, 30), time(0)]),
        (
            ["1/31/2024", "2/1/24", "2024-03-01"],
            [date(2024, *d) for d in ((1, 31), (2, 1), (3, 1))],
        ),
        (
            ["01.02.2024", "2024/2/1", "1 Feb 2024", "01-FEB-24", "Thursday, February 1st, 2024"],
            [date(2024, 2, 1)] * 5,
        ),
        (["1/31/2024 3:05 PM", "2024-01-31T15:05:00.0"], [datetime(2024, 1, 31, 15, 5)] * 2),
        (
            ["2024-01-31T12:00Z", "2024-01-31 06:30:00 -05:30", "31 Jan 2024 12:00 GMT"],
            [datetime(2024, 1, 31, 12, tzinfo=UTC)] * 3,
        ),
    ],
    ids=lambda value: str(value[0]),
)
def test_spellings(cells, expected):
    assert column(cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "123", "450"],
        ["00123", "A1234", "90210"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["1st", "2nd", "12A"],
        ["1.2.10", "10.0.0.1", "3.11.2"],
        ["10.20.300", "10.20.310", "40.10.100"],
        ["10", "10.20", "10.20.300", "40"],
        ["100.200.300", "100.200.310"],
        ["192.168.100.200", "172.160.100.201", "10.0.0.1"],
        ["10.11.12", "10.10.10", "10.20.30"],
        ["10 20 300", "10 20 310"],
        ["shop 1", "shop 2", "7"],
        ["10 Rent", "20 Fuel", "30 Food", "40 Tax", "50 Pay"],
        ["yes", "no", "None"],
    ],
    ids=lambda cells: cells[0],
)
def test_codes_and_names_stay_as_written(cells):
    assert column(cells) == cells


def test_dates_as_a_spreadsheet_exports_them():
    """pandas' `guess_datetime_format` finds no format for 1/31/24, nor for 3:05 PM."""
    assert column(["1/31/24"]) == [date(2024, 1, 31)]
    assert column(["1/31/2024 3:05 PM"]) == [datetime(2024, 1, 31, 15, 5)]


def test_the_order_of_day_and_month_is_never_guessed_cell_by_cell():
    """pandas' `format="mixed"` silently reads these as 13 February and 2 January."""
    assert column(["13/02/2024", "01/02/2024"]) == [date(2024, 2, 13), date(2024, 2, 1)]


AMOUNTS = [f"{n}.25" for n in range(30)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*AMOUNTS, "12,50"], "fit `decimal=\".\"`, but has '12,50' on line 32"),
        ([*AMOUNTS, "about 3"], r"'about 3' on line 32.*missing_values=\[\"about 3\"\]"),
        ([*AMOUNTS, "\uff13"], "'\uff13' on line 32"),
        ([*AMOUNTS, *["-"] * 200], r"missing_values=\[\"-\"\]"),
        ([*AMOUNTS, "$3"], r"unit, such as '\$3' on line 32.*column_types=\{\"a\": \"number\"\}"),
        ([*AMOUNTS, "007"], "numbers, or codes, such as '007'"),
        ([*map(str, range(30)), "007"], "numbers, or codes, such as '007'"),
        (["12%", "5%"], "with a unit, such as '12%'"),
        (["1,234", "5"], 'decimal="."` or `decimal=","'),
        (["1.234", "5.678", "12,50"], 'decimal="."` or `decimal=","'),
        (["01/02/2024", "03/04/2024"], 'date_format="%d/%m/%Y"` or `date_format="%m/%d/%Y"'),
        (["13/02/2024", "02/13/2024"], "day first, but has '02/13/2024' on line 3"),
        (["2024-02-28", "2024-02-30"], "'2024-02-30' on line 3"),
        (["24-08-17", "25-08-17"], "date_format="),
        (["31 janv. 2024", "1 juin 2024"], "'1 juin 2024' on line 3"),
        (["2024-01-31T12:00Z", "2024-01-31T12:00"], "with a time zone, but .* on line 3"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_doubtful_column_is_refused_until_it_is_called_text(cells, message):
    with pytest.raises(ValueError, match=f"Column 'a'.*{message}"):
        column(cells)
    assert column(cells, column_types={"a": "text"}) == cells


@pytest.mark.parametrize("cells", [["1 kg", "200 g"], ["12%", "0.5"]])
def test_a_unit_is_dropped_only_if_it_is_the_same_throughout(cells):
    with pytest.raises(ValueError, match=f"with the unit '.*', but has '{cells[1]}' on line 3"):
        column(cells, column_types={"a": "number"})


def test_options_and_other_columns_settle_what_is_ambiguous():
    assert column(["1,234"], decimal=",") == column(["1.234"], ";", decimal=".") == [1.234]
    assert column(["1.234"], decimal=",") == [1234]
    assert read("a;b\n1.234;0,5\n") == {"a": [1234], "b": [0.5]}
    with pytest.raises(ValueError, match="decimal="):
        column(["1.234"], ";")
    with pytest.raises(ValueError, match="fit `decimal=\",\"`, but has '0.5' on line 2"):
        column(["0.5"], decimal=",")

    first = date(2024, 2, 1)
    assert column(["01/02/2024", "1/2/24"], date_format="%d/%m/%Y") == [first] * 2
    assert column(["20240201"], date_format="%Y%m%d") == [first]
    assert column(["24/02/01"], date_format="%y/%m/%d") == [first]
    assert read("a,b\n02/01/2024,02/13/2024\n")["a"] == [first]
    with pytest.raises(ValueError, match="day first, but has '01/13/2024' on line 3"):
        column(["01/02/2024", "01/13/2024"], date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header and no rows"),
        ("".join(LINES), "line 1 looks like data.*skip_rows=0"),
        ("Cost, EUR;Mass, kg\n1,5;2,5\n3,5;4,5\n", 'separator=";"'),
        ("a,b,a\n1,2,3\n", "names two columns 'a'"),
        (CLEAN + "2024-01-01,Caf", "line 5 has 2 field"),
        (CLEAN + "2024-01-01,A,1,12,50,food\n", "line 5 has 6 field"),
        (CLEAN.replace("rent", '"rent'), "quotes of the row on line 3"),
        (CLEAN.replace("None", '"None'), "quotes of the row on line 4"),
        (CLEAN + "Total,,,1234.25,\n", "line 5 is a row of totals"),
        ("a,b,c,\n1,2,3,\n4,5,6,7\n", "line 3 has a value in field 4"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_names_the_line(content, message):
    with pytest.raises(ValueError, match=f"rows.csv' as CSV: .*{message}"):
        read(content)


def test_broken_archives(monkeypatch):
    monkeypatch.setattr("sklearn_xgbgpu_connectors.files.access.RETRY_PAUSES", ())
    with pytest.raises(ValueError, match="holds 2 files"):
        read(zipped(CLEAN, CLEAN), "rows.csv.zip")
    with pytest.raises(OSError, match="rows.csv.gz.*ended before"):
        read(gzip.compress(CLEAN.encode())[:-20], "rows.csv.gz")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"separator": ";;"}, "`separator` must be one"),
        ({"encoding": "klingon"}, "`encoding` must be"),
        ({"date_format": "dd/mm/yyyy"}, "`date_format` must be"),
        ({"missing_values": "?"}, "`missing_values` must be a list"),
        ({"column_types": {"zip": str}}, "`column_types` must be"),
        ({"column_types": {"amonut": "text"}}, "Did you mean 'amount'"),
        ({"file_format": "xlsx"}, "`file_format` must be one of"),
        ({"file_format": "parquet", "skip_rows": 1}, "skip_rows=1` does not apply"),
        ({"version": 1}, "`version` does not apply to loose files"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **options)


def test_a_filter_drops_the_rows_without_a_label():
    assert read(CLEAN + "2024-01-01,A,00001,1, \n", filters=[("label", "!=", "")]) == ROWS


def test_one_column_beside_pandas_index():
    assert read(",a\n0,5\n1,6\n") == {"a": [5, 6]}


def test_sparks_escaped_quotes():
    assert read('a,b\n"5\\" pipe, long",x\n"nut",y\n')["a"] == ['5" pipe, long', "nut"]


def test_json_lines():
    assert read("\ufeff" + JSON_LINES.replace("\n", "\r\n\n"), "rows.ndjson") == ROWS
    ragged = '{"a": 1, "c": {"d": 1}}\n{"b": true, "a": "2.5"}\n{"a": NaN}\n'
    assert read(ragged, "a.json", columns=["a", "b"]) == {
        "a": [1, 2.5, None],
        "b": [None, True, None],
    }
    with pytest.raises(ValueError, match="'c' holds a list or an object on line 1"):
        read(ragged, "a.json")
    with pytest.raises(ValueError, match="no column 'a'. It is empty"):
        read("", "a.json", columns=["a"])
    for broken in ('[{"a": 1}]', '{"a": 1},'):
        with pytest.raises(ValueError, match="line 2 is not one JSON object"):
            read('{"a": 1}\n' + broken, "a.json")


def test_the_last_row_and_the_last_file_count(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 40)
    monkeypatch.setattr(spans, "PARTITION_ROWS", 3)
    saved("code,n\n" + "123,1\n" * 90 + "123,1.5\n", "all/part-1.csv")
    saved("n;code\n" + "2;007\n" * 5, "all/year=2024/part-2.csv")
    source = open_source("memory://text/all", filters=[("n", ">", 1)])
    assert len(source.partitions) > 3
    monkeypatch.undo()  # a span's end must not depend on the size of the reader's blocks
    assert rows_of(source) == {
        "code": ["123", *["007"] * 5],
        "n": [1.5, *[2] * 5],
        "year": [None, *[2024] * 5],
    }
    saved("Notes", "all/README.txt")
    with pytest.raises(ValueError, match="different kinds of file"):
        open_source("memory://text/all")


def test_a_file_that_changed_since_it_was_opened_is_refused():
    source = open_source(saved(CLEAN))
    saved(CLEAN + LINES[0])
    with pytest.raises(ValueError, match="changed since it was opened"):
        rows_of(source)


CELLS = [
    "1",
    "1",
    "",
    " ",
    "a",
    "b",
    "NA",
    '"x,y"',
    '"x""y"',
    '"x',
    'x"',
    '"x" y',
    ' "x"',
    '"x\ny"',
]
WORDS = st.text('aé",; \t\n\r\\', max_size=6).map(lambda text: f"x{text}y")


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(WORDS, st.floats(-1e30, 1e30), st.dates(date(1000, 1, 1))), min_size=1, max_size=9
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 80),
)
def test_what_is_written_is_read_wherever_the_file_is_cut(rows, separator, quoting, block):
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(
        ["abc", *rows]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_BLOCK_CHARACTERS", block)
        patch.setattr(spans, "PARTITION_ROWS", 2)
        patch.setattr(spans, "SAMPLE_LINES", 4)
        found = read("\ufeff" + text.getvalue(), decimal=".")
    assert list(zip(*found.values(), strict=True)) == rows


@settings(max_examples=200)
@given(st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=3), max_size=3), st.data())
def test_arrow_parses_only_what_python_would_parse_alike(rows, data):
    ends = st.sampled_from(["\n", "\r\n", "\r"])
    text = "".join(data.draw(ends) + ",".join(row) for row in rows).lstrip("\r\n")
    lines, dialect = list(io.StringIO(text, newline="")), Dialect(",", None, ("a", "b"))
    if lines and (cells := blocks._regular_cells(text, len(lines), dialect)):
        by_python = blocks._csv_block(blocks.Lines(iter(lines), 0), len(lines), dialect, False)
        assert (by_python.cells, by_python.line_numbers) == (cells, list(range(len(lines))))


@settings(max_examples=30)
@given(
    st.lists(st.datetimes(datetime(1969, 1, 1), datetime(2068, 1, 1)), max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%m-%d-%Y", "%d.%m.%y", "%Y.%m.%d", "%a %d %B %Y"]),
    st.sampled_from([" %H:%M:%S.%f", ", %I:%M %p", ""]),
)
def test_dates_agree_with_strptime(instants, day, clock):
    cells = [instant.strftime(day + clock) for instant in [datetime(2024, 1, 31), *instants]]
    expected = [datetime.strptime(cell, day + clock) for cell in cells]
    assert list(map(pd.Timestamp, column(cells))) == expected


FRAME = make_frame(900, n_classes=4).assign(
    code=lambda frame: frame["label"].map(lambda label: ["A1", "007", "12", "30"][int(label[-1])]),
    label=lambda frame: frame["label"].map(lambda label: ["x", "01", "2", "3"][int(label[-1])]),
)


def fit(X, **arguments):
    return classifier(backend="local", n_estimators=3).fit(X, "label", **arguments)


@pytest.fixture(scope="module")
def model():
    return fit(FRAME)


@pytest.mark.parametrize(
    ("name", "write"),
    {
        "a.csv": lambda f: f.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y"),
        "a.jsonl": lambda f: "\n".join(
            f.astype({"day": str}).apply(lambda r: json.dumps(dict(r)), axis=1)
        ),
    }.items(),
)
def test_same_rows_same_model(model, name, write):
    url = saved(write(FRAME), name)
    np.testing.assert_array_equal(fit(url).predict_proba(url), model.predict_proba(FRAME))


@pytest.mark.parametrize("query", ["code == '12' or code == '30'", "index == 2", "b != b"])
def test_later_files_are_read_with_the_types_of_training(model, query):
    rows = FRAME.query(query)
    url = saved(rows.assign(unused="$1").to_csv(index=False))
    np.testing.assert_array_equal(model.predict_proba(url), model.predict_proba(rows))
    assert model.score(url, "label") == model.score(rows, "label")


def test_validation_and_warm_start_files_too(model):
    rows = FRAME.query("code == '12' or code == '30'")
    url = saved(rows.to_csv(index=False))
    assert fit(FRAME, X_val=url).best_score_ == fit(FRAME, X_val=rows).best_score_
    from_file, from_frame = (
        pickle.loads(pickle.dumps(model))
        .set_params(warm_start=True, n_estimators=4)
        .fit(X, "label")
        for X in (url, rows)
    )
    np.testing.assert_array_equal(from_file.predict_proba(FRAME), from_frame.predict_proba(FRAME))


def test_what_does_not_fit_the_types_of_training_is_refused(model):
    row = FRAME[:1]
    for changed, message in (
        (row.assign(amount="high"), "'amount' held numbers in training, but has 'high' on line 2"),
        (row.assign(day=45000), "'day' held dates in training.*date_format="),
        (row.assign(day="01/02/2024"), "day or the month comes first.*date_format="),
        (row.rename(columns={"amount": "Amount"}), "Did you mean 'Amount'"),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict(saved(changed.to_csv(index=False)))


def test_a_feature_cannot_be_the_label(model):
    with pytest.raises(ValueError, match="'amount' is one of the model's features"):
        model.score(saved(FRAME[:1].to_csv(index=False)), "amount")


def test_spaces_that_training_on_a_frame_kept_still_match():
    frame = pd.DataFrame({" job": [" a", "a", " b"] * 40, "label": [" x", " y", " z"] * 40})
    assert (
        fit(frame).score(saved(frame.to_csv(index=False)), "label")
        == fit(frame).score(frame, "label")
        == 1
    )
    assert fit(frame).predict(saved("job\nb\n")).tolist() == [" z"]
    assert fit(frame).predict(pd.DataFrame({"job": [" b", "a"]})).tolist() == [" z", " y"]


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("a,b\n2,2\n,\n\n2,2\n,\n", 4),
        ('a\tb\r\n2\t2\r\n""\t\r\n \r\n2\t"2"\r\n', 3),
        ('a,b\n2, "2"\n,\n\n2,2\n', 3),
        ("a\n2\n\n2\n", 3),
        ('a\n2\n""\n2\n', 3),
        ("a,b\n,\n", 1),
    ],
)
def test_a_row_without_any_value_gets_its_prediction(text, n_rows, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 6)
    monkeypatch.setattr(spans, "PARTITION_ROWS", 1)
    model = fit(pd.DataFrame({"a": [2, None] * 20, "label": ["two", "none"] * 20}))
    expected = ["two", "none", "two", "none"][:n_rows] if n_rows > 1 else ["none"]
    assert model.predict(saved(text)).tolist() == expected
    assert model.score(saved(text), expected) == 1


def test_empty_rows_stay_out_where_the_file_has_the_labels():
    url = saved("a,label\n" + "1,x\n,\n2,y\n" * 20)
    X, y = open_source(url).split_label("label")
    assert fit(url).rows_per_worker_ == [40]
    assert fit(url).predict(X).tolist() == y.tolist() == ["x", "y"] * 20


@pytest.mark.parametrize(
    ("written", "given", "needed"),
    [
        ("utf-8-sig", "cp1252", "utf-8"),
        ("utf-8-sig", "gbk", "utf-8"),
        ("utf-16", "cp1252", "utf-16"),
    ],
)
def test_a_byte_order_mark_that_contradicts_the_encoding(written, given, needed):
    with pytest.raises(ValueError, match=f'rows.csv.*byte-order mark.*encoding="{needed}"'):
        read(CLEAN.encode(written), encoding=given)
    assert read(CLEAN.encode(written), encoding=needed) == ROWS


@pytest.mark.parametrize("name", ["rows.xlsx", "rows.XLS", "rows.ods", "rows.csv"])
def test_a_workbook_is_called_one(name):
    with pytest.raises(ValueError, match=f"{name}.*workbook.*as CSV"):
        read(zipped("<sheet/>"), name)
    assert read(CLEAN, name, file_format="csv") == ROWS


@pytest.mark.parametrize(
    "cells",
    [
        ["900000000000000001", "1.2E+17"],
        ["-9007199254740993", "0.5"],
        ["900000000000000001.0", "7.0"],
        ["900,000,000,000,000,001", "7"],
    ],
    ids=lambda cells: cells[0],
)
def test_long_codes_are_never_rounded_unasked(cells):
    with pytest.raises(ValueError, match="'a' .*would be rounded.* on line 2 .*column_types"):
        column(cells)
    assert column(cells, column_types={"a": "text"}) == cells
    expected = [float(cell.replace(",", "")) for cell in cells]
    assert column(cells, column_types={"a": "number"}) == expected


def test_whole_numbers_keep_every_digit():
    for number in (2**53 + 1, 2**63 - 1, 2**64 - 1, -(10**30) - 1):
        assert column([number, "+7"], column_types={"a": "number"}) == [number, 7]
    assert column(["10000000000000000", "0.30000000000000004"]) == [1e16, 0.1 + 0.2]


@pytest.mark.parametrize("quote", ['"Big" Store', '"Big Store" ', ' "Big Store"', "Big Store"])
def test_loose_quotes_within_a_line(quote):
    assert read(f"a,b\n1,{quote}\n") == {"a": [1], "b": ["Big Store"]}


def test_a_field_may_be_a_long_document():
    assert column([text := "word, " * 50_000 + "end"]) == [text]


def test_half_an_emoji_in_json_lines_is_what_it_is_in_a_frame():
    records = [{"a": "tea \ud83d"}, {"a": "fuel"}]
    from_file = read("\n".join(map(json.dumps, records)), "a.jsonl")
    assert from_file == rows_of(open_source(records)) == {"a": ["tea \\ud83d", "fuel"]}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_a_file_in_any_encoding_is_cut_into_parts(encoding, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 99)
    monkeypatch.setattr(spans, "PARTITION_ROWS", 9)
    text = "a,n\r\n" + "".join(f"é{n},{n}\r\n" for n in range(200))
    source = open_source(saved(text.encode(encoding)), encoding=encoding)
    assert len(source.partitions) > 5
    assert rows_of(source) == {"a": [f"é{n}" for n in range(200)], "n": list(range(200))}
