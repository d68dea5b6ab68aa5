"""Memory plans, spilling, refusals and out-of-memory messages."""

import errno
import os
import re
import shutil
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost
from helpers import classifier, make_arrays, make_notes
from hypothesis import given
from hypothesis import strategies as st

from sklearn_xgbgpu import diagnose_oom, plan_memory
from sklearn_xgbgpu._boosting import loop
from sklearn_xgbgpu._planning import buffers, host, parameters
from sklearn_xgbgpu._planning.buffers import Shape
from sklearn_xgbgpu._planning.layouts import Room
from sklearn_xgbgpu._planning.memory import plan_fit
from sklearn_xgbgpu._planning.relevance import Relevance

GIB = 2**30
WIDE = {"n_rows": 5_500_000, "n_features": 38, "n_classes": 420, "max_bin": 2000, "device": "cuda"}
MESSAGE = """device_vector.cu:23: Memory allocation error on worker 3: Caching allocator
- Free memory: 10.95GB
- Requested memory: 20.89GB
"""


def shape_of(strategy, device, n_rows, n_classes=400, n_features=38, n_rounds=200, **given):
    problem = {"n_rows": n_rows, "n_classes": n_classes, "device": device}
    problem["relevance"] = Relevance.assumed(n_features)
    return Shape(
        n_rows=n_rows,
        n_val_rows=0,
        n_features=n_features,
        n_classes=n_classes,
        n_rounds=n_rounds,
        strategy=strategy,
        device=device,
        params=parameters.resolve(strategy, given, **problem),
        n_values=np.full(n_features, n_rows),
    )


@pytest.mark.parametrize("n_rounds", [200, 2000])
def test_a_wide_job_on_a_24_gb_card(n_rounds):
    per_class, shared = (
        plan_memory(strategy=name, memory_per_worker="22GiB", n_rounds=n_rounds, **WIDE)
        for name in ("per_class", "shared")
    )
    assert (per_class.fits, per_class.min_workers) == (False, 2)
    assert (shared.fits, shared.min_workers, shared.wants_gpu) == (True, 1, True)
    assert per_class.buffers["quantised matrix"] == pytest.approx(0.29e9, rel=0.02)
    assert per_class.buffers["gradients"] == 8 * 5_500_000 * 420
    assert (per_class.smallest_card, shared.smallest_card) == ("A100 (40 GB)", "T4 (16 GB)")
    assert per_class.bytes_per_round == pytest.approx(16e9, rel=0.05)
    assert "does not fit in 22.00 GiB" in str(per_class)


def test_with_the_leaf_step_on_the_host_gpu_memory_does_not_grow_with_classes():
    shapes = (
        shape_of("shared", "cuda", 5_500_000, k, max_depth=6, subsample=1) for k in (420, 4200)
    )
    few, many = (plan_fit(shape, Room(n_workers=1, gpu=4 * GIB))[0] for shape in shapes)
    assert few.fits
    assert few.buffers == many.buffers
    assert many.host_buffers["probabilities"] == 2 * 5_500_000 * 4200


@given(
    st.integers(10**3, 10**9),
    st.integers(2, 3000),
    st.sampled_from(["per_class", "shared"]),
    st.sampled_from(["cpu", "cuda"]),
    st.integers(1, 80),
)
def test_min_workers_is_the_fewest_that_fit(n_rows, n_classes, strategy, device, gib):
    job = {"n_rows": n_rows, "n_features": 30, "n_classes": n_classes, "strategy": strategy}
    job |= {"device": device, "memory_per_worker": gib * GIB}
    fewest = plan_memory(**job).min_workers
    if fewest is None:
        assert not plan_memory(n_workers=4096, **job).fits
    else:
        assert plan_memory(n_workers=fewest, **job).fits
        assert fewest == 1 or not plan_memory(n_workers=fewest - 1, **job).fits


@pytest.mark.parametrize(
    "wrong", [{"n_rows": 0}, {"n_classes": 1.5}, {"device": "tpu"}, {"memory_per_worker": 22}]
)
def test_a_plan_refuses_nonsense(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))}`? must be"):
        plan_memory(**WIDE | wrong)


def test_diagnosis():
    diagnosis = diagnose_oom(f"a log line\n{MESSAGE}- Reserved by the pool: 1GB")
    assert (diagnosis.deficit_gib, diagnosis.rank, diagnosis.buffer) == (9.94, 3, "gradients")
    assert "deficit 9.94 GiB" in str(diagnosis)
    assert (diagnosis.min_workers, diagnose_oom(MESSAGE, n_workers=4).min_workers) == (2, 6)
    assert diagnose_oom("Free memory: 512B / Requested memory: 1.5KB").deficit_bytes == 1024
    on_host = diagnose_oom("bad_malloc: Failed to allocate 4096 bytes.")
    assert (on_host.device, on_host.requested_bytes, on_host.deficit_bytes) == ("cpu", 4096, None)
    assert diagnose_oom("Out of memory allocating 1,024 bytes (so far: 9 bytes)").device == "cuda"
    for text in ("Out of memory allocating 1,536 bytes", "Unable to allocate 1.5 KiB for an array"):
        assert diagnose_oom(text).requested_bytes == 1536
    plan = plan_memory(strategy="per_class", **WIDE)
    assert diagnose_oom("Requested memory: 8.6GB", plan=plan).buffer == "margins"
    plan = plan_memory(strategy="shared", **WIDE)
    text = f"Free memory: 1B Requested memory: {plan.buffers['histograms']}B"
    assert not re.search("workers|strategy='shared'", str(diagnose_oom(text, plan=plan)))
    with pytest.raises(ValueError, match="no out-of-memory message"):
        diagnose_oom("all is well")


def test_fit_raises_the_diagnosis(monkeypatch):
    def run_out(*_):
        raise xgboost.core.XGBoostError(MESSAGE)

    monkeypatch.setattr(loop.Matrices, "build", run_out)
    with pytest.raises(MemoryError, match="Out of GPU memory on rank 3.*deficit 9.94"):
        classifier().fit(*make_arrays())


def test_fit_refuses_what_does_not_fit_unless_told_to_try(monkeypatch):
    monkeypatch.setattr(host, "free_memory", lambda: 2**20)
    with pytest.raises(MemoryError, match=r"(?s)MiB short.*that it lacks\. .*memory_limit"):
        classifier(strategy="per_class").fit(*make_arrays())
    assert classifier(memory_limit=float("inf")).fit(*make_arrays()).memory_plan_.fits


@given(
    strategy=st.sampled_from(["per_class", "shared"]),
    device=st.sampled_from(["cpu", "cuda"]),
    n_rows=st.sampled_from([10**4, 10**6, 10**8]),
    n_classes=st.sampled_from([12, 2000]),
    n_features=st.sampled_from([10, 3000]),
    gib=st.sampled_from([0.25, 1, 4]),
)
def test_every_remedy_of_a_refusal_works(gib, **job):
    free = {"gpu" if job["device"] == "cuda" else "host": gib * GIB}
    try:
        plan_fit(shape_of(**job), Room(n_workers=1, **free))
        return
    except MemoryError as error:
        refusal = str(error)
    assert ("No number of such workers" in refusal) == (not re.search(r"use \d+ workers", refusal))
    for remedy in re.findall(r"; ([^;.]+)", refusal):
        numbers = {"n_workers": r"use (\d+) workers", "n_rows": r"on ([\d,]+) rows"}
        numbers |= {name: rf"{name}=(\d+)" for name in ("max_bin", "max_depth")}
        numbers["n_rounds"] = r"n_estimators=(\d+)"
        found = {name: re.search(pattern, remedy) for name, pattern in numbers.items()}
        changes = {name: int(each[1].replace(",", "")) for name, each in found.items() if each}
        changes = changes or {"strategy": re.search("strategy='(.*)'", remedy)[1]}
        room = Room(n_workers=changes.pop("n_workers", 1), **free)
        assert plan_fit(shape_of(**job | changes), room)[0].fits


def test_a_refusal_names_the_remedies_that_work(monkeypatch):
    monkeypatch.setattr("sklearn_xgbgpu._utils.xgboost_version.VERSION", (3, 5))  # for its buffers
    room = Room(n_workers=1, host=4 * GIB)
    with pytest.raises(
        MemoryError, match=r"lacks; use 17 workers [^;]*; set `strategy='shared'`\."
    ):
        plan_fit(shape_of("per_class", "cpu", 10**7, n_rounds=10, max_bin=256), room)
    with pytest.raises(MemoryError, match=r"lacks; set `max_bin=32`; set `max_depth=8`\."):
        plan_fit(shape_of("shared", "cpu", 10**5, 12, 3000, max_bin=256, max_depth=11), room)


def test_a_fit_that_would_fill_the_disk_is_refused(monkeypatch):
    monkeypatch.setattr(buffers, "SPOOL_BUDGET", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match="KiB of temporary files.*has 1000 B free.*TMPDIR") as caught:
        classifier().fit(*make_arrays())
    assert caught.value.errno == errno.ENOSPC


def test_a_plan_for_text_is_near_that_of_its_fit():
    rows = make_notes(3000, 40)
    job = {"n_rows": 3000, "n_features": 2, "n_classes": 40}
    estimate = plan_memory(**job, text_bytes=rows["note"].str.len().mean()).buffers["linear start"]
    fitted = classifier(n_estimators=1).fit(rows, "label").memory_plan_.buffers["linear start"]
    assert fitted / 2 < estimate < 2 * fitted
    assert "linear start" not in plan_memory(**job).buffers


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("strategy", "depth"), [("shared", "auto"), ("per_class", 4)])
def test_a_wide_fit_peaks_at_its_plan(strategy, depth):
    code = f"""
import pathlib, re, numpy as np
from helpers import classifier
def peak():
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status)[1])
X, y = np.random.default_rng(0).random((1500, 2000), "f"), np.arange(1500) % 3
model = classifier(n_estimators=2, n_jobs=1, strategy={strategy!r}, max_depth={depth!r})
model.fit(X[:, :9], y)
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = peak()
planned = model.fit(X, y).memory_plan_.bytes_per_worker
print((peak() - before) / planned)
"""
    assert 0.6 < float(subprocess.check_output([sys.executable, "-c", code])) < 1.05


def test_deep_trees_on_wide_data_are_refused_before_training():
    with pytest.raises(MemoryError, match=r"histograms +[\d.]+ GiB"):
        classifier(max_depth=14, memory_limit="4GiB").fit(*make_arrays(5000, 400, 500))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA to cover mappings")
def test_under_a_real_cap_the_probabilities_spill_and_the_model_is_the_same(tmp_path):
    code = """
import os, psutil, warnings, numpy as np
from helpers import classifier, make_arrays
X, y = make_arrays(150_000, 1500, 4)  # 430 MiB of probabilities
model = classifier(n_estimators=2, max_depth=4, n_jobs=1, early_stopping=False, subsample=1)
expected = model.fit(X, y).predict_proba(X[:500])
process = psutil.Process()
process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 300 * 2**20,) * 2)
with warnings.catch_warnings(record=True) as caught:
    model.fit(X, y)
assert "spill to a temporary file" in str(caught[0].message)
assert (model.predict_proba(X[:500]) == expected).all()
assert not os.listdir(os.environ["TMPDIR"])
try:
    model.set_params(memory_limit=float("inf")).fit(X, y)
except MemoryError as error:
    print(error)
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    assert "Out of RAM" in subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True
    )


def test_external_memory_takes_over_and_cleans_up(strategy, tmp_path, monkeypatch):
    X, y = make_arrays(600_000, 2, 20)
    sizes = {"n_estimators": 1, "max_depth": 2, "max_bin": 512, "subsample": 1}
    model = classifier(strategy=strategy, early_stopping=False, **sizes)
    expected, plan = model.fit(X, y).predict_proba(X[:500]), model.memory_plan_
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    limit = plan.bytes_per_worker - plan.buffers["quantised matrix"] // 3
    with pytest.warns(UserWarning, match="matrix is in external memory"):
        model.set_params(memory_limit=limit).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[:500]), expected, atol=1e-6)
    assert not list(tmp_path.iterdir())


def test_container_limits_count_from_the_own_group_up(tmp_path):
    for group, limit in (("pod", "1000"), ("pod/task", "max")):
        (tmp_path / group).mkdir()
        files = {"memory.max": limit, "memory.current": "700", "memory.stat": "inactive_file 100\n"}
        for name, text in files.items():
            (tmp_path / group / name).write_text(text)
    (tmp_path / "cgroup").write_text("0::/pod/task\n")
    assert list(host._cgroup_room(tmp_path, tmp_path / "cgroup")) == [400]


def test_a_gpu_with_unified_memory_shares_the_hosts():
    shape = shape_of("per_class", "cuda", n_rows=10**7)
    apart = plan_fit(shape, Room(n_workers=1))[0]
    both = apart.bytes_per_worker + apart.host_bytes_per_worker
    assert plan_fit(shape, Room(n_workers=1, host=both, gpu=both, is_unified=True))[0].fits
    with pytest.raises(MemoryError, match="of RAM a worker"):
        plan_fit(shape, Room(n_workers=1, host=0.9 * both, gpu=both, is_unified=True))
