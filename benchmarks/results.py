"""Runs whose results are kept in a folder, so that a benchmark can be interrupted and resumed."""

import hashlib
import json
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path

from common import in_new_process

ROOT = Path(__file__).parents[1]
OUR_CODE = "sklearn_xgbgpu", "connectors"
_PACKAGES = "numpy", "pandas", "scikit-learn", "numba", "xgboost"


class Results:
    """A result is used again only for the same arguments, data, code, versions and processor."""

    def __init__(self, options):
        self._options, self._pool = options, ThreadPoolExecutor(options.jobs)
        options.output.mkdir(parents=True, exist_ok=True)

    def submit(self, run, name, *arguments, code=OUR_CODE, packages=()):
        """A future of `run(data, name, *arguments)`, which gets a process of its own."""
        scripts = (f"benchmarks/{each}.py" for each in ("runs", "common", "synthetic"))
        key = {
            "run": [run.__name__, name, *arguments],
            "data": _checksum(Path(self._options.data, name)),
            "commit": _commit(*code, *scripts),
            "versions": {each: version(each.split(".")[0]) for each in (*_PACKAGES, *packages)},
            "machine": [_processor(), platform.python_version(), self._options.jobs],
        }
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
        path = self._options.output / f"{name}-{digest}.json"

        def stored():
            if not path.exists():
                result = in_new_process(run, self._options.data, name, *arguments)
                path.with_suffix(".part").write_text(json.dumps(key | {"result": result}))
                path.with_suffix(".part").rename(path)
            return json.loads(path.read_text())["result"]

        return self._pool.submit(stored)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown(cancel_futures=True)


def add_arguments(parser, data_help):
    parser.add_argument("data", help=data_help)
    parser.add_argument("output", type=Path, help="folder that keeps the finished runs")
    parser.add_argument("--jobs", type=int, default=1, help="how many runs go side by side")


@cache
def _checksum(folder):
    files = sorted(folder.glob("*.parquet"))
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).hexdigest()[:16]


@cache
def _commit(*paths):
    """The last that changed these paths, and a checksum of any changes since."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments, "--", *paths], cwd=ROOT)

    changes = git("diff", "HEAD")
    last = git("log", "-1", "--format=%H").decode().strip()
    return f"{last}+{hashlib.sha256(changes).hexdigest()[:8]}" if changes else last


@cache
def _processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else ()
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
