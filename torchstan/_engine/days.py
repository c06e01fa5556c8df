"""An elementwise op's run along the days 0, 1, 2, ..., as csrc/core/days_op.h describes it."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from . import modes
from .arguments import Argument, as_tensors, broadcast_shape, shape_of
from .curvature import Tangents
from .derivatives import batch_first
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

    def tangents(self, arguments: Sequence[Argument], call: Call) -> Tangents:
        (form, days, *batch), first = arguments, self.first_parameter
        op, outputs = f"{self.name}_tangent", 1 | call.wanted >> first << 1

        def along(*directions: Argument) -> list[Tensor]:
            given = form, 0, *batch, *directions
            return _C.evaluate_matrices(op, given, shape_of(days)[0], outputs, torch.float64, torch.float64)

        @functools.cache
        def column(j: int) -> Tensor:
            return torch.stack(along(*[float(i == j) for i in range(first, len(arguments))]))

        def tangents(directions: Sequence[Any], _: bool) -> list[Tensor]:
            if not modes.keeps_graph():
                return along(*directions[first:])
            # A Hessian by rows comes back here once for each.
            moving = [(j, x) for j, x in enumerate(directions) if isinstance(x, Tensor)]
            return [*functools.reduce(torch.add, [column(j) * _with_days(x) for j, x in moving])]

        return tangents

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
