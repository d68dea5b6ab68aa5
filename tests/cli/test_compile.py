"""`xgbgpu compile` leaves nothing to compile, even where nothing can be written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
TESTS = Path(__file__).parents[1]

# A kernel that another calls is part of that one, and is not loaded by itself.
EVERY_KERNEL = """
import gc, importlib, pkgutil
from numba.extending import is_jitted
from sklearn_xgbgpu import _kernels
from sklearn_xgbgpu._cli import main

main(["compile"], standalone_mode=False)
for module in pkgutil.iter_modules(_kernels.__path__, "sklearn_xgbgpu._kernels."):
    importlib.import_module(module.name)
kernels = [each for each in gc.get_objects() if is_jitted(each)]
kernels = [each for each in kernels if each.py_func.__module__.startswith("sklearn_xgbgpu")]
reached = [each for each in kernels if each.signatures]
for each in reached:
    named = map(each.py_func.__globals__.get, each.py_func.__code__.co_names)
    reached += [own for own in named if is_jitted(own) and own not in reached]
assert len(kernels) > 10 and not set(kernels) - set(reached), set(kernels) - set(reached)

import numpy as np, pandas as pd
from helpers import classifier, make_arrays, make_frame
from sklearn_xgbgpu import load_model

before = [list(each.signatures) for each in kernels]
for path in sorted(Path("formats").glob("v*/*.ubj")):
    if "checkpoint" not in path.name:
        model, rows = load_model(path), pd.read_parquet(path.with_name("rows.parquet"))
        for X in (rows, rows[:1]):
            model.predict_top_k(X), model.predict(X), model.explain(X[:9])
X, y = make_arrays(600, 12)
X.flags.writeable = False
classifier(n_jobs=2).fit(X, y, np.ones(600)).predict(np.asfortranarray(X))
classifier(calibration="temperature", prior_correction="auto").fit(make_frame(), "label")
assert not {each: each.signatures for each, own in zip(kernels, before) if each.signatures != own}
"""
# Permissions do not stop root, so the probe that Numba makes of a folder is made to fail.
READ_ONLY = """
import tempfile

def refuse(*_, **__):
    raise PermissionError

tempfile.TemporaryFile = refuse
import pandas as pd
from sklearn_xgbgpu import load_model

load_model("formats/v2/shared.ubj").predict(pd.read_parquet("formats/v2/rows.parquet"))
"""
ONE_KERNEL = """
import numpy as np
from sklearn_xgbgpu._kernels import text

text.hash_table(np.zeros(1, np.uint64))
"""


def errors_of(code, **variables):
    command = [sys.executable, "-c", f"from pathlib import Path\n{code}"]
    done = subprocess.run(command, cwd=TESTS, env=os.environ | variables, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return done.stderr.decode()


def test_the_command_reaches_every_kernel_and_a_read_only_process_finds_them():
    errors_of(EVERY_KERNEL)
    assert "compiling" not in errors_of(READ_ONLY)


def test_a_process_that_compiles_says_so_once(tmp_path):
    assert errors_of(ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path)).count("is compiling") == 1
