"""The CUDA kernels against the host's, on the stand-in and on a real GPU."""

import ctypes
import inspect
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from emulation import arrays, cupy, raw_module
from emulation.pool import Pool
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

from sklearn_xgbgpu._data.classes import MAX_CLASSES
from sklearn_xgbgpu._kernels import cpu, forest, gpu, linear, linear_cuda
from sklearn_xgbgpu._kernels import cuda as launching
from sklearn_xgbgpu._linear.model import Weights
from sklearn_xgbgpu._linear.start import PackedWeights
from sklearn_xgbgpu._trees.tree import _PER_NODE, Tree, leaf_values


def around(*edges):
    return st.sampled_from([edge + step for edge in edges for step in (-1, 0, 1)])


# The edges of a tile of rows, of a warp, of a block, and of the classes that a warp holds at once.
shapes = given(
    seed=st.integers(0, 2**32),
    n_rows=around(2, 8, 16, 32, 256) | st.integers(1, 100),
    n_classes=around(3, 32, 64, 256, 512) | st.integers(2, 1400),
    n_leaves=around(2, 16, 64),
)
most_classes = example(seed=0, n_rows=19, n_classes=MAX_CLASSES, n_leaves=3)
quick = settings(max_examples=25)


def draw(seed, n_rows, n_classes, n_leaves):
    rng = np.random.default_rng(seed)
    exp_margins = np.exp(rng.normal(0, 4, (n_rows, n_classes))).astype(np.float32)
    leaves = rng.integers(n_leaves, size=n_rows, dtype=np.int32)
    labels = rng.integers(n_classes, size=n_rows, dtype=np.int32)
    weights = rng.random(n_rows, np.float32) * (rng.random(n_rows) < 0.9)
    return rng, exp_margins, leaves, labels, weights * np.float32(10.0 ** rng.integers(-20, 20))


def draw_tree(rng, n_leaves, n_features=3):
    """Of any shape, with its nodes in the order that best-first growth gives."""
    left = np.full(2 * n_leaves - 1, -1, np.int32)
    for child in range(1, len(left), 2):
        left[rng.choice(np.flatnonzero(left[:child] < 0))] = child
    nodes = {name: np.zeros(len(left), kind) for name, kind in _PER_NODE.items()}
    nodes["left_children"] = left
    for name, most in (("split_indices", n_features), ("split_conditions", 5), ("default_left", 2)):
        nodes[name][:] = rng.integers(most, size=len(left))
    return Tree(nodes, n_features)


def draw_features(rng, n_rows):
    """Many lie on a threshold."""
    return rng.choice([np.nan, -1e30, 0, 0.5, 1, 2, 3, 4], (n_rows, 3)).astype(np.float32)


def both_ways(cuda, name, *arguments):
    """What each side's kernel makes of its arguments. The GPU's must give the same bits twice."""
    on_host = [argument.copy() for argument in arguments]
    getattr(cpu, name)(*on_host)
    runs = [list(map(cuda.xp.asarray, arguments)) for _ in range(2)]
    for on_card in runs:
        getattr(cuda, name)(*on_card)
    first, second = ([array.get() for array in on_card] for on_card in runs)
    np.testing.assert_equal(first, second)
    return first, on_host


@quick
@most_classes
@shapes
def test_update_and_sum(cuda, seed, n_rows, n_classes, n_leaves):
    rng, exp_margins, leaves, labels, weights = draw(seed, n_rows, n_classes, n_leaves)
    exp_margins = exp_margins.clip(1e-9, 1e9)
    factors = np.exp(rng.normal(0, 5, (n_leaves + 1, n_classes)).clip(-15, 15)).astype(np.float32)
    previous_leaves = rng.integers(n_leaves + 1, size=n_rows, dtype=np.int32)
    per_row = (
        previous_leaves,
        leaves,
        labels,
        weights,
        1 / exp_margins.sum(axis=1),
        weights,
        weights,
    )
    projection = rng.normal(size=n_classes).astype(np.float32)
    sums = np.zeros((2, n_leaves, n_classes))
    found, expected = both_ways(
        cuda, "update_and_sum", cpu.packed(exp_margins), *per_row, factors, projection, sums
    )
    # Odds, normalisers and residuals; the sketch; the sums.
    tolerances = {0: 0, 5: 0, 6: 1e-12, 7: 1e-5, 10: 1e-12 * float(weights.sum())}
    for index, atol in tolerances.items():
        np.testing.assert_allclose(found[index], expected[index], rtol=5e-5, atol=atol)


@quick
@most_classes
@shapes
def test_scores(cuda, seed, n_rows, n_classes, n_leaves):
    rng, exp_margins, leaves, labels, weights = draw(seed, n_rows, n_classes, n_leaves)
    labels[0] = n_classes  # never seen in training
    values = rng.integers(3, size=(n_leaves, n_classes)).astype(np.float32)
    found, expected = both_ways(
        cuda, "add_leaf_values", np.round(np.log(exp_margins)), leaves, values
    )
    np.testing.assert_array_equal(found[0], expected[0])

    offsets = np.outer([0, 0.5, 1.5], rng.integers(8, size=n_classes)).astype(np.float32)
    has_loss, sums = np.int32([1, 0, 1]), np.zeros((3, 3, n_classes))
    given = found[0], labels, weights, offsets, has_loss, sums  # with many exact ties
    (*_, found), (*_, expected) = both_ways(cuda, "count", *given)
    total = float(weights.sum())
    np.testing.assert_allclose(found[:2], expected[:2], rtol=0, atol=1e-14 * total)
    np.testing.assert_allclose(found[2], expected[2], rtol=1e-5, atol=1e-5 * total)


def test_a_diverged_row_cannot_overflow_the_loss(cuda):
    margins = np.array([[0, 1e30], [0, np.inf], [0, np.nan]], np.float32)
    given = margins, np.zeros(3, np.int32), np.ones(3, np.float32), np.zeros((1, 2), np.float32)
    sums = cuda.xp.zeros((3, 1, 2))
    cuda.count(*map(cuda.xp.asarray, given), cuda.xp.ones(1, np.int32), sums)
    assert sums.get()[:, 0].sum(axis=1).tolist() == [1, 3, 3 * launching._LARGEST_LOSS]


@quick
@most_classes
@shapes
def test_leaves_and_their_values(cuda, seed, n_rows, n_classes, n_leaves):
    rng, xp = np.random.default_rng(seed), cuda.xp
    splits, features = draw_tree(rng, n_leaves), draw_features(rng, n_rows)
    found, expected = xp.empty(n_rows, np.int32), np.empty(n_rows, np.int32)
    cuda.walk(xp.asarray(features), cuda.upload_nodes(splits), found)
    cpu.walk(features, *splits.walking_tables(), expected)
    np.testing.assert_array_equal(found.get(), expected)

    shape = 2, n_leaves, n_classes
    sums = np.exp(rng.normal(0, 4, shape)) * (rng.random(shape) < 0.7)
    tree = splits.nodes["left_children"], splits.leaf_of_node, 10.0 ** rng.integers(-9, 2).item()
    ratios = cuda.smoothed_ratios(*map(xp.asarray, sums), *tree).get()
    np.testing.assert_allclose(ratios, cpu.smoothed_ratios(*sums, *tree), rtol=1e-5)


@quick
@shapes
def test_sums_by_index(cuda, seed, n_rows, n_classes, n_leaves):
    rng, _, leaves, _, weights = draw(seed, n_rows, 2, n_leaves)
    given = leaves.astype(np.int64), weights * rng.choice(np.float32([-1, 1]), n_rows)
    found = cuda.sum_by_index(*map(cuda.xp.asarray, given), n_leaves).get()
    expected = cpu.sum_by_index(*given, n_leaves)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-14 * float(weights.sum()))


@quick
@most_classes
@shapes
def test_prediction(cuda, seed, n_rows, n_classes, n_leaves):
    rng = np.random.default_rng(seed)
    n_trees = rng.choice([1, 31, 32, 33, 65]) if n_classes < 1000 else 3
    grown = [draw_tree(rng, rng.integers(min(n_leaves, 6)) + 1) for _ in range(n_trees)]
    values = [rng.integers(-9, 9, (each.n_leaves, n_classes)) / 10 for each in grown]  # many ties
    trees = [each.with_values(np.float32(own)) for each, own in zip(grown, values, strict=True)]
    intercept = -rng.integers(3, size=n_classes).astype(np.float32)
    features = draw_features(rng, n_rows)
    on_card = cuda.upload_forest(trees, leaf_values(trees), intercept)
    start = np.float32(rng.integers(-9, 9, (n_rows, n_classes))) if seed % 2 else None
    start_on_card = None if start is None else cuda.xp.asarray(start)
    for probabilities in (False, True):
        found = cuda.predict(cuda.xp.asarray(features), on_card, probabilities, start_on_card).get()
        expected = forest.Forest(trees, intercept).outputs(features, probabilities, start)
        np.testing.assert_allclose(found, expected, rtol=1e-5 * probabilities)


def draw_bags(rng, n_rows, n_tokens):
    """Three columns of bags, whose sizes are at the edges of a warp and of a word of bits."""
    sizes = rng.choice([0, 1, 2, 33, 65], 6)
    tokens = rng.integers(n_tokens, size=sizes.sum(), dtype=np.int32)
    values = rng.normal(0, sizes.repeat(sizes) ** -0.5).astype(np.float32)
    return np.cumsum([0, *sizes]), tokens, values, rng.integers(6, size=(n_rows, 3), dtype=np.int32)


linear_shapes = given(
    seed=st.integers(0, 2**32), n_rows=st.integers(1, 20), n_classes=around(3, 32, 64, 256)
)


@settings(max_examples=15)
@linear_shapes
def test_linear_steps(cuda, seed, n_rows, n_classes):
    rng, n_tokens = np.random.default_rng(seed), 50
    problem = linear.Problem(
        bags=draw_bags(rng, n_rows, n_tokens),
        hidden=np.array([0.25, -1, 0]),
        labels=rng.integers(n_classes, size=n_rows, dtype=np.int32),
        row_weights=rng.random(n_rows, np.float32),
        intercept=rng.normal(size=n_classes).astype(np.float32),
        n_tokens=n_tokens,
    )
    rows = rng.integers(n_rows, size=20, dtype=np.int32)
    steps = [(slice(start, start + 9), 3.0) for start in (0, 9, 18)]
    descent = linear_cuda.Descent(cuda, problem, batch_rows=9)
    found, again = (descent.fit(rows, steps, seed, threads=1) for _ in range(2))
    np.testing.assert_array_equal(found, again)
    expected = linear.Descent(problem, batch_rows=9).fit(rows, steps, seed, threads=1)
    # A gradient at the threshold may count on one side alone.
    assert np.abs(found - expected).sum() <= 0.01 * np.abs(expected).sum()


@settings(max_examples=15)
@linear_shapes
def test_linear_margins(cuda, seed, n_rows, n_classes):
    rng, n_tokens = np.random.default_rng(seed), 20
    dense = rng.normal(size=(2, n_tokens, n_classes)).astype(np.float16).astype(np.float32)
    dense *= rng.random(dense.shape) < rng.random((n_tokens, 1)) ** 3
    weights = PackedWeights.of([Weights.of(sparse.csr_array(each)) for each in dense], n_classes)
    edges, tokens, values, of_rows = bags = draw_bags(rng, n_rows, n_tokens)
    folds, on_host = rng.integers(2, size=n_rows), np.ones((n_rows, n_classes), np.float32)
    linear.write_margins(bags, folds * n_tokens, tuple(weights), on_host)
    on_card = linear_cuda.Margins(cuda, weights, n_classes).of(bags, folds * n_tokens).get()
    by_row = sparse.csr_array((values, tokens, edges), (6, n_tokens)).toarray()[of_rows].sum(axis=1)
    expected = np.einsum("rt,rtk->rk", by_row, dense[folds])
    np.testing.assert_allclose(on_host, expected, atol=2e-3)  # weights are rounded to 16 bits
    np.testing.assert_allclose(on_card, on_host, atol=1e-4)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_86", "sm_90"])
def test_nvrtc_compiles_every_kernel_without_warnings_or_spills(architecture):
    folders = getattr(find_spec("nvidia"), "submodule_search_locations", [])
    found = [path for each in folders for path in Path(each).glob("*/lib/libnvrtc.so.*")]
    if not found and not os.getenv("CI"):
        pytest.skip("NVRTC is not installed.")
    for builtins in found[0].parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    nvrtc, program, size = ctypes.CDLL(found[0]), ctypes.c_void_p(), ctypes.c_size_t()
    code = launching.source().encode()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), code, b"kernels.cu", 0, None, None)
    # CuPy adds the last two.
    flags = f"-arch={architecture} --ptxas-options=-v --std=c++17 -ftz=true -default-device"
    options = flags.encode().split()
    status = nvrtc.nvrtcCompileProgram(program, 5, (ctypes.c_char_p * 5)(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, text := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    log = text.value.decode()
    assert not status and "warning" not in log, log
    built = re.findall(rf"Compiling entry function '(\w+)' for '{architecture}'", log)
    assert sorted(built) == sorted(raw_module.kernels_in(code.decode()))
    assert re.findall(r"(\d+) bytes stack frame", log) == ["0"] * code.count(b"__global__")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs libasan")
def test_no_kernel_reads_or_writes_outside_its_arrays():
    """The tests above again, under AddressSanitizer."""
    names = "libasan.so", "libstdc++.so"
    libraries = [subprocess.getoutput(f"g++ -print-file-name={name}") for name in names]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
        "EMULATION_FLAGS": "-fsanitize=address --param asan-stack=0",
    }
    command = [sys.executable, "-m", "pytest", __file__, "-sqx", "-k", "emulated"]
    subprocess.run([*command, "-p", "no:cacheprovider"], env=environment, check=True)


@pytest.mark.parametrize(
    ("right", "wrong", "what"),
    [
        ("other_classes += other;", "other_classes += other * 1.001f;", "sums"),
        ("}\n    __syncthreads();\n\n    for (int start", "}\n    for (int start", "sums"),
        ("(of_negative + pull)", "(of_negative + 1.01f * pull)", "leaf values"),
        ("logf(total)", "log2f(total)", "scores"),
        ("sums + index[row]", "sums + index[row] / 2", "sums by category"),
        ("starts + row * n_classes : intercept", "starts : intercept", "probabilities"),
        ("codes[row] = top.code", "codes[row] = top.code / 2", "classes"),
        ("DAMPING * size * size", "DAMPING * size", "linear weights"),
        ("? j : classes[span[0] + j]", "? j : j", "linear margins"),
    ],
    ids=[
        *("a thousandth off", "no barrier", "leaf values", "scores", "lookups", "start", "codes"),
        *("linear steps", "linear margins"),
    ],
)
def test_the_self_check_catches_a_wrong_kernel(monkeypatch, right, wrong, what):
    code = launching.source()
    assert code.count(right) == 1
    monkeypatch.setattr(launching, "source", lambda: code.replace(right, wrong))
    with pytest.raises(RuntimeError, match=f"The GPU gives other {what} than the host"):
        gpu._checked_kernels.__wrapped__(cupy)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda array: array + np.ones(3),
        lambda array: np.ones(3) * array,
        lambda array: array[np.arange(2)],
        lambda array: cupy.maximum(array, np.ones(3)),
        lambda array: np.ones(3)[array.astype(int)],
        lambda array: np.asarray(array),
        lambda array: np.cumsum(array),
        lambda array: float(array.sum()),
        lambda array: bool(array[0] > 0),
        lambda array: launching.Kernels(cupy).add_leaf_values(array[None], array, array),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_would_refuse_or_wait_for(misuse):
    with pytest.raises((TypeError, IndexError)):
        misuse(cupy.ones(3))


def test_the_stand_ins_pool_keeps_a_block_that_was_split():
    pool, large, small = Pool(), np.zeros(2**20, np.uint8), np.zeros(1)
    pool.malloc(large)
    del large
    pool.malloc(small)
    pool.free_all_blocks()
    pool.malloc(large := np.zeros(2**20, np.uint8))
    assert pool.total_bytes() == pool.peak == 2**21
    del large, small
    pool.free_all_blocks()
    assert pool.total_bytes() == 0


def test_the_stand_in_refuses_another_thread():
    with cupy.cuda.Device(0), ThreadPoolExecutor(1) as other:
        assert "chosen by another thread" in str(other.submit(cupy.ones, 3).exception())


def test_the_real_cupy_has_all_that_the_stand_in_has():
    real = pytest.importorskip("cupy")
    for name, function in arrays.FUNCTIONS.items():
        theirs = getattr(real, name)
        if inspect.isfunction(function) and name != "array":
            assert set(inspect.signature(function).parameters) <= set(
                inspect.signature(theirs).parameters
            )
    assert all(hasattr(real.cuda, name) for name in vars(cupy.cuda))
    public = [name for name in vars(Pool) if not name.startswith("_")]
    assert all(hasattr(real.cuda.MemoryPool, name) for name in public)
    assert real.RawModule(code=launching.source(), options=("--std=c++17",)).get_function
