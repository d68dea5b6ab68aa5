"""The defaults beside seven tuned peers, on every set: recall, and the time to reach it."""

import argparse
import json
from pathlib import Path

import numpy as np
from common import DATA_HELP, header, row
from datasets import REAL_SETS
from peers import PEERS
from results import Results, add_arguments
from runs import on_val, our_run, peer_run
from scipy.stats import gmean

SEEDS = range(3)
SETS = (*(each.name for each in REAL_SETS), "council_ledger", "longtail")
SET_ASIDE = [each.name for each in REAL_SETS if each.set_aside]
# By set, the best booster and the best other peer of a whole search. council_ledger has payments'.
LEADERS = json.loads(Path(__file__).with_name("leaders.json").read_text())
PEER_CODE = [f"benchmarks/{name}.py" for name in ("peers", "network", "features")]
# The race ends this far below the peer's best validation recall, which spares it its slow tail.
WITHIN = 0.005


def measure(options):
    """By set: our runs, and each peer's."""
    known = json.loads(options.settings.read_text()) if options.settings else {}
    with Results(options) as results:

        def of_peer(name, peer, cap, settings=None):
            given = name, peer, options.threads, cap, settings or known.get(f"{name}: {peer}")
            return results.submit(peer_run, *given, code=PEER_CODE, packages=PEERS[peer].packages)

        def of_peers(name):
            if options.leaders:
                return {peer: of_peer(name, peer, options.long_cap) for peer in LEADERS[name]}
            return {peer: of_peer(name, peer, options.cap) for peer in options.peers}

        futures = {
            name: (
                [results.submit(our_run, name, seed, options.threads) for seed in SEEDS],
                of_peers(name),
            )
            for name in options.sets
        }
        found, others = {}, []
        for name, (ours, peers) in futures.items():
            runs = {peer: run.result() for peer, run in peers.items()}
            found[name] = [run.result() for run in ours], runs
            for peer in (
                slow_network(runs, options.cap) if options.leaders else capped_leaders(runs)
            ):
                cap = options.cap if options.leaders else options.long_cap
                again = of_peer(name, peer, cap, runs[peer]["settings"])
                others.append((runs, peer, again))
        for runs, peer, again in others:
            runs[peer] = max(again.result(), runs[peer], key=on_val)
        return found


def capped_leaders(runs):
    """The best booster on `val`, the best other peer and the network, if the cap stopped them."""
    ranked = sorted(runs, key=lambda peer: on_val(runs[peer]))
    best = {PEERS[peer].is_boosting: peer for peer in ranked}.values()
    leaders = {*best, "neural network"}  # which starts slowly, and may then pass the others
    return [peer for peer in runs if peer in leaders and runs[peer]["end"] == "the cap"]


def slow_network(runs, cap):
    """Its rate falls to 0 at its cap, so it may score better under the shorter one."""
    return [peer for peer in runs if peer == "neural network" and runs[peer]["seconds"] > cap]


def seconds_to(run, recall):
    return next((seconds for seconds, reached in run["curve"] if reached >= recall), np.inf)


def best_of(peers, only_boosting=False):
    """By test recall, which favours the peers."""
    found = [
        (peer, run)
        for peer, run in peers.items()
        if run["test"] is not None and (PEERS[peer].is_boosting or not only_boosting)
    ]
    return max(found, key=lambda each: each[1]["test"], default=None)


def seconds_of(run):
    """A star marks a fit that did not stop by itself."""
    return f"{run['seconds']:.1f}" + "*" * (run["end"] != "its own stop")


def print_recalls(results):
    header("Set", "Our recall", "Seeds", "Seconds", "Best peer", "Its recall", "Seconds", "Lead")
    for name, (ours, peers) in results.items():
        recalls, cells = [run["test"] for run in ours], [""] * 4
        if best := best_of(peers):
            peer, run = best
            lead = np.mean(recalls) - run["test"]
            cells = peer, f"{run['test']:.3f}", seconds_of(run), f"{lead:+.3f}"
        seconds = np.median([run["seconds"] for run in ours])
        spread = f"{min(recalls):.3f} to {max(recalls):.3f}"
        row(name, f"{np.mean(recalls):.3f}", spread, f"{seconds:.1f}", *cells)


def print_races(results):
    header("Set", "Best booster", "Validation recall", "Its time", "Ours", "Sooner", "Whole fit")
    ratios = []
    for name, (ours, peers) in results.items():
        if not (best := best_of(peers, only_boosting=True)):
            continue
        peer, theirs = best
        target = on_val(theirs) - WITHIN
        times = seconds_to(theirs, target), np.median([seconds_to(run, target) for run in ours])
        both = times[0] / times[1], theirs["seconds"] / np.median([run["seconds"] for run in ours])
        seconds = (f"{each:.1f}" if each < np.inf else "never" for each in times)
        row(name, peer, f"{target:.3f}", *seconds, *(f"{r:.1f}x" if r else "" for r in both))
        ratios += [both] * (name != "longtail")
    if ratios:
        sooner, whole = np.transpose(ratios)
        means = (f"{gmean(each):.1f}x, of {len(each)}" for each in (sooner[sooner > 0], whole))
        row("Geometric mean of the real sets", *[""] * 4, *means)


def print_peers(results):
    header("Set", "Peer", "Its search changed", "Test recall", "Seconds", "Ended by")
    for name, (_, peers) in results.items():
        for peer, run in peers.items():
            start = PEERS[peer].start
            changes = [f"{k}={v}" for k, v in run["settings"].items() if start.get(k, ...) != v]
            scores = (f"{run['test']:.3f}", f"{run['seconds']:.1f}") if run["curve"] else ("", "")
            row(name, peer, ", ".join(changes), *scores, run["end"])


def save_settings(results, path):
    lines = (
        f'"{name}: {peer}": {json.dumps(run["settings"])}'
        for name, (_, peers) in results.items()
        for peer, run in peers.items()
    )
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def draw(results, path):
    from matplotlib.figure import Figure

    n_rows, lines = -(-len(results) // 4), {}
    figure = Figure(figsize=(12, 2.5 * n_rows + 0.8), layout="constrained")
    for index, (name, (ours, peers)) in enumerate(results.items()):
        axes = figure.add_subplot(n_rows, 4, index + 1, title=name, xscale="log")
        runs = [(peer, f"C{list(PEERS).index(peer)}", run) for peer, run in peers.items()]
        for label, colour, run in [*runs, *(("sklearn_xgbgpu", "black", run) for run in ours)]:
            if run["curve"]:
                [lines[label]] = axes.plot(*np.transpose(run["curve"]), color=colour, linewidth=1)
        axes.grid(alpha=0.3)
        axes.tick_params(which="minor", labelbottom=False)
    figure.supxlabel("Seconds from the data frame")
    figure.supylabel("Validation macro recall")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, DATA_HELP)
    parser.add_argument(
        "--sets",
        nargs="+",
        choices=SETS,
        default=[name for name in SETS if name not in SET_ASIDE],
        help=f"by default all but {' and '.join(SET_ASIDE)}, which no tuning may see",
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--leaders", action="store_true", help="only those of leaders.json")
    parser.add_argument("--threads", type=int, default=1, help="for every system")
    parser.add_argument("--cap", type=float, default=30, help="the seconds of a peer's last fit")
    parser.add_argument("--long-cap", type=float, default=240, help="for the leading peers")
    parser.add_argument(
        "--settings", type=Path, help="an earlier run's settings.json, in place of a new search"
    )
    options = parser.parse_args()
    results = measure(options)
    for print_table in (print_recalls, print_races, print_peers):
        print_table(results)
    save_settings(results, options.output / "settings.json")
    draw(results, options.output / "curves.png")
