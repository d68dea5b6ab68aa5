"""The whole GPU check, on one card. It needs the `cuda` and `test` extras.

The most important part runs first, each in a process of its own and with a limit of at most nine
minutes, which allows for cold caches. Every line goes to the output file as it comes, so an
interrupted check loses nothing.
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
# With the time that an interrupted part gets, it comes to under nine minutes.
LONGEST, SECONDS_TO_REPORT = 510, 10


def parts(rehearses, table=()):
    """Each part's time limit in seconds, and its command. `table` are gpu_speed.py's arguments."""

    def tests(chosen, *files):
        which = ["-k", f"emulated and ({chosen})"] if rehearses else ["-m", "gpu", "-k", chosen]
        # An interrupted pytest still prints its failures, and where it was.
        shown = "-v", "--tb=short", "-o", "faulthandler_timeout=120", "-p", "no:cacheprovider"
        return [sys.executable, "-m", "pytest", *shown, *which, *files]

    def measure(name):
        rehearsal = ["--rehearse"] * rehearses
        return [sys.executable, "benchmarks/gpu_speed.py", name, *rehearsal, *table]

    def sanitizer(tool):
        options = "--tool", tool, "--error-exitcode", "1", "--print-limit", "10"
        return ["compute-sanitizer", *options, *tests("test_", "tests/kernels/test_cuda.py")]

    sampling = (f"tests/boosting/test_{name}.py" for name in ("adapting", "working_set"))
    return {
        "kernels": (300, tests("test_", "tests/kernels/test_cuda.py")),
        "fits": (LONGEST, tests(f"not {ON_CLUSTERS}", "tests/boosting/test_gpu.py")),
        "a_table": (LONGEST, measure("a_table")),
        "sampling": (300, tests("test_", *sampling)),
        "the_pass": (180, measure("the_pass")),
        "a_round": (240, measure("a_round")),
        "whole_fits": (LONGEST, measure("whole_fits")),
        "fifty_million": (LONGEST, measure("fifty_million")),
        "memcheck": (300, sanitizer("memcheck")),
        "racecheck": (300, sanitizer("racecheck")),
        "clusters": (300, tests(ON_CLUSTERS, "tests/boosting/test_gpu.py")),
        "memory_plan": (300, measure("memory_plan")),
    }


def run(command, seconds, write):
    """The verdict. A part past its limit is interrupted, and then ended with all it has started."""
    if not shutil.which(command[0]):
        return f"NOT RUN: {command[0]} is not on PATH"
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A check that runs in the background has inherited an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    lines = []

    def copy():
        for line in process.stdout:
            lines.append(line)
            write(line.rstrip())

    (copier := threading.Thread(target=copy, daemon=True)).start()
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        # Code that waits for the card sees no SIGINT. At SIGABRT, Python prints its stacks.
        for number in (signal.SIGINT, signal.SIGABRT):
            process.send_signal(number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_REPORT)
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
    parser.add_argument("--scale", type=float, default=1, help="multiplies each part's time limit")
    parser.add_argument("--table", type=Path, help="a_table's rows, in place of made-up ones")
    parser.add_argument("--label", default="label", help="the column of its classes")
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
    table = ["--table", options.table.absolute(), "--label", options.label] if options.table else []
    verdicts = {}

    options.output.parent.mkdir(parents=True, exist_ok=True)
    with options.output.open("w", buffering=1) as file:

        def write(line):
            for stream in (sys.stdout, file):
                print(line, file=stream, flush=True)

        write(f"{card}; {os.cpu_count()} cores; XGBoost {xgboost.__version__}; commit {commit}")
        for name in options.parts:
            write(f"\n== {name}")
            (limit, command), began = parts(options.rehearse, table)[name], time.monotonic()
            verdicts[name] = run(command, limit * options.scale, write)
            write(f"== {name}: {verdicts[name]}, {time.monotonic() - began:.0f} s")
        write("\n" + "\n".join(f"{name:<14} {verdict}" for name, verdict in verdicts.items()))
    sys.exit(any(not verdict.startswith("passed") for verdict in verdicts.values()))


if __name__ == "__main__":
    main()
