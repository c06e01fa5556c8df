"""Markdown tables."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .contenders import OURS, PEERS
from .measure import Row, best_seconds, peak_bytes
from .problem import Case, Entry


def show(header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    print("\n|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for line in lines:
        print("|", " | ".join(line), "|", flush=True)


def figure(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):.10g}"


def describe(case: Case, entry: Entry) -> str:
    """The size and precision, and whatever else is not the entry's usual."""
    usual = entry.settle(Case())
    size = f"{case.size:.2g}".replace("e+0", "e") if case.size >= 1000 else str(case.size)
    axes = ("task", "layout", "memory", "shapes")
    unusual = [getattr(case, axis) for axis in axes if getattr(case, axis) != getattr(usual, axis)]
    return " ".join([size, case.precision, *unusual])


def cell(row: Row, name: str) -> str:
    if name not in row.seconds:
        return ""
    time = figure(row.seconds[name] * (1e6 if row.case.is_small else 1e9 / row.elements))
    if name in OURS and (ratio := row.ratio(name)):
        return f"{time} ({ratio:.1f}x)"
    return time + "*" * (name in row.disagreeing)


def show_rows(rows: Sequence[Row]) -> None:
    """Leaves out the empty columns."""
    names = [name for name in OURS | PEERS if any(name in row.seconds for row in rows)]
    show(
        ["work", "case", "unit", *names],
        (
            [row.entry.name, describe(row.case, row.entry), "µs" if row.case.is_small else "ns"]
            + [cell(row, name) for name in names]
            for row in rows
        ),
    )


def show_growth(work: Iterable[tuple[Entry, Case]], routes: Sequence[str], budget: float) -> None:
    """Time and peak memory an element at 1e6 and 1e7, by the first of the routes that an entry has."""

    def line(entry: Entry, case: Case) -> list[str]:
        times, peaks = [], []
        for size in (10**6, 10**7):
            problem = entry.problem(replace(case, size=size))
            run = next(filter(None, (OURS[route](problem, case.task) for route in routes)))
            times.append(figure(best_seconds(run, budget) * 1e9 / problem.elements))
            peaks.append(f"{peak_bytes(run) / problem.elements:.0f}")
        return [entry.name, describe(case, entry).split(" ", 1)[1], *times, *peaks]

    header = ["work", "case", "ns at 1e6", "ns at 1e7", "bytes at 1e6", "bytes at 1e7"]
    show(header, (line(entry, case) for entry, case in work))
