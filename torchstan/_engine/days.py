"""An elementwise op's run along the days 0, 1, 2, ..., as csrc/core/days_op.h describes it."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from . import modes
from .arguments import Argument, as_tensors, broadcast_shape, or_zeros, shape_of
from .curvature import Probe, if_finite
from .derivatives import Gradients, batch_first
from .fused import Call, chain_rule
from .kernel import Kernel


class DaysKernel(Kernel):
    """Takes a form, ``arange(days)`` and then the op's other arguments, which make the batch."""

    def __init__(self, elementwise: Kernel, parameters: int) -> None:
        super().__init__(f"{elementwise.name}_days", *elementwise.names, counts=elementwise.counts)
        self.elementwise = elementwise
        self.first_parameter = len(self.names) - parameters

    def result_shape(self, arguments: Sequence[Argument]) -> tuple[int, ...]:
        batch = broadcast_shape(self.names[2:], [shape_of(x) for x in arguments[2:]])
        return (*batch, *shape_of(arguments[1]))

    def _day_by_day(self, arguments: Sequence[Argument], dtype: torch.dtype) -> Tensor:
        form, days, *batch = as_tensors(arguments)
        return self.elementwise.differentiably([form, days, *map(_with_days, batch)], dtype, False)

    def _fused(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, total: bool, direct: bool
    ) -> Tensor:
        if wanted & ((1 << self.first_parameter) - 1) and torch.is_grad_enabled():
            return self._day_by_day(arguments, dtype)  # the run has no partials in the windows
        return super()._fused(arguments, wanted, dtype, total, direct)

    def generally(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        if modes.is_value_only():
            return self.value_alone(arguments, dtype, total)
        form, days, *batch = arguments
        return self.elementwise.generally([form, days, *map(_with_days, batch)], dtype, total)

    def map_value(
        self, dims: Sequence[int | None], arguments: Sequence[Tensor], dtype: torch.dtype
    ) -> Tensor:
        return self.value_alone([*arguments[:2], *batch_first(dims[2:], arguments[2:])], dtype, False)

    def evaluate(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, total: bool
    ) -> list[Tensor]:
        form, days, *batch = arguments
        outputs = 1 | wanted >> self.first_parameter << 1
        results = _C.evaluate_matrices(self.name, (form, 0, *batch), shape_of(days)[0], outputs, dtype, dtype)
        if results[0].dtype is not dtype:
            results[0] = results[0].to(dtype)
        return results

    def tangents(self, call: Call, arguments: Sequence[Any], probe: Probe) -> Gradients | None:
        (form, days, *batch), first, wide = arguments, self.first_parameter, torch.float64
        op, outputs = f"{self.name}_tangent", 1 | call.wanted >> first << 1

        def along(directions: Sequence[Argument]) -> list[Tensor]:
            return _C.evaluate_matrices(op, (form, 0, *batch, *directions), len(days), outputs, wide, wide)

        def column(j: int) -> Any:
            unit = [float(i == j) for i in range(first, len(arguments))]
            return probe.remembered(j, lambda: torch.stack(along(unit)))

        if not (probe.memo or modes.keeps_graph()):
            return if_finite(along(or_zeros(probe.directions[first:])))
        terms = [column(j) * _with_days(x) for j, x in enumerate(probe.directions) if x is not None]
        return if_finite(functools.reduce(torch.add, terms).unbind())

    def backward(
        self, call: Call, gradient: Tensor, tensors: Sequence[Any], partials: Sequence[Tensor], direct: bool
    ) -> list[Tensor | None]:
        gradients: list[Tensor | None] = [None] * len(tensors)
        wanted = [i for i in range(self.first_parameter, len(tensors)) if call.wanted >> i & 1]
        totals: list[Any] = chain_rule(gradient, partials, [_with_days(tensors[i]) for i in wanted], direct)
        for i, summed in zip(wanted, totals, strict=True):
            gradients[i] = summed.squeeze(-1) if summed.ndim else summed
        return gradients


def _with_days(x: Tensor) -> Tensor:
    return x.unsqueeze(-1) if x.ndim else x
