"""The quick route through reverse mode: only the needed partials, summed in the kernel, scaled in place."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _C
from . import modes, operators
from .arguments import Argument, as_tensors
from .derivatives import masked_product, refuse_count_derivative

if TYPE_CHECKING:
    from .kernel import Kernel


class Call(NamedTuple):
    kernel: "Kernel"
    wanted: int  # a bit for each argument that needs a gradient
    dtype: torch.dtype
    total: bool
    propto: bool
    direct: bool  # nothing is watching, so the kernel may be called past torch's dispatcher

    def evaluate(self, arguments: Sequence[Argument]) -> list[Tensor]:
        """The value and the partials that the kernel keeps for backward."""
        kernel, wanted, dtype, total, propto, direct = self
        if direct:
            return kernel.evaluate(arguments, wanted, dtype, total, propto)
        return operators.evaluate(kernel.name, arguments, wanted, dtype, total, propto)  # type: ignore[no-any-return]


def chain_rule(gradient: Tensor, partial: Tensor, argument: Tensor, direct: bool) -> Tensor | None:
    """An argument's gradient. It takes over the partial's memory where no later backward can need that."""
    if direct:
        return _C.chain_rule(gradient, partial, argument, not modes.keeps_graph(), None)[0]
    product = masked_product(gradient, partial)
    return product if product.shape == argument.shape else product.double().sum_to_size(argument.shape)


class Fused(Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *arguments: Argument) -> Tensor:
        value, *partials = call.evaluate(arguments)
        ctx.call = call, [None if isinstance(x, Tensor) else x for x in arguments]
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in arguments], *partials)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (call, numbers), saved = ctx.call, ctx.saved_tensors
        kernel, arity = call.kernel, len(numbers)
        if call.wanted & ((1 << kernel.counts) - 1):
            refuse_count_derivative(kernel.name, ctx.needs_input_grad.index(True) - 1)
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(call, gradient, numbers, saved[:arity])
        direct = call.direct and not torch.compiler.is_compiling() and modes.is_plain((gradient,))
        return None, *kernel.backward(call, gradient, saved[:arity], saved[arity:], direct)


def _differentiable_gradients(call: Call, gradient: Tensor, numbers: Sequence[Any], tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    """For ``create_graph``: the saved partials are constants, so take the gradients by the general route."""
    # A view of its own keeps each argument's gradient apart where two are one tensor, or one comes from another.
    arguments = as_tensors(number if x is None else x.view_as(x) for number, x in zip(numbers, tensors, strict=True))
    needed = [bool(call.wanted >> i & 1) for i in range(len(arguments))]
    value = call.kernel.generally(arguments, call.dtype, call.total, call.propto)
    inputs = [x for x, need in zip(arguments, needed, strict=True) if need]
    gradients = iter(torch.autograd.grad(value, inputs, gradient, create_graph=True))
    return [next(gradients) if need else None for need in needed]
