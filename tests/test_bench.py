"""The benchmark's table is complete, and its forms compute one thing. Nothing here is timed."""

import inspect
import math
import sys

import pytest

import torchstan
from bench.contenders import OURS, PEERS
from bench.families import entries
from bench.measure import total_of
from bench.problem import AXES, Case

ENTRIES = entries()


def public_names():
    modules = (torchstan.special, torchstan.functional, torchstan.distributions, torchstan.transforms)
    members = [member for module in modules for member in vars(module).items()] + [("Model", torchstan.Model)]
    return {
        name: member
        for name, member in members
        if (inspect.isclass(member) or inspect.isfunction(member))
        and member.__module__.startswith("torchstan")
        and "._" not in f"{member.__module__}.{name}"
    }


def test_the_table_calls_every_public_name():
    called = set()

    def record(frame, event, _):
        if event == "call" and frame.f_back.f_globals["__name__"].startswith(("bench.", __name__)):
            called.update([frame.f_code, type(frame.f_locals.get("self"))])

    for entry in ENTRIES.values():
        problem = entry.problem(entry.settle(Case(task="value", size=10)))
        for form in filter(None, (problem.function, problem.with_class)):
            sys.setprofile(record)
            try:
                form(*problem.arguments)
            finally:
                sys.setprofile(None)

    assert [name for name, x in public_names().items() if getattr(x, "__code__", x) not in called] == []


@pytest.mark.parametrize("name", ENTRIES)
def test_every_route_agrees_with_torch(name):
    entry = ENTRIES[name]
    along_axes = [Case(size=700, **{axis: value}) for axis in ("task", "layout") for value in AXES[axis]]
    for case in dict.fromkeys(filter(None, map(entry.settle, along_axes))):
        problem = entry.problem(case)
        contenders = [OURS["summed"], OURS["function"], OURS["class"], PEERS["validating"]]
        totals = [total_of(run()) for make in contenders if (run := make(problem, case.task))]

        assert totals, case
        assert all(map(math.isfinite, totals)), case
        if not problem.is_random:
            assert totals == pytest.approx([totals[0]] * len(totals), rel=1e-5), case
