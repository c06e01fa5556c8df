"""Adaptive Clenshaw-Curtis quadrature on the log scale, for a batch of integrals at once."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._engine import modes

_DEGREE = 24
_SPLITS_IN_A_ROUND, _ROUNDS = 2, 48


@functools.cache
def _tables() -> tuple[list[float], list[float], list[list[float]]]:
    """Nodes and weights on [0, 1], and the rows that give the last three Chebyshev coefficients.

    Both ends are nodes, so a peak just across a panel's edge shows on each side of it.
    """
    angles = [math.pi * j / _DEGREE for j in range(_DEGREE + 1)]
    halved = [0.5, *[1.0] * (_DEGREE - 1), 0.5]
    rows = [
        [
            2 / _DEGREE * halved[n] * half * math.cos(n * angle)
            for half, angle in zip(halved, angles, strict=True)
        ]
        for n in range(_DEGREE + 1)
    ]
    weights = [sum(rows[n][j] / (1 - n * n) for n in range(0, _DEGREE + 1, 2)) for j in range(_DEGREE + 1)]
    return [math.sin(angle / 2) ** 2 for angle in angles], weights, rows[-3:]


def _along_nodes(values: list[float], like: Tensor) -> Tensor:
    return like.new_tensor(values).reshape(-1, *[1] * like.ndim)


def finite_peak(logs: Tensor) -> Tensor:
    """The largest along the first dimension, or 0 if that is -inf."""
    peak = logs.detach().amax(0)
    return torch.where(peak == -math.inf, 0, peak)


def _measure(log_integrand: Callable[[Tensor], Tensor], starts: Tensor, lengths: Tensor) -> Tensor:
    """Panels, as a stack of their starts, lengths, log integrals and log errors."""
    nodes, weights, last_rows = _tables()
    x = starts + lengths * _along_nodes(nodes, starts)
    logs = log_integrand(x.flatten(0, 1)).detach().reshape(x.shape)
    peak = finite_peak(logs)
    heights = (logs - peak).exp() * lengths
    integral, *last = ((heights * _along_nodes(row, starts)).sum(0) for row in (weights, *last_rows))
    return torch.stack([starts, lengths, integral.log() + peak, torch.stack(last).abs().sum(0).log() + peak])


def find_rule(
    log_integrand: Callable[[Tensor], Tensor], edges: Tensor, tolerance: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Nodes and weights along a first dimension, and the log of the estimated error.

    ``edges`` holds the first panels along its first dimension. Each round halves the worst panels of every
    integral, until all the errors are within the tolerance of the logarithms.
    """
    panels = _measure(log_integrand, edges[:-1], edges.diff(dim=0))
    for _ in range(_ROUNDS):
        log_total, log_error = panels[2:].logsumexp(1)
        is_rough = log_error - log_total > (tolerance * (1 + log_total.abs())).log()
        if not modes.is_recorded() and modes.is_all_true(~is_rough):  # a recording must serve any data
            break
        panels = panels.gather(1, panels[3].argsort(0, descending=True).expand_as(panels))
        starts, halves = panels[0, :_SPLITS_IN_A_ROUND], panels[1, :_SPLITS_IN_A_ROUND] / 2
        split = _measure(log_integrand, torch.cat([starts, starts + halves]), torch.cat([halves, halves]))
        panels = torch.cat([panels[:, _SPLITS_IN_A_ROUND:], split], 1)
    starts, lengths = panels[:2]
    nodes, weights = (_along_nodes(row, starts) for row in _tables()[:2])
    return (starts + lengths * nodes).flatten(0, 1), (lengths * weights).flatten(0, 1), panels[3].logsumexp(0)
