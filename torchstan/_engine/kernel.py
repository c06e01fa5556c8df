"""An elementwise op as a differentiable function, and the choice of route for each call."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .. import _C
from . import modes, operators
from .arguments import (
    Argument,
    as_tensors,
    broadcast_shape,
    check_devices,
    check_type,
    device_of,
    or_zeros,
    result_dtype,
    shape_of,
    working_dtype,
)
from .curvature import Probe
from .derivatives import (
    Gradients,
    ValueAlone,
    ValueAndPartials,
    batch_first,
    likely_partials,
    positions,
    weighted_sum,
)
from .fused import Call, apply_evaluated, apply_fused, chain_rule


def reduced(value: Tensor, dtype: torch.dtype, total: bool) -> Tensor:
    return (value.sum(dtype=torch.float64) if total else value).to(dtype)


def checked(
    names: Sequence[str], given: Sequence[object], check_shapes: Callable[[Sequence[Argument]], object]
) -> tuple[Argument, ...]:
    """The arguments as tensors and Python numbers, or an exception that names the one at fault."""
    arguments = tuple([check_type(name, x) for name, x in zip(names, given, strict=True)])
    check_devices(names, arguments)
    if is_compiling() or not modes.is_tracing():  # the tracer warns at each size
        check_shapes(arguments)
    return arguments


class Kernel:
    """The op of a name in csrc/ops. Subclasses change how it is evaluated and keep the routes."""

    def __init__(self, name: str, *names: str, counts: int | None = None) -> None:
        self.name, self.names = name, names
        self.is_elementwise = counts is None
        self.counts = _C.count_arguments(name) if counts is None else counts
        operators.KERNELS[name] = self

    def __call__(self, *arguments: Argument, reduction: str = "none") -> Tensor:
        total = reduction == "sum"
        if not total and reduction != "none":
            raise ValueError(f'reduction must be "none" or "sum", not {reduction!r}')
        if not is_compiling() and modes.is_unobserved(arguments):
            try:
                if (value := self._directly(arguments, total, None)) is not None:
                    return value  # type: ignore[no-any-return]
                if (wanted := _C.inspect(arguments)) >= 0 and self.is_direct(arguments):
                    return self._fused(arguments, wanted, result_dtype(arguments, self.counts), total, True)
            except ValueError as error:
                self._explain(error, arguments)
        arguments = self.check(arguments)
        dtype = result_dtype(arguments, self.counts)
        return operators.call(self.name, as_tensors(arguments), dtype, total)  # type: ignore[no-any-return]

    def _directly(self, arguments: Sequence[Argument], total: bool, dtype: torch.dtype | None) -> Any:
        """The whole of an elementwise op on plain arguments, or None. Most need no ``dtype`` worked out."""
        result = (
            _C.evaluate_directly(self.name, tuple(arguments), total, dtype) if self.is_elementwise else None
        )
        return apply_evaluated((self, total, result), *arguments) if type(result) is tuple else result

    def _explain(self, refusal: ValueError, arguments: Sequence[Argument]) -> NoReturn:
        """Says which argument it was, where ``check`` can tell."""
        try:
            self.check(arguments)
        except ValueError as named:
            refusal = named
        raise refusal from None

    def check(self, given: Sequence[object]) -> tuple[Argument, ...]:
        return checked(self.names, given, self.result_shape)

    def result_shape(self, arguments: Sequence[Argument]) -> tuple[int, ...]:
        return broadcast_shape(self.names, [shape_of(x) for x in arguments])

    def is_direct(self, arguments: Sequence[Argument]) -> bool:
        """Whether a call with plain arguments can go straight to the kernel."""
        return True

    def differentiably(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        """The body of the operator ``torchstan::call``."""
        if modes.is_transformed():
            return modes.below_functionalize(lambda inner: self.generally(inner, dtype, total), arguments)
        wanted = sum(x.requires_grad << i for i, x in enumerate(arguments))
        return self._fused(arguments, wanted, dtype, total, modes.is_plain(arguments))

    def _fused(
        self,
        arguments: Sequence[Argument],
        wanted: int,
        dtype: torch.dtype,
        total: bool,
        direct: bool,
    ) -> Tensor:
        if direct and (value := self._directly(arguments, total, dtype)) is not None:
            return value  # type: ignore[no-any-return]
        if wanted and torch.is_grad_enabled():
            return apply_fused(Call(self, wanted, dtype, total, direct), *arguments)
        return Call(self, 0, dtype, total, direct).evaluate(arguments)[0]

    def generally(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        """The route that any mode can differentiate twice."""
        if modes.is_value_only():
            return self.value_alone(arguments, dtype, total)
        wanted = likely_partials(self.name, arguments)
        value = ValueAndPartials.apply(self.name, working_dtype(dtype), wanted, *arguments)[0]
        return reduced(value, dtype, total)

    def value_alone(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        return reduced(ValueAlone.apply(self.name, working_dtype(dtype), *arguments), dtype, total)

    def map_value(
        self, dims: Sequence[int | None], arguments: Sequence[Tensor], dtype: torch.dtype
    ) -> Tensor:
        """``value_alone`` along ``vmap``'s dimensions, with the result's first."""
        return self.value_alone(batch_first(dims, arguments), dtype, False)

    def evaluate(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, total: bool
    ) -> list[Tensor]:
        """The value, then the partial of each wanted argument."""
        return _C.evaluate(self.name, arguments, wanted >> self.counts, dtype, total, None, False)

    def partial_shapes(self, arguments: Sequence[Tensor], wanted: int, total: bool) -> list[tuple[int, ...]]:
        shape = self.result_shape(arguments)
        return [
            x.shape if total else shape
            for i, x in enumerate(arguments)
            if i >= self.counts and wanted >> i & 1
        ]

    def allocate(
        self, arguments: Sequence[Tensor], wanted: int, dtype: torch.dtype, total: bool
    ) -> list[Tensor]:
        """Tensors like those of ``evaluate``, unfilled."""
        device = device_of(arguments)
        value = torch.empty(() if total else self.result_shape(arguments), dtype=dtype, device=device)
        shapes = self.partial_shapes(arguments, wanted, total)
        return [value, *(torch.empty(shape, dtype=working_dtype(dtype), device=device) for shape in shapes)]

    def backward(
        self, call: Call, gradient: Tensor, tensors: Sequence[Any], partials: Sequence[Tensor], direct: bool
    ) -> list[Tensor | None]:
        """Each argument's gradient, from the partials of ``evaluate``. Numbers are None in ``tensors``."""
        if len(partials) == len(tensors) - self.counts:
            return [None] * self.counts + chain_rule(gradient, partials, tensors[self.counts :], direct)
        wanted = call.wanted
        gradients = iter(
            chain_rule(gradient, partials, [x for i, x in enumerate(tensors) if wanted >> i & 1], direct)
        )
        return [next(gradients) if wanted >> i & 1 else None for i in range(len(tensors))]

    def has_tangents(self, call: Call) -> bool:
        return True

    def tangents(self, call: Call, arguments: Sequence[Any], probe: Probe) -> Gradients | None:
        """The derivative of each result of ``evaluate`` along the probe's directions, or None at an edge.

        They are for each element, even of a total. That of the value may be None unless ``probe.needed[0]``.
        """
        dtype, moving = working_dtype(call.dtype), positions(call.wanted)
        hessian = probe.remembered(
            "hessian", lambda: _C.hessian(self.name, arguments, dtype, call.wanted >> self.counts)
        )
        directions = or_zeros([probe.directions[i] for i in moving])
        results: Gradients = [None, *_C.hessian_product(hessian, directions, dtype)]
        if probe.needed[0]:
            _, *partials = probe.remembered(
                "partials", lambda: self.evaluate(arguments, call.wanted, dtype, False)
            )
            results[0] = weighted_sum(
                dtype, zip([probe.directions[i] for i in moving], partials, strict=True)
            )
        return results
