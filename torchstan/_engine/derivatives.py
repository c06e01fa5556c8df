"""An elementwise op's first and second derivatives, in forward and reverse mode and any nesting of them."""

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _C
from . import modes, operators

Gradients = list[Tensor | None]

_F = TypeVar("_F", bound=type[Function])


def masked_product(weight: Tensor, factor: Tensor) -> Tensor:
    """A weight of zero gives zero even against NaN. The derivative in the weight stays the factor."""
    return weight * torch.where((weight == 0) & ~factor.isfinite(), 0, factor)


def gradients_of(
    outputs: Sequence[Tensor | None],
    incoming: Sequence[Tensor | None],
    inputs: Sequence[Any],
    needed: Sequence[bool],
    create_graph: bool,
) -> Gradients:
    """``torch.autograd.grad``, with None for whatever is absent, unused or not needed."""
    reached = [
        (x, g)
        for x, g in zip(outputs, incoming, strict=True)
        if g is not None and x is not None and x.requires_grad
    ]
    if not reached:
        return [None] * len(inputs)
    wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
    ends, weights = zip(*reached, strict=True)
    gradients = iter(torch.autograd.grad(ends, wanted, weights, create_graph=create_graph, allow_unused=True))
    return [next(gradients) if need else None for need in needed]


def refuse_count_derivative(op: str, position: int) -> None:
    name = operators.KERNELS[op].names[position]
    raise NotImplementedError(f"{op} has no derivative in the count {name}; pass {name}.detach()")


def with_signature(function: _F) -> _F:
    # Function.apply would work it out again on every call.
    function.forward.__signature__ = inspect.signature(function.forward)  # type: ignore[attr-defined]
    return function


def batch_first(dims: Sequence[int | None], tensors: Sequence[Tensor]) -> list[Tensor]:
    """Puts vmap's dimension first, then pads so that the shapes behind it still broadcast."""
    rank = max(x.ndim - (dim is not None) for x, dim in zip(tensors, dims, strict=True))
    return [
        x if dim is None else x.movedim(dim, 0)[(slice(None),) + (None,) * (rank + 1 - x.ndim)]
        for x, dim in zip(tensors, dims, strict=True)
    ]


def weighted_sum(dtype: torch.dtype, pairs: Iterable[tuple[Tensor | None, Tensor | None]]) -> Any:
    flat = [
        x for weight, factor in pairs if weight is not None and factor is not None for x in (weight, factor)
    ]
    if not flat:
        return None
    return (_WeightedSum.forward if modes.is_last_derivative() else _WeightedSum.apply)(dtype, *flat)


@with_signature
class _WeightedSum(Function):
    """w0 f0 + w1 f1 + ..., masked. Plain arithmetic inside a jvp would drop outer tangents."""

    @staticmethod
    def forward(dtype: torch.dtype, *flat: Tensor) -> Tensor:
        is_watched = torch.compiler.is_compiling() or modes.is_recorded()
        if not is_watched and (total := _C.weighted_sum(flat, dtype)) is not None:
            return total
        first, *others = (torch.where(w == 0, 0, w * f) for w, f in zip(flat[::2], flat[1::2], strict=True))
        return sum(others, first).to(dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.set_materialize_grads(False)
        ctx.dtype, *flat = inputs
        ctx.save_for_backward(*flat)
        ctx.save_for_forward(*flat)

    @staticmethod
    def _product_rule(flat: Sequence[Tensor], i: int, change: Tensor | None) -> tuple[Any, Any]:
        return (flat[i - 1], change) if i % 2 else (change, flat[i + 1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Any, ...]:
        flat = ctx.saved_tensors
        return None, *(
            weighted_sum(ctx.dtype, [_WeightedSum._product_rule(flat, i, gradient)]) if needed else None
            for i, needed in enumerate(ctx.needs_input_grad[1:])
        )

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        flat = ctx.saved_tensors
        return weighted_sum(
            ctx.dtype, (_WeightedSum._product_rule(flat, i, t) for i, t in enumerate(tangents))
        )

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], dtype: torch.dtype, *flat: Tensor) -> tuple[Any, int]:
        return _WeightedSum.apply(dtype, *batch_first(dims[1:], flat)), 0


@with_signature
class _Hessian(Function):
    @staticmethod
    def forward(op: str, dtype: torch.dtype, wanted: int, *arguments: Tensor) -> tuple[Tensor, ...]:
        return tuple(operators.hessian(op, arguments, dtype, wanted >> operators.KERNELS[op].counts))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.op = inputs[0]
        ctx.save_for_forward(*output)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise NotImplementedError(f"{ctx.op} has no third derivatives")

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        # jacfwd(jacfwd) calls this and drops the result, so it cannot raise.
        return tuple(torch.full_like(entry, torch.nan) for entry in ctx.saved_tensors)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], op: str, dtype: torch.dtype, wanted: int, *arguments: Tensor
    ) -> tuple[Any, int]:
        return _Hessian.apply(op, dtype, wanted, *batch_first(dims[3:], arguments)), 0


@with_signature
class ValueAlone(Function):
    """For ``vmap`` where nothing can ask for a derivative."""

    @staticmethod
    def forward(op: str, dtype: torch.dtype, *arguments: Tensor) -> Any:
        return operators.evaluate(op, arguments, 0, dtype, False)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], op: str, dtype: torch.dtype, *arguments: Tensor
    ) -> tuple[Any, int]:
        return operators.KERNELS[op].map_value(dims[2:], arguments, dtype), 0


def _bits(flags: Iterable[object]) -> int:
    """A bit for each true flag."""
    return sum(1 << i for i, flag in enumerate(flags) if flag)


@functools.cache
def positions(bits: int) -> tuple[int, ...]:
    return tuple(i for i in range(bits.bit_length()) if bits >> i & 1)


def symmetric(among: Sequence[int], lower: Sequence[Tensor]) -> dict[tuple[int, int], Tensor]:
    """A Hessian's entries by the arguments' positions, from its lower triangle."""
    pairs = [(i, j) for i in among for j in among if j <= i]
    return {pair: entry for (i, j), entry in zip(pairs, lower, strict=True) for pair in ((i, j), (j, i))}


def likely_partials(op: str, arguments: Sequence[Tensor]) -> int:
    """A bit for each real argument that visibly needs its partial. A transform may hide others."""
    counts = operators.KERNELS[op].counts
    flags = [x.requires_grad for x in arguments[counts:]] if torch.is_grad_enabled() else []
    return _bits(flags) << counts


@with_signature
class ValueAndPartials(Function):
    """The value and the ``wanted`` partials, all differentiable. The caller keeps the value alone.

    A derivative that turns out to need other partials calls this again for them.
    """

    @staticmethod
    def forward(op: str, dtype: torch.dtype, wanted: int, *arguments: Tensor) -> tuple[Tensor, ...]:
        return tuple(operators.evaluate(op, arguments, wanted, dtype, False))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.op, ctx.dtype, ctx.wanted, *arguments = inputs
        ctx.arity, ctx.hessian = len(arguments), None
        ctx.save_for_backward(*arguments, *output[1:])
        ctx.save_for_forward(*arguments, *output[1:])

    @staticmethod
    def _moving(ctx: Any, flags: Iterable[object]) -> tuple[int, ...]:
        moving = positions(_bits(flags))
        if moving and moving[0] < operators.KERNELS[ctx.op].counts:
            refuse_count_derivative(ctx.op, moving[0])
        return moving

    @staticmethod
    def _partials(ctx: Any, saved: Sequence[Tensor], moving: Sequence[int]) -> dict[int, Tensor]:
        partials = dict(zip(positions(ctx.wanted), saved[ctx.arity :], strict=True))
        if missing := sum(1 << i for i in moving if i not in partials):
            _, *others = ValueAndPartials.apply(ctx.op, ctx.dtype, missing, *saved[: ctx.arity])
            partials.update(zip(positions(missing), others, strict=True))
        return partials

    @staticmethod
    def _hessian(ctx: Any, saved: Sequence[Tensor], moving: Sequence[int]) -> dict[tuple[int, int], Tensor]:
        """Among the wanted and the moving arguments."""
        among = sorted({*positions(ctx.wanted), *moving})
        request: Any = ctx.op, ctx.dtype, sum(1 << i for i in among), *saved[: ctx.arity]
        if not modes.is_last_derivative():
            lower = _Hessian.apply(*request)
        else:  # a Hessian by rows comes back here once for each
            lower = ctx.hessian or _Hessian.forward(*request)
            ctx.hessian = lower if modes.keeps_graph() else None
        return symmetric(among, lower)

    @staticmethod
    def backward(ctx: Any, in_value: Tensor | None, *in_partials: Tensor | None) -> tuple[Any, ...]:
        saved, moving = ctx.saved_tensors, ValueAndPartials._moving(ctx, ctx.needs_input_grad[3:])
        terms: dict[int, list[tuple[Tensor | None, Tensor]]] = {j: [] for j in moving}
        if in_value is not None:
            partials = ValueAndPartials._partials(ctx, saved, moving)
            terms = {j: [(in_value, partials[j])] for j in moving}
        if any(gradient is not None for gradient in in_partials):
            hessian = ValueAndPartials._hessian(ctx, saved, moving)
            for j in moving:
                terms[j] += zip(in_partials, [hessian[i, j] for i in positions(ctx.wanted)], strict=True)
        return None, None, None, *(weighted_sum(ctx.dtype, terms.get(j, ())) for j in range(ctx.arity))

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Any, ...]:
        saved, tangents = ctx.saved_tensors, tangents[3:]
        moving = ValueAndPartials._moving(ctx, [tangent is not None for tangent in tangents])
        rows = [ValueAndPartials._partials(ctx, saved, moving)]
        if ctx.wanted:
            hessian = ValueAndPartials._hessian(ctx, saved, moving)
            rows += [{j: hessian[i, j] for j in moving} for i in positions(ctx.wanted)]
        return tuple(weighted_sum(ctx.dtype, [(tangents[j], row[j]) for j in moving]) for row in rows)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], op: str, dtype: torch.dtype, wanted: int, *arguments: Tensor
    ) -> tuple[Any, int]:
        now = wanted | likely_partials(op, arguments)
        value, *partials = ValueAndPartials.apply(op, dtype, now, *batch_first(dims[3:], arguments))
        return (value, *(x for i, x in zip(positions(now), partials, strict=True) if wanted >> i & 1)), 0
