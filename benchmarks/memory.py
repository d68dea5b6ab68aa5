"""The memory plan beside the measured peak, each shape in a new process."""

import argparse

from common import blobs, header, in_new_process, peak_growth, row

from sklearn_xgbgpu import XGBGPUClassifier, plan_memory
from sklearn_xgbgpu._planning import devices

# strategy, rows, features, classes, max_bin, max_depth, rounds, and a limit in MiB.
# Without one, the limit is what the plan asks for.
CPU_SHAPES = [
    ("shared", 100_000, 38, 400, 256, 6, 10, None),
    ("shared", 1_000_000, 38, 400, 256, 6, 10, 700),
    ("shared", 100_000, 38, 2000, 256, 8, 10, 800),
    ("shared", 300_000, 38, 100, 2000, 10, 3, None),
    ("shared", 2_000_000, 100, 20, 256, 6, 10, None),
    ("shared", 50_000, 10, 1000, 1024, 9, 60, None),
    ("per_class", 100_000, 38, 400, 256, 6, 2, None),
    ("per_class", 1_000_000, 10, 100, 256, 4, 2, None),
    ("per_class", 200_000, 38, 20, 2000, 8, 2, None),
    ("per_class", 2_000_000, 50, 5, 1024, 6, 3, None),
]
GPU_SHAPES = [
    ("shared", 5_500_000, 38, 420, 2000, 6, 10, None),
    ("per_class", 5_500_000, 38, 420, 2000, 6, 2, None),
    ("shared", 2_000_000, 100, 100, 1024, 10, 10, None),
    ("per_class", 2_000_000, 100, 100, 1024, 10, 2, None),
    ("shared", 500_000, 38, 400, 256, 6, 10, None),
]


def gpu_bytes_in_use():
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(devices.visible_gpus()[0].uuid)
    return lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).used


def measure(device, strategy, n_rows, n_features, n_classes, max_bin, max_depth, n_rounds, mib):
    """The limit, the plan, and the fit's peak growth in RAM and on the GPU."""
    X, y = blobs(n_rows, n_features, n_classes)
    X_val, y_val = blobs(n_rows // 10, n_features, n_classes, draw=1)
    settings = {"strategy": strategy, "max_bin": max_bin, "max_depth": max_depth, "device": device}
    job = {"n_rows": n_rows, "n_features": n_features, "n_classes": n_classes, **settings}
    job |= {"n_rounds": n_rounds, "n_val_rows": len(y_val)}
    limit = mib * 2**20 if mib else plan_memory(**job).bytes_per_worker
    model = XGBGPUClassifier(n_estimators=n_rounds, memory_limit=limit, **settings)
    (_, on_host), on_gpu = peak_growth(
        lambda: peak_growth(lambda: model.fit(X, y, X_val=X_val, y_val=y_val)),
        gpu_bytes_in_use() if device == "cuda" else lambda: 0,
    )
    return limit, plan_memory(**job, memory_per_worker=limit), on_host, on_gpu


def compare(planned, measured):
    return f"{planned / 2**20:,.0f}", f"{measured / 2**20:,.0f}", f"{planned / measured - 1:+.0%}"


def report(device):
    if device == "cpu":  # compile the kernels, which happens once after installing
        XGBGPUClassifier(n_estimators=1, device="cpu").fit(*blobs(6000, 5, 20))
    columns = ["Limit (MiB)", "Plan", "Peak", "Error"]
    if device == "cuda":
        columns += ["RAM plan", "RAM peak", "Error"]
    header("Strategy", "Rows", "Features", "Classes", "Bins", "Depth", "Rounds", *columns)
    for shape in CPU_SHAPES if device == "cpu" else GPU_SHAPES:
        try:
            limit, plan, on_host, on_gpu = in_new_process(measure, device, *shape)
        except MemoryError:
            row(*shape, "does not fit here")
            continue
        cells = compare(plan.host_bytes_per_worker, on_host)
        if device == "cuda":
            cells = compare(plan.bytes_per_worker, on_gpu) + cells
        row(shape[0], f"{shape[1]:,}", *shape[2:-1], f"{limit / 2**20:,.0f}", *cells)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    report("cpu")
