"""Installed outside the checkout, the package does its main job. Nothing is downloaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import make_frame

ROOT = Path(__file__).parents[1]
OFFLINE = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"
USE_THE_MODEL = """
import sklearn_xgbgpu, sklearn_xgbgpu_connectors
from sklearn_xgbgpu._cli import main

for line in ("predict m rows.csv -o out.csv", "evaluate m rows.csv --label label --report r.html"):
    assert main(line.split(), standalone_mode=False) == 0
print(sklearn_xgbgpu.__file__, sklearn_xgbgpu_connectors.__file__, sep="\\n")
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed, so that what .gitignore hides is as absent as in a clone."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("sklearn_xgbgpu", "connectors"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *step)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_predicts_and_reports(origin, repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pip, site, requirement = (sys.executable, "-m", "pip"), tmp_path / "site", None
    if origin == "wheel":
        run(*pip, "wheel", *OFFLINE, repository)
        [requirement] = tmp_path.glob("*.whl")
    run(*pip, "install", *OFFLINE, "--target", site, requirement or f"git+{repository.as_uri()}")

    rows, environment = make_frame(), os.environ | {"PYTHONPATH": str(site)}
    rows.to_csv("rows.csv", index=False)
    fit = "fit", "rows.csv", "--label", "label", "--n-estimators", "10", "--output", "m"
    assert "10 rounds of shared" in run(site / "bin" / "xgbgpu", *fit, env=environment)
    homes = run(sys.executable, "-c", USE_THE_MODEL, env=environment).splitlines()[-2:]
    assert [Path(home).parents[1] for home in homes] == [site, site]
    assert (pd.read_csv("out.csv")["prediction"] == rows["label"]).mean() > 0.8
    assert (site / "sklearn_xgbgpu" / "_kernels" / "kernels.cu").exists()
    assert "class 11" in Path("r.html").read_text("utf-8")
