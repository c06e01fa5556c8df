"""Prints a Markdown table of torchstan's times and its speed over each peer's, for value and gradient."""

import argparse
import math
import os
import re
import sys
import time
from collections.abc import Mapping, Sequence

import torch

from torchstan import backends

from . import laplace
from .contenders import OURS, PEERS, Contender, Run
from .families import workloads
from .problem import Problem, Unavailable, Workload

CORES = os.sched_getaffinity(0)


def use_threads(count: int) -> None:
    """Pins every thread of the process too: JAX has no setting for its own."""
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), sorted(CORES)[:count])
    torch.set_num_threads(count)


def best_seconds(run: Run, budget: float) -> float:
    """The least time of a call, over batches of calls that take at least 2 ms each."""
    best, calls, batches, deadline = math.inf, 1, 0, time.perf_counter() + budget
    while batches < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        elapsed = time.perf_counter() - start
        best, batches = min(best, elapsed / calls), batches + 1
        calls *= 2 if elapsed < 2e-3 else 1
    return best


def measure(
    contenders: Mapping[str, Contender], problem: Problem, budget: float, skipped: set[str]
) -> dict[str, float]:
    expected = problem.function(*problem.arguments).sum().item()
    seconds = {}
    for name, prepare in contenders.items():
        try:
            if (run := prepare(problem)) is None:
                continue
            value = float(run())
        except Unavailable as reason:
            if (message := f"skipping {name}: {reason}") not in skipped:
                skipped.add(message)
                print(message, file=sys.stderr)
            continue
        if not math.isclose(value, expected, rel_tol=1e-3):
            raise SystemExit(f"{name} gives {value} where torchstan gives {expected}")
        seconds[name] = best_seconds(run, budget)
    return seconds


def two_thread_gain(problem: Problem, budget: float) -> float:
    run = OURS["summed" if problem.reduces else "function"](problem)
    assert run is not None
    alone = best_seconds(run, budget)
    use_threads(2)
    together = best_seconds(run, budget)
    use_threads(1)
    return alone / together


def cells(
    workload: Workload, ours: Sequence[str], peers: Sequence[str], budget: float, skipped: set[str]
) -> list[str]:
    torch.manual_seed(0)
    problem = workload.build()
    ours_seconds = measure({name: OURS[name] for name in ours}, problem, budget, skipped)
    peer_seconds = measure({name: PEERS[name] for name in peers}, problem, budget, skipped)
    unit, scale = ("µs", 1e6) if workload.is_small else ("ns", 1e9 / problem.elements)

    def with_ratio(name: str) -> str:
        if name not in ours_seconds:
            return ""
        if workload.is_small:
            rivals = {"class": ["torch validating"], "compiled": ["torch.compile"]}.get(name, ["torch"])
        else:
            rivals = list(PEERS)
        fastest = min((peer_seconds[rival] for rival in rivals if rival in peer_seconds), default=None)
        return f"{ours_seconds[name] * scale:.3g}" + (
            f" ({fastest / ours_seconds[name]:.1f}x)" if fastest else ""
        )

    gain = "" if workload.is_small or len(CORES) < 2 else f"{two_thread_gain(problem, budget):.2f}x"
    theirs = [f"{peer_seconds[name] * scale:.3g}" if name in peer_seconds else "" for name in peers]
    return [workload.name, unit, *map(with_ratio, ours), *theirs, gain]


def show_laplace(budget: float) -> None:
    print("\n| doctor visits: the mode and 4000 weighted draws | seconds |\n|---|---|")
    for name, prepare in laplace.JOBS.items():
        try:
            job = prepare()
            if not math.isclose(intercept := job(), 0.65, abs_tol=0.01):
                raise SystemExit(f"{name} gives the intercept {intercept}, where 0.65 is right")
            print(f"| {name} | {best_seconds(job, budget):.2f} |", flush=True)
        except Unavailable as reason:
            print(f"skipping {name}: {reason}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the workloads whose name matches")
    parser.add_argument(
        "--ours", nargs="+", default=list(OURS), choices=list(OURS), help="torchstan's interfaces"
    )
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--seconds", type=float, default=0.4, help="time spent on each figure")
    options = parser.parse_args()

    use_threads(1)
    print(f"torch {torch.__version__}, {backends.instruction_set()}, one thread; ns an element, µs a call.")
    print("In brackets: speed over the fastest peer; for µs rows, over torch or Pyro used the same way.\n")
    header = ["work", "unit", *options.ours, *options.peers, "2 threads"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    skipped: set[str] = set()
    for workload in workloads():
        if re.search(options.only, workload.name):
            print(
                "|",
                " | ".join(cells(workload, options.ours, options.peers, options.seconds, skipped)),
                "|",
                flush=True,
            )
    if re.search(options.only, "laplace"):
        show_laplace(options.seconds)


if __name__ == "__main__":
    main()
