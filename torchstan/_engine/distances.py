"""Mahalanobis distances as a differentiable function: by csrc/cpu/distances/, or else by mahalanobis.py."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _C
from . import mahalanobis, modes
from .arguments import Argument, as_tensors, broadcast_shape, or_zeros
from .curvature import Probe, if_finite, with_curvature
from .derivatives import Gradients, gradients_of
from .masking import can_look_at, factorise, is_known_equal, is_known_true, nan_where


def radial_terms(y: Tensor, mu: Tensor, matrix: Tensor, is_factor: bool) -> Sequence[Argument]:
    """A unit, the squared distance in that unit, and the log determinant of the Cholesky factor."""
    if not y.is_cpu or not mu.is_cpu or not matrix.is_cpu:
        return mahalanobis.radial_terms(y, mu, matrix, is_factor)
    if can_look_at(y, mu, matrix):
        return _choose(y, mu, matrix, is_factor, direct=True)
    return _radial_terms(y, mu, matrix, is_factor)  # type: ignore[no-any-return]


def _choose(y: Tensor, mu: Tensor, matrix: Tensor, is_factor: bool, direct: bool = False) -> Sequence[Any]:
    if modes.is_transformed() or not _C.cpu_backend_is_simd():
        return mahalanobis.radial_terms(y, mu, matrix, is_factor)
    if direct and (distinct := mahalanobis.distinct_matrices(matrix)) is not matrix:
        unit, squared, log_scale = _choose(y, mu, distinct, is_factor, direct)
        return unit, squared, log_scale.expand(matrix.shape[:-2])
    return _apply(direct, y, mu, matrix if is_factor else _factor_or_nan(matrix))  # type: ignore[no-any-return]


def _factor_or_nan(matrix: Tensor) -> Tensor:
    factor, _, valid = factorise(matrix)
    return factor if is_known_true(valid) else factor + nan_where(~valid[..., None, None], matrix)


def _batch(y: Tensor, mu: Tensor, factor: Tensor) -> tuple[int, ...]:
    return broadcast_shape(("y", "mu", "L"), (y.shape[:-1], mu.shape[:-1], factor.shape[:-2]))


class _Distances(Function):
    @staticmethod
    def forward(ctx: Any, direct: bool, *arguments: Tensor) -> Any:
        results = _C.evaluate_distances(arguments, False) if direct else _evaluate(arguments, False)
        ctx.direct = direct
        ctx.save_for_backward(*arguments, results[0])
        ctx.mark_non_differentiable(results[0])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, _: None, in_squared: Any, in_log_scale: Any) -> tuple[Tensor | None, ...]:
        *arguments, unit = ctx.saved_tensors
        incoming = [
            arguments[2].new_zeros(()) if given is None else given for given in (in_squared, in_log_scale)
        ]
        tensors, needed = (*arguments, *incoming), ctx.needs_input_grad[1:]
        direct = ctx.direct and not torch.compiler.is_compiling() and modes.is_plain(incoming)
        formula = functools.partial(_by_formula, needed, unit)
        if (create_graph := torch.is_grad_enabled()) and direct and is_known_equal(unit, 1):
            routes = functools.partial(_by_kernel, needed, direct), _curvature, formula
            return None, *with_curvature(routes, *tensors)
        if create_graph or modes.is_transformed() or (ctx.direct and _C.inspect(incoming) < 0):
            return None, *formula(*tensors)
        return None, *_by_kernel(needed, direct, *tensors)


def _by_kernel(needed: Sequence[bool], direct: bool, *tensors: Any) -> Gradients:
    """The gradients. Given directions too, their derivatives and then those of the two results."""
    (needs_y, needs_mu, needs_factor), (mu, factor) = needed, tensors[1:3]
    # The kernel sums the gradient in mu over the rows that share a factor.
    is_summed = (
        mu.ndim == 1 or broadcast_shape(("mu", "L"), (mu.shape, factor.shape[:-1])) == factor.shape[:-1]
    )
    by_row = needs_y or (needs_mu and not is_summed)
    results = (_C.evaluate_distances if direct else _evaluate)(tensors, by_row)
    in_centre, in_factor, *of_results = results[by_row:]
    in_mu = None if not needs_mu else in_centre if is_summed else -results[0]
    gradients = results[0] if needs_y else None, in_mu, in_factor if needs_factor else None
    return [
        g if g is None or g.shape == x.shape else g.sum_to_size(x.shape)
        for g, x in zip(gradients, tensors, strict=False)
    ] + of_results


def _curvature(probe: Probe, *tensors: Tensor) -> Gradients | None:
    return if_finite(_by_kernel(probe.needed[:3], True, *tensors, *or_zeros(probe.directions)))


def _by_formula(needed: Sequence[bool], unit: Tensor, *tensors: Tensor) -> Gradients:
    """The gradients, differentiably. The formula may choose other units."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        y, mu, factor = views = [x.view_as(x) for x in tensors[:3]]
        own_unit, squared, log_scale = mahalanobis.radial_terms(y, mu, factor, is_factor=True)
        squared = (squared * (own_unit / unit).square().nan_to_num(1.0, 1.0)).to(squared.dtype)
        outputs = squared, log_scale
        weights = [g.expand_as(x) for x, g in zip(outputs, tensors[3:], strict=True)]
        return gradients_of(outputs, weights, views, needed, create_graph)


def _fake_evaluate(arguments: Sequence[Tensor], wants_difference: bool) -> list[Tensor]:
    y, mu, factor = arguments[:3]
    batch = _batch(y, mu, factor)
    if len(arguments) == 3:
        return [y.new_empty(batch, dtype=torch.float64), y.new_empty(batch), y.new_empty(factor.shape[:-2])]
    shapes = [(*batch, y.shape[-1])] * wants_difference + [factor.shape[:-1], factor.shape]
    return [y.new_empty(shape) for shape in shapes]


def _as_operator(y: Tensor, mu: Tensor, matrix: Tensor, is_factor: bool) -> list[Tensor]:
    return as_tensors(_choose(y, mu, matrix, is_factor))


# As in operators.py: Dynamo and the tracer record the first, and the second has no derivatives.
_library = torch.library.Library("torchstan", "FRAGMENT")
_library.define("radial_terms(Tensor y, Tensor mu, Tensor matrix, bool is_factor) -> Tensor[]")
_library.define("evaluate_distances(Tensor[] arguments, bool wants_difference) -> Tensor[]")
for _key in ("CompositeImplicitAutograd", "FuncTorchDynamicLayerFrontMode"):
    _library.impl("radial_terms", _as_operator, _key)
_library.impl("evaluate_distances", _C.evaluate_distances, "CPU")
torch.library.register_fake("torchstan::evaluate_distances", _fake_evaluate, lib=_library)

_radial_terms = torch.ops.torchstan.radial_terms.default
_evaluate = torch.ops.torchstan.evaluate_distances.default
_apply: Any = modes.bare_apply(_Distances)
