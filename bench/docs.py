"""The tables of docs/speed.md."""

import math
import re
import time
from collections.abc import Iterator

from . import laplace
from .measure import best_seconds, warn_once
from .problem import Unavailable
from .tables import show


def _laplace(budget: float) -> None:
    def lines() -> Iterator[list[str]]:
        for name, prepare in laplace.JOBS.items():
            try:
                job = prepare()
                if not math.isclose(intercept := job(), 0.65, abs_tol=0.01):
                    raise SystemExit(f"{name} gives the intercept {intercept}, where 0.65 is right")
                yield [name, f"{best_seconds(job, budget, time.perf_counter):.2f}"]
            except Unavailable as reason:
                warn_once(f"skipping {name}: {reason}")

    show(["with", "seconds"], lines())


TABLES = {"Laplace": _laplace}


def show_all(only: str, budget: float) -> None:
    for title, table in TABLES.items():
        if re.search(only, title):
            print(f"\n## {title}")
            table(budget)
