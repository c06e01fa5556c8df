"""The quick route through reverse mode: only the needed partials, summed in the kernel, scaled in place.

On a GPU a closed form may keep no partials, and have backward run its formula again: see recompute.h.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.compiler import is_compiling

from .. import _C
from . import modes, operators
from .arguments import Argument, as_tensors
from .curvature import Probe, with_curvature
from .derivatives import Gradients, gradients_of, masked_product, refuse_count_derivative
from .masking import can_look_at

if TYPE_CHECKING:
    from .kernel import Kernel


@dataclass(slots=True)
class Call:
    kernel: "Kernel"
    wanted: int  # a bit for each argument that needs a gradient
    dtype: torch.dtype
    total: bool
    direct: bool  # nothing is watching, so the kernel may be called past torch's dispatcher

    def evaluate(self, arguments: Sequence[Argument]) -> list[Tensor]:
        """The value and the partials that the kernel keeps for backward."""
        if self.direct:
            return self.kernel.evaluate(arguments, self.wanted, self.dtype, self.total)
        results: list[Tensor] = operators.evaluate(
            self.kernel.name, arguments, self.wanted, self.dtype, self.total
        )
        return results


def chain_rule(
    gradient: Tensor, partials: Sequence[Tensor], arguments: Sequence[Tensor], direct: bool
) -> list[Tensor | None]:
    """The arguments' gradients. They take over the partials' memory where no later backward can need it."""
    if direct:
        return _C.chain_rule(gradient, partials, arguments, not modes.keeps_graph(), None)
    products = [masked_product(gradient, partial) for partial in partials]
    return [
        product if product.shape == x.shape else product.double().sum_to_size(x.shape)
        for product, x in zip(products, arguments, strict=True)
    ]


class Fused(Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *arguments: Argument) -> Tensor:
        value, *partials = call.evaluate(arguments)
        tensors: list[Any] = [*arguments, *partials]
        numbers = {}
        for position, argument in enumerate(arguments):
            if not isinstance(argument, Tensor):
                numbers[position], tensors[position] = argument, None
        ctx.call = call, numbers
        ctx.save_for_backward(*tensors)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (call, numbers), saved = ctx.call, ctx.saved_tensors
        kernel, arity = call.kernel, len(call.kernel.names)
        if call.wanted & ((1 << kernel.counts) - 1):
            refuse_count_derivative(kernel.name, ctx.needs_input_grad.index(True) - 1)
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(call, gradient, numbers, saved[:arity], saved[arity:])
        direct = call.direct and not is_compiling() and modes.is_unobserved((gradient,))
        if direct and kernel.is_elementwise and len(saved) > arity:
            gradients = _C.gradients_directly(gradient, saved, call.wanted, not modes.keeps_graph())
            if gradients is not None:
                return None, *gradients
        direct = direct and _C.inspect((gradient,)) >= 0
        if len(saved) == arity:
            return None, *_recomputed_gradients(call, gradient, numbers, saved, direct)
        return None, *kernel.backward(call, gradient, saved[:arity], saved[arity:], direct)


class Evaluated(Fused):
    """``Fused`` for a call that ``_C.evaluate_directly`` has made."""

    @staticmethod
    def forward(ctx: Any, made: Any, *_: Argument) -> Any:
        kernel, total, (value, saved, numbers, wanted, dtype) = made
        ctx.save_for_backward(*saved)
        ctx.call = Call(kernel, wanted, dtype, total, True), numbers
        return value


apply_fused = modes.bare_apply(Fused)
apply_evaluated = modes.bare_apply(Evaluated)


def _with_numbers(tensors: Sequence[Tensor | None], numbers: dict[int, float]) -> list[Argument]:
    return [numbers[i] if x is None else x for i, x in enumerate(tensors)]


def _recomputed_gradients(
    call: Call, gradient: Tensor, numbers: dict[int, float], tensors: Sequence[Tensor | None], direct: bool
) -> list[Tensor | None]:
    kernel, arguments = call.kernel, _with_numbers(tensors, numbers)
    if not direct:
        _, *partials = replace(call, direct=False).evaluate(as_tensors(arguments))
        return kernel.backward(call, gradient, tensors, partials, direct)
    reals = call.wanted >> kernel.counts
    gradients = iter(_C.recompute_gradients(kernel.name, arguments, reals, call.dtype, gradient))
    return [next(gradients) if call.wanted >> i & 1 else None for i in range(len(tensors))]


def _differentiable_gradients(
    call: Call,
    gradient: Tensor,
    numbers: dict[int, float],
    tensors: Sequence[Any],
    partials: Sequence[Tensor],
) -> Any:
    """For ``create_graph``, to which the saved partials alone would be constants."""
    kernel = call.kernel

    def by_formula(gradient: Tensor, *tensors: Tensor | None) -> Gradients:
        # Views keep the gradients apart where two arguments are one tensor, or one comes from another.
        views = as_tensors(_with_numbers([None if x is None else x.view_as(x) for x in tensors], numbers))
        needed = [bool(call.wanted >> i & 1) for i in range(len(views))]
        value = kernel.generally(views, call.dtype, call.total)
        return gradients_of([value], [gradient], views, needed, True)

    def curvature(probe: Probe, gradient: Tensor, *tensors: Tensor | None) -> Gradients | None:
        changes: Any = kernel.tangents(call, _with_numbers(tensors, numbers), probe)
        return changes and [changes[0], *kernel.backward(call, gradient, tensors, changes[1:], True)]

    def by_kernel(gradient: Tensor, *tensors: Tensor | None) -> Gradients:
        return kernel.backward(call, gradient, tensors, partials, True)

    if not (call.direct and kernel.has_tangents(call) and can_look_at(gradient)):
        return by_formula(gradient, *tensors)
    return with_curvature((by_kernel, curvature, by_formula), gradient, *tensors)
