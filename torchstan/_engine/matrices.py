"""Row ops, whose element is a K x K matrix, as differentiable functions.

Reverse mode runs the op's own kernels, on the CPU up to second derivatives. All else runs a ``formula``: the
same function, put together in float64 from elementwise kernels and torch's linear algebra.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _C
from . import modes
from .arguments import Argument, broadcast_shape, check_type, or_zeros, result_dtype, shape_of, working_dtype
from .curvature import Probe, if_finite, with_curvature
from .derivatives import Gradients, gradients_of
from .fused import Call, chain_rule
from .kernel import Kernel
from .masking import can_look_at

# The letters of Part in csrc/core/job.h.
SCALAR, VECTOR, PACKED, MATRIX, DIAGONAL = "s", "v", "p", "m", "d"


def split_shape(name: str, part: str, shape: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """The batch shape and K of an argument that holds a part of each matrix."""
    if part == SCALAR:
        return tuple(shape), 1
    if part == PACKED:
        length = operator.index(shape[-1]) if shape else -1
        size = int(math.sqrt(2 * max(length, 0))) + 1
        if size * (size - 1) // 2 != length:
            raise ValueError(
                f"{name} must have shape (..., K(K-1)/2) for some K, so end in one of 0, 1, 3, 6, 10, ..., "
                f"but has shape {tuple(shape)}"
            )
        return tuple(shape[:-1]), size
    if part == VECTOR:
        return tuple(shape[:-1]), operator.index(shape[-1])
    if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] == 0:
        raise ValueError(f"{name} must be square, of shape (..., K, K) with K >= 1, not {tuple(shape)}")
    return tuple(shape[:-2]), operator.index(shape[-1])


def part_shape(part: str, size: int) -> tuple[int, ...]:
    shapes = {SCALAR: (), PACKED: (size * (size - 1) // 2,), MATRIX: (size, size)}
    return shapes.get(part, (size,))


def run(op: str, size: int, dtype: torch.dtype, *arguments: Argument | None) -> list[Tensor]:
    """Every output of a row op on plain tensors. None is an argument of zeros."""
    return _C.evaluate_matrices(op, or_zeros(arguments), size, 0, dtype, dtype)


class MatrixDensity(Kernel):
    """A row op from a part of a matrix and a scalar parameter to a value and its partial in each."""

    def __init__(self, name: str, *names: str, formula: Callable[..., Tensor]) -> None:
        super().__init__(name, *names, counts=0)
        self.formula, self.part = formula, _C.matrix_parts(name)[0][0]

    def split(self, x: Argument) -> tuple[tuple[int, ...], int]:
        return split_shape(self.names[0], self.part, shape_of(x))

    def result_shape(self, arguments: Sequence[Argument]) -> tuple[int, ...]:
        x, parameter = arguments
        names = f"the batch of {self.names[0]}", self.names[1]
        return broadcast_shape(names, (self.split(x)[0], shape_of(parameter)))

    def generally(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        x, parameter = arguments
        if parameter.device != x.device:  # a CPU scalar, whose copy would wait for the GPU
            parameter = parameter * x.new_ones((), dtype=torch.float64)
        value = self.formula(x.double(), parameter.double(), self.split(x)[1])
        return (value.sum() if total else value).to(dtype)

    @staticmethod
    def _scalar_dtype(dtype: torch.dtype, total: bool) -> torch.dtype:
        return torch.float64 if total else working_dtype(dtype)

    def for_each_matrix(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, scalar_dtype: torch.dtype
    ) -> list[Tensor]:
        size = self.split(arguments[0])[1]
        return _C.evaluate_matrices(self.name, arguments, size, wanted << 1, dtype, scalar_dtype)

    def evaluate(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, total: bool
    ) -> list[Tensor]:
        """The partials are those of each matrix's own value, for a total too."""
        results = self.for_each_matrix(arguments, wanted, dtype, self._scalar_dtype(dtype, total))
        value = results[0]
        if total and value.ndim:  # unlike torch's sum, this one does not depend on the number of threads
            (value,) = _C.evaluate("chain_rule", (1.0, value), 0, torch.float64, True, None, False)
        results[0] = value if value.dtype is dtype else value.to(dtype)
        return results

    def tangents(self, call: Call, arguments: Sequence[Any], probe: Probe) -> Gradients | None:
        op, size, wide = f"{self.name}_tangent", self.split(arguments[0])[1], torch.float64
        given = *arguments, *or_zeros(probe.directions)
        return if_finite(_C.evaluate_matrices(op, given, size, call.wanted << 1, wide, wide))

    def allocate(
        self, arguments: Sequence[Tensor], wanted: int, dtype: torch.dtype, total: bool
    ) -> list[Tensor]:
        x, shape = arguments[0], self.result_shape(arguments)
        partials = (
            (shape + part_shape(self.part, self.split(x)[1]), working_dtype(dtype)),
            (shape, self._scalar_dtype(dtype, total)),
        )
        return [
            x.new_empty(() if total else shape, dtype=dtype),
            *(x.new_empty(own, dtype=kind) for i, (own, kind) in enumerate(partials) if wanted >> i & 1),
        ]

    def backward(
        self, call: Call, gradient: Tensor, tensors: Sequence[Any], partials: Sequence[Tensor], direct: bool
    ) -> list[Tensor | None]:
        x, parameter = tensors
        like = x.diagonal(0, -2, -1) if self.part == DIAGONAL else x
        gradients: list[Any] = [None, None]
        if call.wanted == 0b11 and not gradient.ndim:
            gradients = chain_rule(gradient, partials, (like, parameter), direct)
        else:
            if call.wanted & 1:
                spread = gradient[..., None, None] if self.part == MATRIX else gradient.unsqueeze(-1)
                (gradients[0],) = chain_rule(spread, partials[:1], (like,), direct)
            if call.wanted & 2:
                (gradients[1],) = chain_rule(gradient, partials[-1:], (parameter,), direct)
        if call.wanted & 1 and self.part == DIAGONAL:
            gradients[0] = torch.diag_embed(gradients[0])
        return gradients


class MatrixMap:
    """A row op from one tensor to up to three, whose reverse pass is the row op ``<name>_reverse``."""

    def __init__(
        self,
        name: str,
        argument: str,
        formula: Callable[[Tensor, int], Sequence[Tensor]],
        parts: tuple[str, str] | None = None,
    ) -> None:
        self.name, self.argument, self.formula = name, argument, formula
        self.part, self.output_parts = parts or _C.matrix_parts(name)
        self.reverse_name = f"{name}_reverse"
        _MAPS[name] = self

    def __call__(self, x: Any) -> Sequence[Tensor]:
        if torch.compiler.is_compiling() or not isinstance(x, Tensor) or not modes.is_plain((x,)):
            x = check_type(self.argument, x)
            if torch.compiler.is_compiling() or not (modes.is_tracing() and isinstance(x, Tensor)):
                self.split(x)  # the tracer warns at each size
            return _map(self.name, x, result_dtype((x,), 0))  # type: ignore[no-any-return]
        return self._fused(x, result_dtype((x,), 0), True)

    def split(self, x: Argument) -> tuple[tuple[int, ...], int]:
        return split_shape(self.argument, self.part, shape_of(x))

    def differentiably(self, x: Tensor, dtype: torch.dtype) -> list[Tensor]:
        """The body of the operator ``torchstan::map``."""
        if modes.is_transformed():
            return self.generally(x, dtype)
        return list(self._fused(x, dtype, modes.is_plain((x,))))

    def _fused(self, x: Tensor, dtype: torch.dtype, direct: bool) -> Sequence[Tensor]:
        if x.requires_grad and torch.is_grad_enabled():
            return _apply_map(self, dtype, direct, x)  # type: ignore[no-any-return]
        return self.evaluate(x, dtype) if direct else _evaluate_map(self.name, x, dtype)

    def generally(self, x: Tensor, dtype: torch.dtype) -> list[Tensor]:
        return self._rounded(self.formula(x.double(), self.split(x)[1]), dtype)

    def _rounded(self, outputs: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        """A vector is for other kernels and not for users, so it stays in the working dtype."""
        return [
            output.to(working_dtype(dtype) if part == VECTOR else dtype)
            for output, part in zip(outputs, self.output_parts, strict=True)
        ]

    def evaluate(self, x: Tensor, dtype: torch.dtype) -> list[Tensor]:
        outputs = self.forward(x, self.split(x)[1], working_dtype(dtype))
        return outputs if outputs[0].dtype is dtype else self._rounded(outputs, dtype)

    def allocate(self, x: Tensor, dtype: torch.dtype) -> list[Tensor]:
        batch, size = self.split(x)
        return self._rounded([x.new_empty(batch + part_shape(p, size)) for p in self.output_parts], dtype)

    def pull_back(self, x: Tensor, *gradients: Tensor | None) -> Tensor:
        gradient = self.reverse(x, self.split(x)[1], working_dtype(x.dtype), *gradients)
        return gradient if gradient.dtype is x.dtype else gradient.to(x.dtype)

    def forward(self, x: Tensor, size: int, dtype: torch.dtype) -> list[Tensor]:
        return run(self.name, size, dtype, x)

    def reverse(self, x: Tensor, size: int, dtype: torch.dtype, *gradients: Tensor | None) -> Tensor:
        return run(self.reverse_name, size, dtype, x, *gradients[: len(self.output_parts)])[0]

    def pull_back_by_formula(
        self, x: Tensor, *gradients: Tensor | None, dtype: torch.dtype, create_graph: bool = True
    ) -> Gradients:
        with torch.enable_grad():
            return gradients_of(self.generally(x, dtype), gradients, [x], [True], create_graph)

    def curvature(self, probe: Probe, x: Tensor, *gradients: Tensor | None) -> Gradients | None:
        """The backward of ``pull_back``."""
        (direction,), size = probe.directions, self.split(x)[1]
        in_gradients: Any = (
            self.forward_tangents(x, size, direction) if any(probe.needed[1:]) else [None] * len(gradients)
        )
        results = self.reverse_tangent(x, size, direction, *gradients), *in_gradients
        return if_finite([each if need else None for each, need in zip(results, probe.needed, strict=True)])

    def forward_tangents(self, x: Tensor, size: int, direction: Tensor) -> list[Tensor]:
        """The derivatives of ``forward`` along a direction of x, in float64."""
        return run(f"{self.name}_tangent", size, torch.float64, x, direction)

    def reverse_tangent(
        self, x: Tensor, size: int, direction: Tensor, *gradients: Any, in_first: Tensor | None = None
    ) -> Tensor:
        """The same for ``reverse``. Its first gradient may move too."""
        directions = direction, in_first, *[None] * (len(gradients) - 1)
        return run(f"{self.reverse_name}_tangent", size, torch.float64, x, *gradients, *directions)[0]


class _FusedMap(Function):
    """Saves the input alone: an output that the graph held could never drop what it remembers."""

    @staticmethod
    def forward(ctx: Any, kernel: MatrixMap, dtype: torch.dtype, direct: bool, x: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x)
        ctx.call = kernel, dtype, direct
        return tuple(kernel.evaluate(x, dtype) if direct else _evaluate_map(kernel.name, x, dtype))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        (kernel, dtype, direct), (x,) = ctx.call, ctx.saved_tensors
        given = [gradient for gradient in gradients if gradient is not None]
        formula = functools.partial(kernel.pull_back_by_formula, dtype=dtype)
        if (create_graph := torch.is_grad_enabled()) and direct and can_look_at(x, *given):
            routes = lambda *tensors: [kernel.pull_back(*tensors)], kernel.curvature, formula
            (result,) = with_curvature(routes, x, *gradients)
        elif create_graph or modes.is_transformed():
            (result,) = formula(x, *gradients, create_graph=create_graph)
        elif direct and not torch.compiler.is_compiling() and modes.is_plain(given):
            result = kernel.pull_back(x, *gradients)
        else:
            result = _pull_back(kernel.name, x, *gradients)
        return None, None, None, result


_MAPS: dict[str, MatrixMap] = {}
_apply_map: Any = modes.bare_apply(_FusedMap)

# As in operators.py: ``map`` is what Dynamo and the tracer record, and the other two have no derivatives.
_library = torch.library.Library("torchstan", "FRAGMENT")
_library.define("map(str op, Tensor x, ScalarType dtype) -> Tensor[]")
_library.define("evaluate_map(str op, Tensor x, ScalarType dtype) -> Tensor[]")
_library.define(
    "pull_back(str op, Tensor x, Tensor? first, Tensor? second=None, Tensor? third=None) -> Tensor"
)


def _pull_back_by_name(
    op: str, x: Tensor, first: Tensor | None, second: Tensor | None = None, third: Tensor | None = None
) -> Tensor:
    return _MAPS[op].pull_back(x, first, second, third)


for _key in ("CompositeImplicitAutograd", "FuncTorchDynamicLayerFrontMode"):
    _library.impl("map", lambda op, x, dtype: _MAPS[op].differentiably(x, dtype), _key)
for _key in ("CPU", "CUDA"):
    _library.impl("evaluate_map", lambda op, x, dtype: _MAPS[op].evaluate(x, dtype), _key)
    _library.impl("pull_back", _pull_back_by_name, _key)
torch.library.register_fake(
    "torchstan::evaluate_map", lambda op, x, dtype: _MAPS[op].allocate(x, dtype), lib=_library
)
torch.library.register_fake("torchstan::pull_back", lambda op, x, *_: x.new_empty(x.shape), lib=_library)

_map = torch.ops.torchstan.map.default
_evaluate_map = torch.ops.torchstan.evaluate_map.default
_pull_back = torch.ops.torchstan.pull_back.default
