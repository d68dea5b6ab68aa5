"""The flags of a decision, and the gate for a release."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import classifier, make_frame

from sklearn_xgbgpu import Decision
from sklearn_xgbgpu._cli import main

TRAIN, ROWS = (make_frame(500, 4, seed).replace("class ", "", regex=True) for seed in (0, 1))
CLASSES = ["00", "01", "02", "03"]


@pytest.fixture(scope="module")
def models():
    weak = classifier(n_estimators=2).fit(TRAIN[["c", "label"]], "label")
    return {"good": classifier().fit(TRAIN, "label"), "weak": weak}


@pytest.fixture(autouse=True)
def folder(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False)
    for name, model in models.items():
        model.save_model(f"{name}.ubj")


def run(line, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stderr if exit_code == 1 else result.stdout


@pytest.mark.parametrize(
    ("line", "exit_code", "verdict"),
    [
        ("weak.ubj good.ubj --require-better", 0, "Pass: by macro_recall, the new model is better"),
        ("good.ubj weak.ubj", 3, "Fail: by macro_recall, the new model is worse"),
        ("good.ubj weak.ubj --metric log_loss", 3, "Fail: by log_loss, the new model is worse"),
        ("good.ubj weak.ubj --tolerance 0.9 --json", 0, '"verdict": "worse", "passes": true'),
        ("good.ubj good.ubj", 0, "not clearly different"),
        ("good.ubj good.ubj --require-better", 3, "not clearly different"),
        ("good.ubj weak.ubj --metric recall", 2, ""),
        ("good.ubj weak.ubj --tolerance nan", 2, ""),
    ],
)
def test_the_gate(line, exit_code, verdict):
    assert verdict in run(f"compare {line} rows.csv --label label", exit_code)


def test_the_files_of_a_decision_give_what_its_frames_do(models):
    decision = Decision(
        allowed=pd.DataFrame({"shop": ["shop 1", "shop 1", "shop 2"], "label": CLASSES[:3]}),
        costs=pd.DataFrame((1 - np.eye(4)) * [1, 2.5, 3, 4], CLASSES, CLASSES),
        parents=pd.DataFrame({"label": CLASSES, "group": ["a", "a", "b", "b"]}),
    )
    decision.allowed.to_csv("allowed.csv", index=False)
    decision.costs.to_csv("costs.csv")
    decision.parents.to_parquet("parents.parquet")
    flags = "--allowed allowed.csv --costs costs.csv --parents parents.parquet"
    line = f"evaluate good.ubj rows.csv --label label {flags} --min-probability 0.8"
    found = json.loads(run(f"{line} --json"))
    expected = models["good"].coverage_curve(ROWS, "label", decision=decision)
    pd.testing.assert_frame_equal(pd.DataFrame(found["coverage"]), expected)
    interval = found["intervals"]["accuracy"]
    assert interval["low"] < found["accuracy"] < interval["high"]
    assert [each["parent"] for each in found["parents"]] == ["a", "b"]
    decision.costs.rename_axis("true").reset_index().to_parquet("costs.parquet")
    text = run(line.replace("costs.csv", "costs.parquet"))
    assert "By parent" in text and f"0.800 keeps {expected['coverage'][800]:.1%}" in text


def test_the_gate_takes_boolean_labels():
    rows = ROWS.assign(label=ROWS["label"] == "00")
    rows.to_csv("rows.csv", index=False)
    classifier(n_estimators=3).fit(rows, "label").save_model("good.ubj")
    classifier(n_estimators=1).fit(rows[["c", "label"]], "label").save_model("weak.ubj")
    assert "lost the most rows" in run("compare good.ubj weak.ubj rows.csv --label label", 3)


def test_costs_as_spreadsheets_save_them(models):
    costs = pd.DataFrame((1 - np.eye(4)) * [9.5, 0.25, 3, 4], CLASSES, CLASSES)
    expected = models["good"].predict_top_k(ROWS, 1, decision=Decision(costs=costs))
    line, file = "predict good.ubj rows.csv -o out.parquet --costs costs.csv", Path("costs.csv")
    for text in (costs.to_csv(sep=";", decimal=",") + ";;;;\n", costs.to_csv(index_label=False)):
        file.write_text(text, encoding="utf-8-sig")
        run(line)
        assert pd.read_parquet("out.parquet")["prediction"].equals(expected["prediction_1"])
    costs.iloc[:, 1:].to_csv(file)
    assert "header of --costs lacks the class '00'" in run(line, 1)
    costs.to_csv(file, encoding="utf-16")
    assert "'costs.csv' is no table in CSV, or needs --encoding" in run(line, 1)


def test_the_lines_of_a_file_are_never_taken_for_its_true_classes():
    classifier(n_estimators=1).fit(ROWS.astype({"label": int}), "label").save_model("good.ubj")
    pd.DataFrame(1 - np.eye(4), columns=[3, 2, 1, 0]).to_csv("costs.csv", index=False)
    assert "--costs" in run("predict good.ubj rows.csv -o out.csv --costs costs.csv", 1)
