"""Times torchstan beside its peers, and prints a Markdown table with the worst ratio first.

By default each entry runs its usual case, and then with one axis changed at a time. If any axis is given,
the cases are every combination of the given values. bench/contenders.py describes the tasks.
"""

import argparse
import itertools
import re
import sys
import warnings

import torch

from torchstan import backends

from . import docs
from .contenders import OURS, PEERS
from .families import entries
from .measure import Row, measure, use_threads
from .problem import AXES, Case
from .tables import describe, show_growth, show_rows

ONE_AT_A_TIME = [
    Case(),
    Case(precision="float32"),
    Case(size=10),
    *(Case(task=task) for task in AXES["task"]),
    *(Case(layout=layout) for layout in AXES["layout"]),
    Case(memory="strided"),
    Case(precision="float32", shapes="extreme"),
]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the entries whose name matches")
    for axis, values in AXES.items():
        if axis == "size":
            parser.add_argument("--size", nargs="+", type=lambda text: int(float(text)), help="such as 1e5")
        else:
            parser.add_argument(f"--{axis}", nargs="+", choices=values)
    parser.add_argument("--all", action="store_true", help="every value of each axis that is not given")
    parser.add_argument("--ours", nargs="+", choices=list(OURS), default=["summed", "function", "class"])
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=list(PEERS),
        default=["torch", "validating", "SciPy", "Stan"],
        help="torch.compile and JAX take seconds to compile each case, and are left out by default",
    )
    parser.add_argument("--seconds", type=float, help="time spent on each figure")
    parser.add_argument("--growth", action="store_true", help="our time and peak memory at 1e6 and 1e7")
    parser.add_argument("--docs", action="store_true", help="the tables of docs/speed.md whose title matches")
    parser.add_argument("--list", action="store_true", help="the names of the entries")
    return parser.parse_args()


def cases(options: argparse.Namespace) -> list[Case]:
    given = {axis: values for axis in AXES if (values := getattr(options, axis))}
    axes = AXES | given if options.all else given
    if not axes:
        return [Case()] if options.growth else ONE_AT_A_TIME
    return [Case(**dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]


def main() -> None:
    options = parse()
    chosen = [entry for name, entry in entries().items() if re.search(options.only, name)]
    if options.list:
        print(*(entry.name for entry in chosen), sep="\n")
        return
    warnings.simplefilter("ignore", RuntimeWarning)  # the peers overflow at extreme shapes
    use_threads(1)
    print(f"torch {torch.__version__}, {backends.instruction_set()}, one thread; ns an element, µs a call.")
    print("In brackets: speed over the fastest peer; for µs rows, over torch or Pyro used the same way.")
    print("A star marks a peer whose sum is off by more than 0.1 %.")
    if options.docs:
        docs.show_all(options.only, options.seconds or 0.25)
        return
    budget = options.seconds or 0.02
    work = [
        (entry, case)
        for entry in chosen
        for case in dict.fromkeys(map(entry.settle, cases(options)))
        if case is not None
    ]
    if options.growth:
        show_growth(work, options.ours, budget)
        return
    rows = []
    for done, (entry, case) in enumerate(work):
        if sys.stderr.isatty():
            print(f"\r\033[K{done}/{len(work)} {entry.name} {describe(case, entry)}", end="", file=sys.stderr)
        rows.append(measure(entry, case, options.ours + options.peers, budget))
    show_rows(sorted(rows, key=Row.worst_ratio))


if __name__ == "__main__":
    main()
