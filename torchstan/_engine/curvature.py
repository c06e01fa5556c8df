"""``create_graph`` for plain CPU tensors.

The gradients come from the quick kernels, and so does their derivative along a direction. By the symmetry
of a Hessian that is their backward. Edges, third derivatives and transforms go by the general route instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _C
from . import modes
from .arguments import Argument, as_tensors, working_dtype
from .derivatives import Gradients, gradients_of, positions, symmetric, weighted_sum
from .masking import can_look_at, is_known_finite

if TYPE_CHECKING:
    from .fused import Call

# Takes the tensors, a direction for each gradient, and which tensors need a result.
Curvature = Callable[[Sequence[Any], Sequence[Any], Sequence[bool]], Gradients | None]
# Takes a direction for each argument, 0 where there is none. Gives the derivative along them of the value,
# which may be None unless the flag is set, and of each partial. They are for each element, even of a total.
Tangents = Callable[[Sequence[Argument], bool], Sequence[Any]]


def with_curvature(
    gradients: Gradients,
    tensors: Sequence[Tensor | None],
    curvature: Curvature,
    formula: Callable[..., Gradients],
) -> Gradients:
    """The gradients, as a differentiable function of the tensors. ``formula(*tensors)`` gives the same."""
    return list(_apply(gradients, curvature, formula, *tensors))


def are_finite(tensors: Sequence[Tensor | None]) -> bool:
    return all(x is None or is_known_finite(x) for x in tensors)


class _Gradients(Function):
    @staticmethod
    def forward(ctx: Any, gradients: Gradients, curvature: Any, formula: Any, *tensors: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.routes = curvature, formula
        return tuple(gradients)

    @staticmethod
    def backward(ctx: Any, *directions: Any) -> tuple[Tensor | None, ...]:
        (curvature, formula), tensors, needed = ctx.routes, ctx.saved_tensors, ctx.needs_input_grad[3:]
        given = [x for x in directions if x is not None]
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        create_graph = torch.is_grad_enabled()
        results = None if create_graph or not can_look_at(*given) else curvature(tensors, directions, needed)
        if results is None:
            with torch.enable_grad():
                views = [None if x is None else x.view_as(x) for x in tensors]
                results = gradients_of(formula(*views), directions, views, needed, create_graph)
        return None, None, None, *results


_apply: Any = modes.bare_apply(_Gradients)


def differentiable_gradients(
    call: "Call", gradient: Tensor, arguments: Sequence[Any], partials: Sequence[Tensor]
) -> Gradients:
    """Fused's backward under ``create_graph``, where its saved partials alone would be constants."""
    kernel = call.kernel

    def by_formula(gradient: Tensor, *tensors: Tensor | None) -> Gradients:
        # Views keep the gradients apart where two arguments are one tensor, or one comes from another.
        views = as_tensors(n if x is None else x.view_as(x) for x, n in zip(tensors, arguments, strict=True))
        needed = [bool(call.wanted >> i & 1) for i in range(len(views))]
        return gradients_of(
            [kernel.generally(views, call.dtype, call.total)], [gradient], views, needed, True
        )

    tensors = [x if isinstance(x, Tensor) else None for x in arguments]
    is_quick = call.direct and can_look_at(gradient, *arguments)
    if not is_quick or (tangents := kernel.tangents(arguments, call)) is None:
        return by_formula(gradient, *tensors)

    def curvature(
        saved: Sequence[Any], directions: Sequence[Any], needed: Sequence[bool]
    ) -> Gradients | None:
        changes = tangents([0.0 if x is None else x for x in directions], needed[0])
        if not are_finite(changes):
            return None
        return [changes[0], *kernel.backward(call, saved[0], saved[1:], changes[1:], True)]

    with torch.no_grad():
        gradients = kernel.backward(call, gradient, tensors, partials, True)
    return with_curvature(gradients, (gradient, *tensors), curvature, by_formula)


def elementwise_tangents(arguments: Sequence[Any], call: "Call") -> Tangents:
    dtype, moving = working_dtype(call.dtype), positions(call.wanted)

    @functools.cache  # a Hessian by rows comes back here once for each
    def hessian() -> dict[tuple[int, int], Tensor]:
        return symmetric(
            moving, _C.hessian(call.kernel.name, arguments, dtype, call.wanted >> call.kernel.counts)
        )

    @functools.cache
    def partials() -> dict[int, Tensor]:
        return dict(zip(moving, call.kernel.evaluate(arguments, call.wanted, dtype, False)[1:], strict=True))

    def tangents(directions: Sequence[Argument], of_value: bool) -> list[Any]:
        given = [(j, x) for j, x in enumerate(directions) if isinstance(x, Tensor)]
        results = [weighted_sum(dtype, [(x, partials()[j]) for j, x in given]) if of_value else None]
        results += [weighted_sum(dtype, [(x, hessian()[i, j]) for j, x in given]) for i in moving]
        if not modes.keeps_graph():
            hessian.cache_clear()
            partials.cache_clear()
        return results

    return tangents
