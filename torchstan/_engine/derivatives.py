"""An elementwise op's first and second derivatives, in forward and reverse mode and any nesting of them."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function

from . import modes, operators

_F = TypeVar("_F", bound=type[Function])


def masked_product(weight: Tensor, factor: Tensor) -> Tensor:
    """A weight of zero gives zero even against NaN. The derivative in the weight stays the factor."""
    return weight * torch.where((weight == 0) & ~factor.isfinite(), 0, factor)


def refuse_count_derivative(op: str, position: int) -> None:
    name = operators.KERNELS[op].names[position]
    raise NotImplementedError(f"{op} has no derivative in the count {name}; pass {name}.detach()")


def _with_signature(function: _F) -> _F:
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


def _weighted_sum(dtype: torch.dtype, pairs: Iterable[tuple[Tensor | None, Tensor | None]]) -> Any:
    flat = [
        x for weight, factor in pairs if weight is not None and factor is not None for x in (weight, factor)
    ]
    if not flat:
        return None
    return (_WeightedSum.forward if modes.is_last_derivative() else _WeightedSum.apply)(dtype, *flat)


@_with_signature
class _WeightedSum(Function):
    """w0 f0 + w1 f1 + ..., masked. Plain arithmetic inside a jvp would drop outer tangents."""

    @staticmethod
    def forward(dtype: torch.dtype, *flat: Tensor) -> Tensor:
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
            _weighted_sum(ctx.dtype, [_WeightedSum._product_rule(flat, i, gradient)]) if needed else None
            for i, needed in enumerate(ctx.needs_input_grad[1:])
        )

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        flat = ctx.saved_tensors
        return _weighted_sum(
            ctx.dtype, (_WeightedSum._product_rule(flat, i, t) for i, t in enumerate(tangents))
        )

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], dtype: torch.dtype, *flat: Tensor) -> tuple[Any, int]:
        return _WeightedSum.apply(dtype, *batch_first(dims[1:], flat)), 0


@_with_signature
class _Hessian(Function):
    @staticmethod
    def forward(op: str, dtype: torch.dtype, *arguments: Tensor) -> tuple[Tensor, ...]:
        return tuple(operators.hessian(op, arguments, dtype))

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
        info: Any, dims: tuple[Any, ...], op: str, dtype: torch.dtype, *arguments: Tensor
    ) -> tuple[Any, int]:
        return _Hessian.apply(op, dtype, *batch_first(dims[2:], arguments)), 0


@_with_signature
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


@_with_signature
class ValueAndPartials(Function):
    """The partials are outputs too, and so are differentiable. The caller keeps the value alone."""

    @staticmethod
    def forward(op: str, dtype: torch.dtype, *arguments: Tensor) -> tuple[Tensor, ...]:
        reals = (1 << len(arguments)) - (1 << operators.KERNELS[op].counts)
        return tuple(operators.evaluate(op, arguments, reals, dtype, False))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.op, ctx.dtype, *arguments = inputs
        ctx.hessian = None
        ctx.arity, ctx.counts = len(arguments), operators.KERNELS[ctx.op].counts
        ctx.save_for_backward(*arguments, *output[1:])
        ctx.save_for_forward(*arguments, *output[1:])

    @staticmethod
    def _hessian_rows(ctx: Any, arguments: Sequence[Tensor]) -> list[list[Tensor]]:
        if not modes.is_last_derivative():
            lower = _Hessian.apply(ctx.op, ctx.dtype, *arguments)
        else:  # a Hessian by rows comes back here once for each
            lower = ctx.hessian or _Hessian.forward(ctx.op, ctx.dtype, *arguments)
            ctx.hessian = lower if modes.keeps_graph() else None
        reals = range(ctx.arity - ctx.counts)
        return [[lower[max(i, j) * (max(i, j) + 1) // 2 + min(i, j)] for j in reals] for i in reals]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Any, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if any(needed[: ctx.counts]):
            refuse_count_derivative(ctx.op, needed.index(True))
        rows = [[partial] for partial in saved[ctx.arity :]]
        if any(gradient is not None for gradient in gradients[1:]):
            for row, second in zip(
                rows, ValueAndPartials._hessian_rows(ctx, saved[: ctx.arity]), strict=True
            ):
                row += second
        unused: tuple[Any, ...] = (None,) * (2 + ctx.counts)
        return unused + tuple(
            _weighted_sum(ctx.dtype, zip(gradients, row, strict=False)) if need else None
            for row, need in zip(rows, needed[ctx.counts :], strict=True)
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Any, ...]:
        saved, tangents = ctx.saved_tensors, tangents[2:]
        for position in range(ctx.counts):
            if tangents[position] is not None:
                refuse_count_derivative(ctx.op, position)
        rows = [saved[ctx.arity :], *ValueAndPartials._hessian_rows(ctx, saved[: ctx.arity])]
        return tuple(_weighted_sum(ctx.dtype, zip(tangents[ctx.counts :], row, strict=True)) for row in rows)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], op: str, dtype: torch.dtype, *arguments: Tensor
    ) -> tuple[Any, int]:
        return ValueAndPartials.apply(op, dtype, *batch_first(dims[2:], arguments)), 0
