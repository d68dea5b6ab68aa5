"""The whole GPU check, on one card, in a quarter of an hour. It needs the `cuda` and `test` extras.

The most important part runs first, each in a process of its own and with a time limit. Every line
goes to the output file as it comes, so an interrupted check loses nothing.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import xgboost

from sklearn_xgbgpu._planning import devices

ROOT = Path(__file__).parents[1]
ON_CLUSTERS = "one_rank_per_gpu"


def parts(rehearses):
    """Each part's time limit in seconds, and its command."""

    def tests(chosen, *files):
        which = ["-k", f"emulated and ({chosen})"] if rehearses else ["-m", "gpu", "-k", chosen]
        return [sys.executable, "-m", "pytest", "-q", "--tb=short", *which, *files]

    def measure(name):
        return [sys.executable, "benchmarks/gpu_speed.py", name, *["--rehearse"] * rehearses]

    def sanitizer(tool):
        options = "--tool", tool, "--error-exitcode", "1", "--print-limit", "10"
        return ["compute-sanitizer", *options, *tests("test_", "tests/kernels/test_cuda.py")]

    fits = (f"tests/boosting/test_{name}.py" for name in ("gpu", "adapting", "working_set"))
    return {
        "kernels": (90, tests("test_", "tests/kernels/test_cuda.py")),
        "fits": (150, tests(f"not {ON_CLUSTERS}", *fits)),
        "the_pass": (40, measure("the_pass")),
        "a_round": (60, measure("a_round")),
        "whole_fits": (270, measure("whole_fits")),
        "fifty_million": (300, measure("fifty_million")),
        "memcheck": (45, sanitizer("memcheck")),
        "racecheck": (45, sanitizer("racecheck")),
        "clusters": (90, tests(ON_CLUSTERS, "tests/boosting/test_gpu.py")),
        "memory_plan": (90, measure("memory_plan")),
    }


def run(command, seconds, write):
    """The verdict. A part is ended with all that it has started."""
    if seconds < 5:
        return "NOT RUN: the time was up"
    if not shutil.which(command[0]):
        return f"NOT RUN: {command[0]} is not on PATH"
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **output)
    lines = []

    def copy():
        for line in process.stdout:
            lines.append(line)
            write(line.rstrip())

    (copier := threading.Thread(target=copy, daemon=True)).start()
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"FAILED: stopped after {seconds:.0f} s"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        copier.join(2)
    if status:
        return f"FAILED with status {status}"
    return "passed, but some of it was NOT RUN" if "NOT RUN" in "".join(lines) else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.txt"))
    parser.add_argument("--parts", nargs="+", choices=parts(False), default=list(parts(False)))
    parser.add_argument("--seconds", type=float, default=900, help="for all parts together")
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny sizes on the tests' stand-in for a GPU"
    )
    options = parser.parse_args()
    card = "REHEARSAL, NOT RUN ON A GPU: the figures mean nothing"
    if not options.rehearse:
        if problem := devices.why_no_cuda() or (not devices.has_cupy() and "CuPy is missing."):
            sys.exit(f"NOT RUN ON A GPU: {problem}")
        card = devices.visible_gpus()[0].name
    commit = subprocess.getoutput(f"git -C '{ROOT}' describe --always --dirty")
    deadline, verdicts = time.monotonic() + options.seconds, {}

    with options.output.open("w", buffering=1) as file:

        def write(line):
            for stream in (sys.stdout, file):
                print(line, file=stream, flush=True)

        write(f"{card}; {os.cpu_count()} cores; XGBoost {xgboost.__version__}; commit {commit}")
        for name in options.parts:
            write(f"\n== {name}")
            (limit, command), began = parts(options.rehearse)[name], time.monotonic()
            verdicts[name] = run(command, min(limit, deadline - began), write)
            write(f"== {name}: {verdicts[name]}, {time.monotonic() - began:.0f} s")
        write("\n" + "\n".join(f"{name:<14} {verdict}" for name, verdict in verdicts.items()))
    sys.exit(any(not verdict.startswith("passed") for verdict in verdicts.values()))


if __name__ == "__main__":
    main()
