"""Clocks, the peak of memory, and one row of results."""

import ctypes
import functools
import math
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch.distributions import Distribution

from .contenders import OURS, PEERS, Run
from .problem import Case, Entry, Problem, Unavailable

CORES = os.sched_getaffinity(0)
_TURNS = 3
_LOOPS = ("SciPy", "Stan")
# On small input each of our routes is held against torch used the same way.
_ALIKE = {"summed": "torch", "function": "torch", "class": "validating", "compiled": "torch.compile"}


def use_threads(count: int) -> None:
    """Pins every thread of the process too: JAX has no setting for its own."""
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), sorted(CORES)[:count])
    torch.set_num_threads(count)


def best_seconds(run: Run, budget: float, clock: Callable[[], float] = time.process_time) -> float:
    """The least time of a call, over batches of calls that take at least 2 ms each."""
    best, calls, batches, deadline = math.inf, 1, 0, clock() + budget
    # The first few calls with large results can take several times as long, while their pages are new.
    while batches < (4 if best < 0.5 else 2) or clock() < deadline:
        start = clock()
        for _ in range(calls):
            run()
        elapsed = clock() - start
        best, batches = min(best, elapsed / calls), batches + 1
        calls *= 2 if elapsed < 2e-3 else 1
    return best


def two_thread_gain(run: Run, budget: float) -> float:
    alone = best_seconds(run, budget, time.perf_counter)
    use_threads(2)
    together = best_seconds(run, budget, time.perf_counter)
    use_threads(1)
    return alone / together


def peak_bytes(run: Run) -> int:
    """How far a call raises the resident memory, by Linux's high-water mark."""

    def high_water() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water()
    run()
    return high_water() - before


@functools.cache
def warn_once(message: str) -> None:
    print(message, file=sys.stderr)


def total_of(result: Any) -> float:
    return float(result.sum() if hasattr(result, "sum") else result)


@dataclass
class Row:
    entry: Entry
    case: Case
    elements: int
    seconds: dict[str, float] = field(default_factory=dict)
    disagreeing: set[str] = field(default_factory=set)  # the peers whose result is not ours

    def ratio(self, route: str) -> float | None:
        """The route's speed over its fastest rival."""
        rivals = list(PEERS)
        if self.case.is_small:
            rivals = [_ALIKE[route]] if _ALIKE[route] in self.seconds else ["SciPy"]
        times = [self.seconds[rival] for rival in rivals if rival in self.seconds]
        return min(times) / self.seconds[route] if times and route in self.seconds else None

    def worst_ratio(self) -> float:
        return min(filter(None, map(self.ratio, OURS)), default=math.inf)


def _our_total(problem: Problem, case: Case) -> float:
    run = OURS["function"](problem, case.task) or OURS["class"](problem, case.task)
    assert run is not None
    return total_of(run())


def measure(entry: Entry, case: Case, names: Sequence[str], budget: float) -> Row:
    """Times those of the named contenders that have the task. Ours must agree with each other."""

    @functools.cache
    def prepare(size: int) -> tuple[Problem, float]:
        problem = entry.problem(replace(case, size=size))
        return problem, _our_total(problem, case)

    if {"compiled", "torch.compile"} & {*names}:
        torch.compiler.reset()
    row = Row(entry, case, prepare(case.size)[0].elements)
    runs: dict[str, tuple[Run, float, bool]] = {}
    for name in names:
        problem, expected = prepare(min(case.size, entry.loop_size) if name in _LOOPS else case.size)
        try:
            if (run := (OURS | PEERS)[name](problem, case.task)) is None:
                continue
            total = total_of(run())
        except Unavailable as reason:
            warn_once(f"skipping {name}: {reason}")
            continue
        except (ArithmeticError, ValueError, RuntimeError) as error:
            if name in OURS:
                raise
            warn_once(f"{name} fails on {entry.name}: {str(error).splitlines()[0]}")
            continue
        if not (problem.is_random or math.isclose(total, expected, rel_tol=1e-3, abs_tol=1e-3)):
            if name in OURS:
                raise SystemExit(f"{entry.name}, {case}: {name} gives {total} and not {expected}")
            row.disagreeing.add(name)
        runs[name] = run, row.elements / problem.elements, Distribution._validate_args
        row.seconds[name] = math.inf
    # In turns, so that a slow spell of the machine falls on all alike.
    for _ in range(_TURNS):
        for name, (run, scale, validates) in runs.items():
            Distribution.set_default_validate_args(validates)
            row.seconds[name] = min(row.seconds[name], best_seconds(run, budget / _TURNS) * scale)
    return row
