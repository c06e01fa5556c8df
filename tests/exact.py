"""Exact values and derivatives from mpmath, and errors measured against what the inputs' rounding allows."""

import functools
from dataclasses import dataclass

import mpmath
import torch

from .table import MPMATH


@dataclass
class Exact:
    """Each list has the value, the gradient and the Hessian row by row, in the real arguments."""

    results: list
    scales: list


def _differentiate(formula, point, reals, units):
    """Central differences, whose step of 1e-25 units leaves 50 digits."""
    steps = {i: units[i] * mpmath.mpf(10) ** -25 for i in reals}

    @functools.cache
    def at(*moves):
        moved = list(point)
        for i, sign in moves:
            moved[i] += sign * steps[i]
        return formula(MPMATH, *moved)

    def second(i, j):
        corners = (s * t * at(*sorted([(i, s), (j, t)])) for s in (1, -1) for t in (1, -1))
        return mpmath.fsum(corners) / (4 * steps[i] * steps[j])

    gradient = {i: (at((i, 1)) - at((i, -1))) / (2 * steps[i]) for i in reals}
    return at(), gradient, {(i, j): second(i, j) for i in reals for j in reals}


@functools.cache
def exact(op, point):
    """A result's scale is its size plus its change when each input changes by its own size."""
    decades = [
        abs(mpmath.log10(abs(x))) if kind != "f" else abs(x) / 2.3
        for x, kind in zip(point, op.kinds, strict=True)
        if x
    ]
    with mpmath.workdps(100 + 6 * int(max(decades, default=0))):
        point = [mpmath.mpf(x) for x in point]
        reals = range(op.counts, len(point))
        units = {
            i: {
                "p": point[i],
                "o": max(point[i], 1),
                "u": point[i] * (1 - point[i]),
                "f": mpmath.mpf(1),
                "l": point[-1],
            }[op.kinds[i]]
            for i in reals
        }
        smallest = min([mpmath.mpf(1), *(x for x, kind in zip(point, op.kinds, strict=True) if kind == "p")])
        steps = {i: smallest if op.kinds[i] == "o" else units[i] for i in reals}
        f, g, h = _differentiate(op.formula, point, reals, steps)
        nudge = mpmath.mpf(10) ** -20  # one direction stands in for all third derivatives
        nudged = [x * (1 + nudge * (i in reals) / (i + 1)) for i, x in enumerate(point)]
        moved = _differentiate(op.formula, nudged, reals, steps)[2]
        floor = 0 if op.name == "digamma_diff" else 1
        scales = [(not op.relative) + abs(f) + sum(abs(point[i] * g[i]) for i in reals)]
        scales += [floor / units[j] + abs(g[j]) + sum(abs(point[i] * h[i, j]) for i in reals) for j in reals]
        scales += [
            1 / (units[i] * units[j])
            + abs(g[i]) / units[j]
            + abs(g[j]) / units[i]
            + abs(h[i, j])
            + abs(moved[i, j] - h[i, j]) / nudge
            for i, j in h
        ]
        return Exact([f, *g.values(), *h.values()], scales)


def computed(op, arguments):
    """What the op gives, in the layout of Exact, a row for each element."""
    reals = [x.requires_grad_() for x in arguments[op.counts :]]
    value = op.function(*arguments)
    gradient = torch.autograd.grad(value.sum(), reals, retain_graph=True)
    traced = torch.autograd.grad(value.sum(), reals, create_graph=True)
    hessian = [entry for g in traced for entry in torch.autograd.grad(g.sum(), reals, retain_graph=True)]
    return torch.stack([value, *gradient, *hessian], -1).tolist()


def score(got, result, scale, dtype):
    """The error in units of eps * scale. A result beyond the dtype's range must be the right infinity."""
    info = torch.finfo(dtype)
    if mpmath.isinf(got):
        return (
            0
            if (result * got > 0 and abs(result) > info.max * (1 - 32 * info.eps))
            or scale * info.eps > info.max
            else mpmath.inf
        )
    return mpmath.inf if mpmath.isnan(got) else abs(got - result) / (info.eps * scale + info.tiny)


def worst_scores(op, points, dtype, device):
    """For the value, the gradient and the Hessian: the highest score, and the point that has it."""
    arguments = [
        torch.tensor(column, dtype=torch.float64 if kind == "c" else dtype, device=device)
        for column, kind in zip(zip(*points, strict=True), op.kinds, strict=True)
    ]
    rounded = list(zip(*(x.tolist() for x in arguments), strict=True))
    reals, worst = len(arguments) - op.counts, [(0, None)] * 3
    for point, row in zip(rounded, computed(op, arguments), strict=True):
        answer = exact(op, point)
        for k, entry in enumerate(zip(row, answer.results, answer.scales, strict=True)):
            order, error = (k > 0) + (k > reals), float(score(*entry, dtype))
            if error > worst[order][0]:
                worst[order] = error, point
    return worst
