"""``create_graph`` for plain CPU tensors.

The gradients come from the quick kernels, and so does their derivative along a direction. By the symmetry
of a Hessian that is their backward. Edges, third derivatives and transforms go by the general route instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from . import modes
from .derivatives import Gradients, gradients_of
from .masking import can_look_at, is_known_finite


@dataclass(slots=True)
class Probe:
    """What one backward through the gradients asks for."""

    directions: Sequence[Any]  # for each gradient, a tensor or None
    needed: Sequence[bool]  # for each tensor that they are a function of
    memo: dict[Any, Any]  # lasts as long as the graph: a Hessian by rows comes back once for each

    def remembered(self, key: object, compute: Callable[[], Any]) -> Any:
        if key not in self.memo:
            self.memo[key] = compute()
        return self.memo[key]


def if_finite(tensors: Sequence[Tensor | None]) -> Gradients | None:
    return [*tensors] if all(x is None or is_known_finite(x) for x in tensors) else None


class _Gradients(Function):
    """Gradients, as a differentiable function of some tensors. It takes three routes before those:

    ``kernel(*tensors)`` gives the gradients, ``curvature(probe, *tensors)`` their backward or else None, and
    ``formula(*tensors)`` the same gradients with a graph.
    """

    @staticmethod
    def forward(ctx: Any, routes: Sequence[Callable[..., Any]], *tensors: Any) -> Any:
        kernel, curvature, formula = routes
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.routes = curvature, formula, {}
        gradients = kernel(*tensors)
        return tuple([None if x is None else x.detach() for x in gradients])  # a view could not be written to

    @staticmethod
    def backward(ctx: Any, *directions: Any) -> tuple[Tensor | None, ...]:
        tensors, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        curvature, formula, memo = ctx.routes
        if not modes.keeps_graph():
            del ctx.routes
        given = [x for x in directions if x is not None]
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        results, create_graph = None, torch.is_grad_enabled()
        if not create_graph and can_look_at(*given):
            results = curvature(Probe(directions, needed, memo), *tensors)
        if results is None:
            with torch.enable_grad():
                views = [None if x is None else x.view_as(x) for x in tensors]
                results = gradients_of(formula(*views), directions, views, needed, create_graph)
        return None, *results


with_curvature: Any = modes.bare_apply(_Gradients)
