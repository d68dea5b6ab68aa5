"""`xgbgpu doctor`. It must run where nothing else does, so each check imports what it tries."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from .._planning.sizes import format_size
from .._utils.text import one_line
from .._version import __version__
from .shell import ANSWER_IS_NO, Outcome

_PACKAGES = (
    *("xgboost", "xgboost-cpu", "xgboost-cu12", "scikit-learn", "numpy", "pandas", "pyarrow"),
    *("numba", "dask", "dask-cuda", "cupy-cuda12x", "cupy-cuda13x", "ray", "pyspark"),
)
# What Spark 4 needs.
_OLDEST_JAVA = 17


def _imports(*modules: str, extra: str | None = None) -> None:
    for module in modules:
        if not find_spec(package := module.partition(".")[0]):
            fix = f"Install the `{extra}` extra" if extra else "Install sklearn_xgbgpu again"
            raise ImportError(f"{package} is not installed. {fix}.")
        import_module(module)


def _trains() -> None:
    _imports("xgboost", "sklearn_xgbgpu._estimator")
    import xgboost

    xgboost.train({}, xgboost.DMatrix([[0.0], [1.0]], [0, 1]), 1)


def _gpu(with_cupy: bool) -> None:
    """Make the checks that a fit makes."""
    _imports("xgboost", "sklearn_xgbgpu._estimator")
    from .._planning import devices

    if with_cupy:
        _imports("cupy", extra="cuda")
    check = devices.why_cupy_fails if with_cupy else devices.why_xgboost_fails
    if problem := devices.why_no_cuda() or check():
        raise RuntimeError(problem.replace(devices.OR_CPU, "."))


def _spark() -> None:
    _imports("pyspark", extra="spark")
    home = os.environ.get("JAVA_HOME")
    fix = f"Install Java {_OLDEST_JAVA} or later, and point JAVA_HOME at it."
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    if java is None:
        raise RuntimeError(f"there is no java in {'JAVA_HOME' if home else 'PATH'}. {fix}")
    answer = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60)
    version = re.search(r'version "(\d+)', answer.stderr)
    if not version or int(version[1]) < _OLDEST_JAVA:
        raise RuntimeError(f"{java} is too old, or does not start. {fix}")


CHECKS: dict[str, Callable[[], None]] = {
    "local": _trains,
    "cuda": partial(_gpu, with_cupy=False),
    "cupy": partial(_gpu, with_cupy=True),
    "dask": partial(_imports, "distributed"),
    "dask-cuda": partial(_imports, "dask_cuda", extra="cuda"),
    "ray": partial(_imports, "ray.data", extra="ray"),
    "spark": _spark,
    "s3": partial(_imports, "s3fs", extra="s3"),
    "azure": partial(_imports, "adlfs", extra="azure"),
    "gcs": partial(_imports, "gcsfs", extra="gcs"),
    "iceberg": partial(_imports, "pyiceberg", extra="iceberg"),
    "postgresql": partial(_imports, "adbc_driver_postgresql", extra="postgresql"),
    "delta": partial(_imports, "deltalake", extra="delta"),
    "plot": partial(_imports, "matplotlib", extra="plot"),
}


def examine(required: Collection[str]) -> Outcome:
    versions = {"sklearn_xgbgpu": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    problems = {name: _problem(check) for name, check in CHECKS.items()}
    machine = {} if problems["local"] else _machine()

    lines = ["Versions", *(f"  {name:<16}{version}" for name, version in versions.items())]
    if machine:
        lines += ["This machine", f"  {machine['threads']} thread(s)"]
        lines.append(f"  {format_size(machine['free_bytes'])} of RAM free")
        gpus = [
            f"  {own['name']}, {format_size(own['free_bytes'])} free" for own in machine["gpus"]
        ]
        lines += gpus or ["  no GPU"]
    lines.append("Usable")
    for name, problem in problems.items():
        lines.append(f"  {name:<16}{f'no: {problem}' if problem else 'yes'}")
    checks = {name: {"usable": not each, "problem": each} for name, each in problems.items()}
    is_lacking = any(problems[name] for name in ("local", *required))
    facts = {"versions": versions, "machine": machine or None, "checks": checks}
    return Outcome(facts, lines, ANSWER_IS_NO if is_lacking else 0)


def _problem(check: Callable[[], None]) -> str | None:
    try:
        check()
    except Exception as error:  # a broken installation may raise anything
        return one_line(error)
    return None


def _machine() -> dict[str, Any]:
    from .._planning import devices, host

    return {
        "threads": host.usable_threads(),
        "free_bytes": host.free_memory(),
        "gpus": [asdict(gpu) for gpu in devices.visible_gpus()],
    }
