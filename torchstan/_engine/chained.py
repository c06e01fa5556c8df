"""A function of one variable whose derivative is another kernel, which gives it one more order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from . import operators
from .arguments import working_dtype
from .derivatives import weighted_sum, with_signature
from .kernel import Kernel, reduced


class ChainedKernel(Kernel):
    def __init__(self, name: str, argument: str, derivative: Kernel) -> None:
        super().__init__(name, argument)
        self.derivative = derivative

    def generally(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        return reduced(_Chained.apply(self.name, working_dtype(dtype), *arguments), dtype, total)


@with_signature
class _Chained(Function):
    @staticmethod
    def forward(op: str, dtype: torch.dtype, x: Tensor) -> Any:
        return operators.evaluate(op, [x], 0, dtype, False)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.op, ctx.dtype, x = inputs
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)

    @staticmethod
    def _times_slope(ctx: Any, change: Tensor) -> Any:
        kernel: Any = operators.KERNELS[ctx.op]
        slope = kernel.derivative.generally(ctx.saved_tensors, ctx.dtype, False)
        return weighted_sum(ctx.dtype, [(change, slope)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        return None, None, _Chained._times_slope(ctx, gradient)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _Chained._times_slope(ctx, tangents[-1])

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], op: str, dtype: torch.dtype, x: Tensor) -> tuple[Any, int]:
        return _Chained.apply(op, dtype, x), dims[-1]
