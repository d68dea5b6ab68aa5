import csv
import io
import json
import os
import pickle
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from clusters import on
from helpers import classifier, exact_macro_recall, make_arrays, make_frame, wait_until, write_files
from hypothesis import example, given
from hypothesis import strategies as st

from sklearn_xgbgpu import load_model, plan_memory
from sklearn_xgbgpu._backends.agent import Failure
from sklearn_xgbgpu._cli import main
from sklearn_xgbgpu._cli.flags import in_flags
from sklearn_xgbgpu._model import model as model_module
from sklearn_xgbgpu._predict import destinations
from sklearn_xgbgpu_connectors.text.options import to_open_source

FRAME = make_frame(600)
MODEL = classifier().fit(FRAME, "label")
FIT = "fit rows.parquet --label label --n-estimators 3"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("rows.parquet")
    MODEL.save_model("model.ubj")


def run(line, exit_code=0, **options):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result


def facts(line, exit_code=0):
    return json.loads(run(f"{line} --json", exit_code).stdout)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_the_threshold_that_evaluate_names_leaves_the_other_rows_empty(output):
    fitted = facts(f"{FIT} -o model.ubj --calibration temperature --prior-correction 1")
    assert fitted["calibration_factor"] > 0
    (rows := make_frame(600, seed=1)).to_parquet("rows.parquet")
    text = run("evaluate model.ubj rows.parquet --label label").stdout
    [(threshold, kept)] = re.findall(r"95%  --min-probability (\S+) keeps (\S+)", text)
    found = facts(f"predict model.ubj rows.parquet -o {output} --min-probability {threshold}")
    written = (pd.read_csv if output.endswith("csv") else pd.read_parquet)(output)
    top = load_model("model.ubj").predict_top_k(rows, 1)
    passes = top["probability_1"] >= float(threshold)
    assert written["prediction"].equals(top["prediction_1"].where(passes))
    assert written["probability"].tolist() == pytest.approx(top["probability_1"].tolist())
    assert 0 < found["n_empty"] == (~passes).sum() and f"{passes.mean():.1%}" == kept
    assert (written["prediction"] == rows["label"])[passes].mean() >= 0.95


def test_min_probability_is_checked_and_holds_for_every_rank():
    for wrong in ("95", "nan", "-1"):
        line = f"predict model.ubj rows.parquet -o out.csv --min-probability {wrong}"
        assert "from 0 to 1" in run(line, 2).stderr
    run("predict model.ubj rows.parquet -o out.parquet --min-probability 0.2 --top-k 2")
    written = pd.read_parquet("out.parquet")
    assert written["prediction_2"].isna().equals(written["probability_2"] < 0.2)


def test_drift_is_said_once_however_many_files_show_it():
    write_files(FRAME.assign(shop="new"), "moved")
    for line in ("predict model.ubj moved -o out.csv", "evaluate model.ubj moved --label label"):
        result = run(f"{line} --json")
        assert result.stderr.count("Warning: Column 'shop'") == 1
    assert json.loads(result.stdout)["drifted"] == ["shop"]


def test_fit_gives_the_model_of_the_python_call():
    rows = FRAME.assign(w=np.arange(600) % 3 + 1, code=np.arange(600) % 4)
    rows.to_parquet("rows.parquet")
    validation = make_frame(300, seed=1).assign(w=np.arange(300) % 2, code=1).drop(columns="c")
    validation.to_parquet("val.parquet")
    found = facts(
        f"{FIT} -o new.ubj --weight w --drop c --categorical code --validation val.parquet "
        "--param subsample=0.7 --prior-correction 0.5 --random-state 4 --filter 'amount > -2'"
    )
    expected = classifier(
        n_estimators=3,
        categorical_features=["code"],
        subsample=0.7,
        prior_correction=0.5,
        random_state=4,
    ).fit(
        rows[rows.amount > -2].drop(columns="c"),
        "label",
        "w",
        X_val=validation[validation.amount > -2],
        sample_weight_val="w",
    )
    assert np.array_equal(load_model("new.ubj").predict_proba(rows), expected.predict_proba(rows))
    assert found["features"] == list(expected.feature_names_in_)
    assert found["validation"]["macro_recall"] == expected.best_score_


def test_fit_writes_a_compact_file_that_predict_reads():
    run(f"{FIT} -o m --compact")
    assert Path("m").read_bytes().startswith(b"sklearn_xgbgpu model")
    run("predict m rows.parquet -o out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == load_model("m").predict(FRAME).tolist()


def test_a_warm_start_keeps_the_models_arguments_but_for_the_flags():
    earlier = classifier(n_estimators=2, max_depth=2, prior_correction=0.5).fit(FRAME, "label")
    earlier.save_model("model.ubj")
    run(f"{FIT} --warm-start model.ubj -o model.ubj --prior-correction 1")
    found = load_model("model.ubj")
    assert (found.max_depth, found.prior_correction_, found.best_iteration_) == (2, 1, 2)
    assert found.history_["seconds"][0] == earlier.history_["seconds"][0]


def test_bytes_labels_are_hexadecimal_in_json():
    FRAME.assign(label=[b"\xff", b"\xfe"] * 300).to_parquet("rows.parquet")
    run(f"{FIT} -o model.ubj")
    classes = facts("evaluate model.ubj rows.parquet --label label")["classes"]
    assert [each["label"] for each in classes] == ["fe", "ff"]


def test_stopping_flags_become_policies():
    run(f"{FIT} -o a.ubj --metric log_loss --early-stopping-rounds 2 --column amount")
    model = load_model("a.ubj")
    assert (model.early_stopping.metric, model.early_stopping.rounds) == ("log_loss", 2)
    assert list(model.feature_names_in_) == ["amount"]
    found = facts(f"{FIT} -o b.ubj --time-budget 1e-9 --no-early-stopping")
    assert (found["n_rounds"], found["validation"]) == (1, None)
    assert facts(f"{FIT} -o c.ubj --validation-fraction 0.5")["n_rows"] == pytest.approx(
        300, abs=12
    )


def test_an_export_gives_the_clean_files_model_once_its_flag_is_passed():
    rows = FRAME.round({"amount": 2}).assign(shop="Ó " + FRAME.shop)[["amount", "shop", "label"]]
    rows.to_csv("clean.csv", index=False)
    rows.to_csv("export.csv", index=False, sep=";", decimal=",", encoding="cp1252", quoting=1)
    fit = "fit {0}.csv --label label --n-estimators 3 -o {0}.ubj"
    assert "Pass --encoding cp1252 for" in run(fit.format("export"), 1).stderr
    run(fit.format("export") + " --encoding cp1252")
    run(fit.format("clean"))
    assert np.array_equal(
        *(load_model(f"{n}.ubj").predict_proba(rows) for n in ("clean", "export"))
    )


def test_rows_without_a_label_are_left_out_only_when_asked():
    rows = FRAME.assign(label=FRAME.label.mask(np.arange(600) % 7 == 3))
    rows.to_csv("gaps.csv", index=False)
    fit = "fit gaps.csv --label label --n-estimators 2 --validation gaps.csv -o new.ubj"
    for line in (fit, "evaluate model.ubj gaps.csv --label label", "plan gaps.csv --label label"):
        assert "Pass --skip-unlabelled, or" in run(line, 1).stderr
        assert facts(f"{line} --skip-unlabelled")["n_rows"] == rows.label.count()


def test_a_nested_json_key_is_refused():
    FRAME[:1].assign(id=[[1]]).to_json("new.jsonl", orient="records", lines=True, date_format="iso")
    assert "'id' holds lists" in run("predict model.ubj new.jsonl -o out.csv --key id", 1).stderr


@pytest.mark.parametrize("read", [pd.read_csv, pd.read_parquet])
def test_top_k_is_streamed_in_row_order(read, monkeypatch):
    monkeypatch.setitem(model_module._CELLS_AT_ONCE, "cpu", 12 * 70)
    write_files(FRAME.assign(id=np.arange(600)), "lake")
    output = "out." + read.__name__.removeprefix("read_")
    assert facts(f"predict model.ubj lake -o {output} --key id --top-k 3")["n_rows"] == 600
    written, probabilities = read(output), MODEL.predict_proba(FRAME)
    assert written["id"].tolist() == list(range(600))
    for rank, codes in enumerate(np.argsort(-probabilities, kind="stable").T[:3], 1):
        assert written[f"prediction_{rank}"].tolist() == MODEL.classes_[codes].tolist()
        assert np.allclose(written[f"probability_{rank}"], probabilities[np.arange(600), codes])


def test_keys_from_text_stay_as_written_even_as_features_and_in_filters():
    ids = ["007", "1.50", "NA", " padded ", "12345678901234567890123", "1e5"]
    rows = FRAME[:6].assign(id=ids, amount=["1.50", "2.0", "+3", "4e0", "5", "-9"])
    rows.to_csv("new.csv", index=False)
    run("predict model.ubj new.csv -o out.parquet --key id --key amount --filter amount>0")
    written = pd.read_parquet("out.parquet")
    assert written[["id", "amount"]].values.tolist() == rows[["id", "amount"]][:5].values.tolist()
    expected = MODEL.predict(rows[:5].astype({"amount": float}))
    assert written["prediction"].tolist() == expected.tolist()


def test_keys_of_files_that_differ_in_width_keep_their_values():
    Path("lake").mkdir()
    FRAME[:1].to_parquet("lake/0.parquet")
    FRAME[:1].assign(id=np.int8(1)).to_parquet("lake/1.parquet")
    FRAME[:1].assign(id=2**62 + 1).to_parquet("lake/2.parquet")
    run("predict model.ubj lake -o out.parquet --key id")
    assert pq.read_table("out.parquet")["id"].to_pylist() == [None, 1, 2**62 + 1]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("on >= 2024-02-01", [2, 3]),
        ("on == 2024-01-31", [0, 1]),
        ("paid == True", [0, 2]),
        ('note == "a=b"', [1, 3]),
        ("note != 'a=b'", [0, 2]),
    ],
)
def test_filters_as_people_type_them(condition, expected):
    for first, day in ((0, "2024-01-31"), (2, "2024-02-01")):
        Path(f"lake/on={day}").mkdir(parents=True)
        rows = FRAME[:2].assign(id=[first, first + 1], paid=[True, False], note=["a", "a=b"])
        rows.to_parquet(f"lake/on={day}/0.parquet")
    run(f"predict model.ubj lake -o out.csv --key id --filter {shlex.quote(condition)}")
    assert pd.read_csv("out.csv")["id"].tolist() == expected


def test_no_rows_give_a_header():
    FRAME[:0].to_parquet("none.parquet")
    run("predict model.ubj none.parquet -o out.csv --key shop")
    assert Path("out.csv").read_text() == '"shop","prediction"\n'


def test_a_model_of_an_array_takes_the_columns_that_are_left():
    X, y = make_arrays(200, 3, 2)
    model = classifier().fit(X, y)
    model.save_model("array.ubj")
    pd.DataFrame({"id": y, "a": X[:, 0], "b": X[:, 1]}).to_parquet("new.parquet")
    result = run("predict array.ubj new.parquet -o out.csv --key id --drop id")
    assert "Warning: 'new.parquet' has feature names" in result.stderr
    assert pd.read_csv("out.csv")["prediction"].tolist() == model.predict(X).tolist()


def test_odd_labels_stay_text():
    odd = ["<b>x</b>", "$a$", "[red]", "=1+1", "\x1b[31m\a\r", ":smile:"]
    rows = FRAME.assign(label=[odd[int(label[-2:]) % 6] for label in FRAME.label])
    rows.to_parquet("rows.parquet")
    run(f"{FIT} -o odd.ubj")
    assert "Escaped" not in run("predict odd.ubj rows.parquet -o out.parquet --top-k 6").stderr
    assert set(pd.read_parquet("out.parquet").filter(like="prediction").iloc[0]) == set(odd)
    said = run("predict odd.ubj rows.parquet -o out.csv --key label --top-k 6").stderr
    counts = {name: int(count) for count, name in re.findall(r"(\d+) of '(\w+)'", said)}
    assert counts.pop("label") == (rows.label == "=1+1").sum() and sum(counts.values()) == 600
    with open("out.csv", newline="") as file:
        assert {row["label"] for row in csv.DictReader(file)} == {*odd, "'=1+1"} - {"=1+1"}

    rows.assign(label=np.roll(rows.label, 1)).to_parquet("rows.parquet")
    shown = run("evaluate odd.ubj rows.parquet --label label", color=True).stdout
    assert shown.replace("\n", "").isprintable()
    assert all(label in shown for label in ("<b>x</b>", "$a$", "[red]", r"\x1b[31m\x07\r"))
    classes = facts("evaluate odd.ubj rows.parquet --label label")["classes"]
    assert [each["label"] for each in classes] == sorted(odd)


@pytest.mark.filterwarnings("ignore:Escaped")
@given(st.text("=+-@' \t\r\n\x00\x1b\xa0\",1.ea", max_size=6))
@example("-1.5e3")
def test_no_csv_cell_starts_a_formula_and_the_text_can_be_had_back(text):
    table, target = pa.table({text: [text]}), destinations.target_for("out.csv")
    target.write(lambda _: table.to_reader(), table.schema, overwrite=True)
    [header], [cell] = csv.reader(io.StringIO(Path("out.csv").read_bytes().decode(), newline=""))
    blanks = " \t\r\n\x00\x1b\xa0"
    assert header == cell
    if cell.lstrip(blanks).startswith(tuple("=+-@")):
        assert set(cell[1:].replace("e-", "").replace("e+", "")) <= set("1.,e53")
    is_marked = cell.startswith("'") and cell.lstrip(blanks + "'").startswith(tuple("=+-@"))
    assert cell[is_marked:] == text


def test_evaluate_scores_and_warns_in_one_line():
    rows = make_frame(400, seed=2)
    rows.loc[:4, "label"] = "new"
    rows.to_parquet("test.parquet")
    result = run("evaluate model.ubj test.parquet --label label --json --quiet --report r.html")
    found = json.loads(result.stdout)
    assert found["macro_recall"] == pytest.approx(
        exact_macro_recall(rows.label, MODEL.predict(rows))
    )
    assert found["classes"][-1] == {
        "label": "new",
        "training_rows": 0,
        "rows": 5,
        "recall": 0,
        "precision": None,
    }
    [warning] = result.stderr.splitlines()
    assert warning.startswith("Warning: 1 label(s) of the rows to score never occur")
    assert f"<dd>{found['macro_recall']:.3f}</dd>" in Path("r.html").read_text("utf-8")


def test_plan_from_numbers_and_from_data():
    job = "plan --n-rows 5,500,000 --n-features 38 --n-classes 420 --device cuda"
    numbers = {"n_rows": 5_500_000, "n_features": 38, "n_classes": 420, "device": "cuda"}
    found = facts(f"{job} --strategy per_class --memory-per-worker 22GiB", 3)
    assert found["buffers"] == plan_memory(**numbers, strategy="per_class").buffers
    assert (found["fits"], found["min_workers"]) == (False, 2)
    assert "Pass --memory-per-worker for a verdict" in run(job).stdout
    found = facts("plan rows.parquet --label label --n-rows 1e4")
    n_features = MODEL._model.schema.n_features
    assert [found[name] for name in list(numbers)[:3]] == [10_000, n_features, 12]


def test_a_plan_from_data_has_the_trees_that_its_few_useful_columns_get():
    noise = np.random.default_rng(0).random((len(FRAME), 40))
    rows = FRAME.join(pd.DataFrame(noise, index=FRAME.index).add_prefix("noise "))
    rows.to_parquet("wide.parquet")
    found = facts("plan wide.parquet --label label --n-rows 1e5")
    numbers = {name: found[name] for name in ("n_rows", "n_val_rows", "n_features", "n_classes")}
    assert found["bytes_per_worker"] > 1.5 * plan_memory(**numbers).bytes_per_worker


def test_a_plan_counts_the_text_that_it_is_told_of():
    job = "plan --n-rows 1e6 --n-features 5 --n-classes 300 --device cpu"
    assert facts(f"{job} --text-bytes 40")["buffers"]["linear start"] > 0
    assert "linear start" not in facts(job)["buffers"]


def test_a_plan_without_a_limit_is_valid_json():
    found = facts("plan --n-rows 5 --n-features 2 --n-classes 3 --memory-per-worker inf")
    assert (found["memory_per_worker"], found["fits"]) == (None, True)


def test_a_plan_counts_the_features_of_its_strategy(strategy):
    rows = FRAME.assign(code=[f"{label}{n % 5}" for n, label in enumerate(FRAME.label)])
    rows.to_parquet("rows.parquet")
    model = classifier(n_estimators=1, strategy=strategy).fit(rows, "label")
    found = facts(f"plan rows.parquet --label label --strategy {strategy}")
    assert found["n_features"] == model._model.schema.n_features


@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} -o new.ubj",
        "predict model.ubj rows.parquet -o out.csv",
        "plan --n-rows 5 --n-features 2 --n-classes 3",
        "diagnose log",
    ],
)
def test_the_json_keys_are_those_that_the_manual_promises(line):
    Path("log").write_text("Free memory: 10.95GB / Requested memory: 20.89GB")
    manual = (Path(__file__).parents[2] / "docs" / "command.md").read_text()
    [keys] = re.findall(rf"^\| `{line.split()[0]}` \|(.*)", manual, re.MULTILINE)
    assert set(facts(line)) == set(re.findall(r"`(\w+)`", keys)) - {"null"}


def test_diagnose_reads_standard_input():
    log = b"\xff\nFree memory: 10.95GB / Requested memory: 20.89GB"
    assert "deficit 9.94 GiB" in run("diagnose -", input=log).stdout
    assert "`xgbgpu plan` sizes both" in run("diagnose -", input=log).stdout
    assert "no out-of-memory message" in run("diagnose -", 1, input="all is well").stderr


@pytest.mark.parametrize(
    ("line", "exit_code", "words"),
    [
        ("fit rows.parquet --label lable -o m", 1, "Did you mean 'label'?"),
        (f"{FIT} -o m --drop shopp", 1, "Did you mean 'shop'?"),
        (f"{FIT} -o m --max-bin 1", 2, "--max-bin must be a whole number"),
        (f"{FIT} -o m --strategy x", 2, "'per_class', 'shared'"),
        (f"{FIT} -o m --lable x", 2, "No such option"),
        (f"{FIT} -o m --filter amount", 2, "is not like 'year >= 2024'"),
        (f"{FIT} -o m --filter 'shop <> a'", 2, "is not one condition"),
        (f"{FIT} -o m --filter 'shop != a and b > 1'", 2, "Repeat --filter"),
        (f"{FIT} -o m --filter \"shop != 'a' and shop != 'b'\"", 2, "Repeat --filter"),
        (f"{FIT} -o m --filter 'shop != null'", 1, "compares with a missing value"),
        (f"{FIT} -o m --filter 'shop > 2024-01-01'", 1, "do not fit the types"),
        (f"{FIT} -o m --column-type a=int", 2, "'number', 'text', 'date'"),
        (f"{FIT} -o m --separator ';'", 1, "--separator ';' does not apply"),
        (f"{FIT} -o m --delta-version 1", 1, "--table-version does not apply"),
        (f"{FIT} -o m --storage-option secret", 2, "NAME=VALUE"),
        (f"{FIT} -o m --address secret", 2, "needs --backend"),
        (f"{FIT} -o m --device cuda", 1, "pass --device cpu."),
        (f"{FIT} -o m --memory-limit 1MiB", 1, "pass --memory-limit inf."),
        (f"{FIT} -o m --memory-limit 22", 2, "--memory-limit must be a number of bytes"),
        (f"{FIT} -o m --metric recall", 2, "--metric must be one of"),
        (f"{FIT} -o m --time-budget 0", 2, "--time-budget must be finite"),
        (f"{FIT} -o m --param seed=1", 2, "--param cannot set 'seed': use --random-state."),
        (f"{FIT} -o m --categorical max_bin", 1, "has no column 'max_bin'"),
        (f"{FIT} -o m --backend local --n-workers 2", 1, "--n-jobs for threads, or --backend dask"),
        (f"{FIT} -o m.json --compact", 2, "--compact file is not JSON"),
        (f"{FIT} -o no/m", 1, "its folder does not exist"),
        (f"{FIT} -o lake", 1, "is a folder"),
        (f"{FIT} -o pipe", 1, "a device or a pipe"),
        (f"{FIT} -o lake/../rows.parquet", 1, "one of the inputs"),
        (f"{FIT} -o link.parquet", 1, "one of the inputs"),
        (f"{FIT} -o model.ubj --validation model.ubj", 1, "one of the inputs"),
        ("predict model.ubj lake -o rows.parquet", 1, "one of the inputs"),
        ("predict model.ubj lake/ -o lake/out.csv", 1, "part of the input"),
        ("predict model.ubj '*.parquet' -o out.parquet", 1, "part of the input"),
        ("predict model.ubj rows.parquet -o out.txt", 2, ".csv or .parquet"),
        ("predict model.ubj rows.parquet -o out.csv --top-k 13", 2, "model's 12 classes"),
        ("predict model.ubj rows.parquet -o out.csv --key prediction", 2, "an output column"),
        ("predict model.ubj rows.parquet -o out.csv --key '\x1b[2J'", 1, r"no column '\x1b[2J'"),
        ("predict model.ubj rows.parquet -o out.csv --device cuda", 1, "pass --device cpu."),
        ("predict rows.parquet model.ubj -o out.csv", 1, "not a sklearn_xgbgpu model"),
        ("evaluate model.ubj rows.parquet --label label --report model.ubj", 1, "of the inputs"),
        ("plan --n-rows 5", 2, "--n-features and --n-classes"),
        ("plan --n-rows 5 --n-features 2 --n-classes 1", 2, "--n-classes must be"),
        ("train", 2, "No such command"),
    ],
)
def test_an_error_is_one_line_before_any_training_and_changes_nothing(line, exit_code, words):
    Path("lake").mkdir()
    Path("link.parquet").symlink_to("rows.parquet")
    Path("lake/0.parquet").symlink_to("../rows.parquet")
    os.mkfifo("pipe")
    before = contents()
    result = run(line, exit_code)
    [error] = [line for line in result.stderr.splitlines() if not line.startswith("Scoring")]
    assert error.startswith("Error: ") and words in error and "secret" not in error
    assert (result.stdout, contents()) == ("", before)


def test_a_failure_halfway_keeps_the_old_output():
    write_files(FRAME.assign(amount=[*FRAME.amount[:-1], np.inf]), "lake")
    Path("out.csv").write_text("old")
    before = contents()
    result = run("predict model.ubj lake -o out.csv --debug", 1)
    assert "Traceback" in result.stderr and "360 rows" in result.stderr
    assert contents() == before


def test_urls_serve_for_data_models_and_outputs():
    FRAME.to_parquet("memory://command/rows.parquet")
    run("fit memory://command/rows.parquet --label label --n-estimators 2 -o memory://command/m")
    run("predict memory://command/m rows.parquet -o memory://command/out.csv")
    assert len(pd.read_csv("memory://command/out.csv")) == 600
    assert len(fsspec.filesystem("memory").ls("command")) == 3


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass " + to_open_source("decimal", ".", ","), "Pass --decimal '.' or --decimal ','"),
        (to_open_source("separator", "\t"), r"--separator '\t'"),
        (to_open_source("column_types", {"a }b": "text"}), "--column-type 'a }b=text'"),
        (to_open_source("missing_values", ["?", "-"]), "--missing-value '?' --missing-value -"),
        ("The worker's `max_bin`, in '`max_bin`'.", "The worker's --max-bin, in '`max_bin`'."),
        ("Pass `device='cpu'` or `subsample`.", "Pass --device cpu or `subsample`."),
        (to_open_source("missing_values", ["`"]), "--missing-value '`'"),
        ("A decimal in 'decimal=1'.", "A decimal in 'decimal=1'."),
    ],
)
def test_messages_name_flags_and_leave_users_text_alone(message, expected):
    error = pickle.loads(pickle.dumps(ValueError(message)))
    failure = pickle.loads(pickle.dumps(Failure.of(error)))
    with click.Context(main.commands["fit"]):
        assert in_flags("Worker 1: " + failure.message) == f"Worker 1: {expected}"


def test_running_out_of_memory_names_flags(monkeypatch):
    def fail(*_, **__):
        raise MemoryError("Free memory: 10.95GB / Requested memory: 20.89GB")

    monkeypatch.setattr("xgboost.QuantileDMatrix", fail)
    assert "`xgbgpu plan` sizes both" in run(f"{FIT} -o m", 1).stderr


@pytest.mark.parametrize(
    ("lines", "ending"),
    [
        (
            ["x,y,label", "1,2,a", "1,a"],
            "--skip-rows 2 if that line is the header. It was read with --separator ','.",
        ),
        (["x,label", "01/02/2024,a"], "Pass --date-format %d/%m/%Y or --date-format %m/%d/%Y."),
        (["{x},label", "$1,a"], "or pass --column-type '{x}=text' to read it as categories."),
    ],
)
def test_a_text_files_error_names_the_flag(lines, ending):
    Path("rows.csv").write_text("\n".join([lines[0], *lines[1:] * 2]))
    assert run("fit rows.csv --label label -o m", 1).stderr.rstrip().endswith(ending)


def test_doctor_explains_an_installation_that_does_not_load():
    for package in ("xgboost", "ray", "distributed", "pyspark", "s3fs", "matplotlib", "cupy"):
        Path(f"{package}.py").write_text("raise OSError('libomp.so is missing')")
    for slow_to_import in ("adlfs", "gcsfs"):
        Path(f"{slow_to_import}.py").touch()
    command = [sys.executable, "-m", "sklearn_xgbgpu", "doctor", "--json"]
    result = subprocess.run(command, capture_output=True)
    local = json.loads(result.stdout)["checks"]["local"]
    assert (result.returncode, local) == (3, {"usable": False, "problem": "libomp.so is missing"})


@pytest.mark.slow
@on("dask")
def test_a_fit_on_the_cluster_at_an_address(cluster):
    write_files(FRAME, "lake")
    address = cluster.client.scheduler.address
    result = run(f"fit lake --label label --n-estimators 3 -o m --backend dask --address {address}")
    # Without the address, the current client would serve just as well.
    run(f"{FIT} -o m --backend dask --address nonsense://127.0.0.1:1", 1)
    assert "2 cpu worker(s) with the dask backend" in result.stderr
    assert load_model("m").score(FRAME, "label") > 0.5
    write_files(FRAME.assign(label=FRAME.label.mask(FRAME.index == 3)), "gaps")
    result = run(f"fit gaps --label label -o m --backend dask --address {address}", 1)
    assert re.search("Error: Worker .* Pass --skip-unlabelled, or", result.stderr)


@pytest.mark.slow
def test_doctor_fails_only_for_what_is_required():
    checks = facts("doctor --require dask")["checks"]
    assert checks["local"]["usable"] and "no NVIDIA GPU" in checks["cuda"]["problem"]
    run("doctor --require cuda", 3)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_fit_cleanly(number):
    command = [sys.executable, "-m", "sklearn_xgbgpu", *FIT.split(), "-o", "new.ubj"]
    with open("log", "w") as log:
        process = subprocess.Popen(
            [*command, "--n-estimators", "50000"],
            stderr=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        wait_until(lambda: "round 0 at" in Path("log").read_text(), 120)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    finally:
        process.kill()
    assert "Traceback" not in Path("log").read_text()
    assert sorted(os.listdir()) == ["log", "model.ubj", "rows.parquet"]


@pytest.mark.filterwarnings("ignore:.*never occur in training")
def test_fit_holds_out_by_time_or_group_and_refits():
    timed = facts(f"{FIT} -o new.ubj --validation-by-time day --column amount --refit")
    assert (timed["n_rows"], timed["features"]) == (len(FRAME), ["amount", "day"])
    assert timed["validation"]
    grouped = facts(f"{FIT} -o new.ubj --validation-by-group card --drop card")
    assert grouped["n_rows"] < len(FRAME)
    assert "card" not in grouped["features"]
    both = run(f"{FIT} -o new.ubj --validation-by-time day --validation-by-group card", 2)
    assert "--validation-by-time or --validation-by-group" in both.output
    assert "--drop" in run(f"{FIT} -o new.ubj --validation-by-time day --drop day", 2).output


@pytest.mark.filterwarnings("ignore:.*never occur in training")
@pytest.mark.parametrize(
    ("flags", "is_said"),
    [
        ("--early-stopping", True),
        ("--early-stopping --refit", True),
        ("--early-stopping --drop day", False),
        ("--early-stopping --validation-by-time day", False),
        ("--validation rows.parquet", False),
        ("", False),
    ],
)
def test_a_random_split_of_dated_rows_is_said_to_flatter(flags, is_said):
    said = run(f"{FIT} -o new.ubj {flags}").stdout
    assert (
        bool(re.search("later rows will score lower.*--validation-by-time 'day'", said)) == is_said
    )
    if "refit" in flags:
        run("evaluate new.ubj rows.parquet --label label --report r.html")
        assert "later rows will score lower" in Path("r.html").read_text("utf-8")
