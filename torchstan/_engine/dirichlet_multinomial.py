"""The Dirichlet-multinomial log mass, whose kernel sums along the categories."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from . import modes
from .arguments import Argument, broadcast_shape, shape_of
from .curvature import Probe, if_finite
from .derivatives import Gradients
from .fused import Call, chain_rule
from .kernel import Kernel

_ALPHA = 2  # its bit among the arguments


def count_totals(ns: Tensor) -> Tensor:
    """Each row's number of trials in float64; negative or NaN if one of its counts is."""
    if modes.is_plain((ns,)):
        return _C.count_totals(ns).squeeze(-1)
    return torch.where(ns < 0, -math.inf, ns.double()).sum(-1)


def _later_totals(values: Tensor) -> Tensor:
    """For each category but the last, the total of those after it."""
    return values[..., 1:].flip(-1).cumsum(-1).flip(-1)


def _other_totals(values: Tensor) -> Tensor:
    """For each category the total of the others, with no subtraction."""
    totals = torch.zeros_like(values)
    totals[..., :-1] = _later_totals(values)
    totals[..., 1:] += values[..., :-1].cumsum(-1)
    return totals


class DirichletMultinomialKernel(Kernel):
    def __init__(self, name: str, beta_binomial: Kernel) -> None:
        super().__init__(name, "ns", "alpha", counts=1)
        self.beta_binomial = beta_binomial

    def result_shape(self, arguments: Sequence[Argument]) -> tuple[int, ...]:
        ns, alpha = map(shape_of, arguments)
        if not alpha or alpha[-1] == 0:
            raise ValueError(f"alpha must have shape (..., K) with K >= 1, not {tuple(alpha)}")
        if not ns or ns[-1] != alpha[-1]:
            raise ValueError(f"ns must have shape (..., {alpha[-1]}) to match alpha, not {tuple(ns)}")
        return broadcast_shape(self.names, (ns, alpha))[:-1]

    def evaluate(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, total: bool
    ) -> list[Tensor]:
        return _C.evaluate_dirichlet_multinomial(arguments, bool(wanted & _ALPHA), dtype, total)

    def partial_shapes(self, arguments: Sequence[Tensor], wanted: int, total: bool) -> list[tuple[int, ...]]:
        alpha = arguments[1].shape
        return [alpha if total else (*self.result_shape(arguments), alpha[-1])] * bool(wanted & _ALPHA)

    def backward(
        self, call: Call, gradient: Tensor, tensors: Sequence[Any], partials: Sequence[Tensor], direct: bool
    ) -> list[Tensor | None]:
        return [
            None,
            *chain_rule(gradient if call.total else gradient.unsqueeze(-1), partials, tensors[1:], direct),
        ]

    def tangents(self, call: Call, arguments: Sequence[Any], probe: Probe) -> Gradients | None:
        """The partial in a shape is that of its count's beta-binomial law, against all other categories."""
        (ns, alpha), direction = arguments, probe.directions[1].double()

        def hessian() -> list[Tensor]:
            marginal = ns, _C.count_totals(ns), alpha, _other_totals(alpha.double())
            return _C.hessian(self.beta_binomial.name, marginal, torch.float64, columns=1)

        own, across = probe.remembered("hessian", hessian)
        results: list[Any] = [None, (own * direction).addcmul_(across, _other_totals(direction))]
        if probe.needed[0]:
            _, partial = probe.remembered(
                "partial", lambda: self.evaluate(arguments, _ALPHA, torch.float64, False)
            )
            results[0] = (partial * direction).sum(-1)
        return if_finite(results)

    def generally(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        """Each count is beta-binomial among the trials that the categories before it left."""
        # With the largest shape last, no partial sum of the gradient is much larger than the whole.
        size, largest = arguments[1].shape[-1], arguments[1].argmax(-1, keepdim=True)
        order = torch.arange(size, device=largest.device)
        order = torch.where(order == size - 1, largest, torch.where(order == largest, size - 1, order))
        ns, alpha, order = torch.broadcast_tensors(*arguments, order)
        ns, alpha = ns.double().gather(-1, order), alpha.double().gather(-1, order)
        # The last category has no trials of its own to share. A fault anywhere in a row goes to all of it.
        n, trials = (
            torch.nn.functional.pad(x, (0, 1)) for x in (ns[..., :-1], ns[..., :-1] + _later_totals(ns))
        )
        outside = ((ns < 0) | ns.isinf()).any(-1, keepdim=True)
        invalid = ns.isnan().any(-1, keepdim=True) | ~((alpha > 0) & alpha.isfinite()).all(-1, keepdim=True)
        n, trials = n.masked_fill(outside, -1), torch.where(invalid, math.nan, trials.masked_fill(outside, 0))
        others = torch.nn.functional.pad(_later_totals(alpha), (0, 1), value=1.0)
        terms = self.beta_binomial.differentiably((n, trials, alpha, others), torch.float64, total)
        return (terms if total else terms.sum(-1)).to(dtype)
