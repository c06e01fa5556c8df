"""An elementwise op whose second argument is the linear predictor ``alpha + x @ beta``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .. import _C
from . import modes
from .arguments import Argument, broadcast_shape, or_zeros, shape_of, working_dtype
from .curvature import Probe, if_finite
from .derivatives import Gradients, batch_first, masked_product
from .fused import Call, chain_rule
from .kernel import Kernel, reduced
from .masking import (
    finite_part,
    is_known_equal,
    is_known_finite,
    poison,
    safe_from_autocast,
    without_autocast,
)

# The bits of the arguments (y, x, alpha, beta, phi).
_X, _ALPHA, _BETA, _PHI = 2, 4, 8, 16
# Asks for the total's partial in beta after those of the rows. Most callers only sum the rows, and then
# backward need not read x again.
_AS_IF_SUMMED = 32
LARGE_X = 2**16  # elements; below this, another pass over x costs less than avoiding it


def linear_predictor(x: Tensor, alpha: Tensor, beta: Tensor, dtype: torch.dtype) -> Tensor:
    """``alpha + x @ beta`` by torch. NaN stays out of the product, so a masked row spoils no gradient."""
    offset = alpha
    if not is_known_finite(beta):
        beta, offset = finite_part(beta), poison(beta).unsqueeze(-1) + offset.to(dtype)
    if not is_known_finite(x):
        x, offset = finite_part(x), poison(x) + offset.to(dtype)
    wide = safe_from_autocast(dtype, x.device)
    return (beta.to(wide) @ x.to(wide).mT + offset).to(dtype)


def product_shape(design: tuple[int, ...], coefficients: tuple[int, ...]) -> tuple[int, ...]:
    """The shape (..., N) of ``x @ beta``, from those of x and beta."""
    if len(design) != 2:
        raise ValueError(f"x must have shape (N, K), not {tuple(design)}")
    if not coefficients or coefficients[-1] != design[1]:
        raise ValueError(f"beta must have shape (..., {design[1]}) to match x, not {tuple(coefficients)}")
    return (*coefficients[:-1], design[0])


class RegressionKernel(Kernel):
    """Takes (y, x, alpha, beta, phi). Both products with x are fused into the op's loop."""

    def __init__(self, name: str, likelihood: Kernel) -> None:
        super().__init__(name, "y", "x", "alpha", "beta", "phi", counts=1)
        self.likelihood = likelihood

    def result_shape(self, arguments: Sequence[Argument]) -> tuple[int, ...]:
        y, x, alpha, beta, phi = map(shape_of, arguments)
        return broadcast_shape(("x @ beta", "y", "alpha", "phi"), (product_shape(x, beta), y, alpha, phi))

    @staticmethod
    def _fuses(x: Argument) -> bool:
        return isinstance(x, Tensor) and (x.is_cpu or x.is_cuda)

    def is_direct(self, arguments: Sequence[Argument]) -> bool:
        x = arguments[1]
        return self._fuses(x) and not x.requires_grad  # type: ignore[union-attr]

    def differentiably(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        x = arguments[1]
        if not self._fuses(x):
            return self.generally(arguments, dtype, total)
        if total and x.requires_grad and torch.is_grad_enabled():  # x's gradient needs each row's partial
            return reduced(super().differentiably(arguments, working_dtype(dtype), False), dtype, total)
        return super().differentiably(arguments, dtype, total)

    def _fused(
        self, arguments: Sequence[Any], wanted: int, dtype: torch.dtype, total: bool, direct: bool
    ) -> Tensor:
        x = arguments[1]
        if wanted & _BETA and direct and not total and x.is_cpu and x.numel() >= LARGE_X:
            wanted |= _AS_IF_SUMMED
        return super()._fused(arguments, wanted, dtype, total, direct)

    def generally(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        if self._fuses(arguments[1]) and modes.is_value_only():
            return self.value_alone(arguments, dtype, total)
        return self._unfused(*arguments, dtype=dtype, total=total)

    def _unfused(self, *arguments: Tensor, dtype: torch.dtype, total: bool) -> Tensor:
        y, x, alpha, beta, phi = arguments
        eta = linear_predictor(x, alpha, beta, working_dtype(dtype))
        return self.likelihood.generally((y, eta, phi), dtype, total)

    def map_value(
        self, dims: Sequence[int | None], arguments: Sequence[Tensor], dtype: torch.dtype
    ) -> Tensor:
        if dims[1] is not None:  # the kernel takes one x
            value: Tensor = torch.vmap(self._unfused, tuple(dims))(*arguments, dtype=dtype, total=False)
            return value
        y, alpha, beta, phi = batch_first([dims[0], *dims[2:]], [arguments[0], *arguments[2:]])
        return self.value_alone((y, arguments[1], alpha, beta, phi), dtype, False)

    def evaluate(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, total: bool
    ) -> list[Tensor]:
        """A total has a partial in each wanted argument; each row has one in the predictor and in phi."""
        y, x, alpha, beta, phi = arguments
        partials = bool(wanted & (_ALPHA if total else _X | _ALPHA | _BETA)) | bool(wanted & _PHI) << 1
        wants_beta = bool(wanted & (_BETA if total else _AS_IF_SUMMED))
        results = _C.evaluate(
            self.likelihood.name, (y, alpha, phi), partials, dtype, total, (x, beta), wants_beta
        )
        if total and wants_beta and wanted & _PHI:
            results[-2], results[-1] = results[-1], results[-2]
        return results

    def partial_shapes(self, arguments: Sequence[Tensor], wanted: int, total: bool) -> list[tuple[int, ...]]:
        if total:
            return super().partial_shapes(arguments, wanted, total)
        return [self.result_shape(arguments)] * (bool(wanted & (_X | _ALPHA | _BETA)) + bool(wanted & _PHI))

    def has_tangents(self, call: Call) -> bool:
        return not call.wanted & _X

    def tangents(self, call: Call, arguments: Sequence[Any], probe: Probe) -> Gradients | None:
        (y, x, alpha, beta, phi), wanted, dtype = arguments, call.wanted, working_dtype(call.dtype)

        def predictor(alpha: Any, beta: Tensor | None) -> Any:
            """By the kernel's product, which is NaN where it is not finite."""
            if beta is None:
                return alpha
            return _C.evaluate("chain_rule", or_zeros((1.0, alpha)), 0, dtype, False, (x, beta), False)[0]

        eta = probe.remembered("eta", lambda: predictor(alpha, beta))
        moving = bool(wanted & (_ALPHA | _BETA)) << 1 | bool(wanted & _PHI) << 2
        directions = None, predictor(*probe.directions[2:4]), probe.directions[4]
        changes: Any = self.likelihood.tangents(
            replace(call, wanted=moving), (y, eta, phi), replace(probe, directions=directions)
        )
        if not if_finite([eta, *changes]):
            return None
        value, *rows = changes
        pulled: Gradients = []
        if wanted & (_BETA if call.total else _AS_IF_SUMMED):
            pulled = _C.chain_rule(1.0, rows[:1], [None], False, (x, beta))[1:]
        if not call.total:
            return [value, *rows, *pulled]
        return [value, *rows[: bool(wanted & _ALPHA)], *pulled, *rows[-1:] * bool(wanted & _PHI)]

    def backward(
        self, call: Call, gradient: Tensor, tensors: Sequence[Any], partials: Sequence[Tensor], direct: bool
    ) -> list[Tensor | None]:
        if call.total:
            return super().backward(call, gradient, tensors, partials, direct)
        _, x, alpha, beta, phi = tensors
        wanted = call.wanted
        gradients: dict[int, Tensor | None] = {}
        if wanted & _AS_IF_SUMMED:
            *partials, of_total = partials
            if direct and (weight := _common_value(gradient)) is not None and is_known_finite(of_total):
                (gradients[_BETA],) = chain_rule(weight, [of_total], [beta], direct)
                wanted &= ~_BETA
        if wanted & _X:
            gradients[_X] = _x_gradient(masked_product(gradient, partials[0]), x, beta)
        if wanted & _BETA and direct:  # one pass for alpha and beta, and the same call for phi
            likes = alpha if wanted & _ALPHA else None, phi
            results = _C.chain_rule(gradient, partials, likes, not modes.keeps_graph(), (x, beta))
            return [None, gradients.get(_X), results[0], results[1], results[2] if wanted & _PHI else None]
        if wanted & _BETA:
            gradients[_BETA] = _beta_gradient(masked_product(gradient, partials[0]), finite_part(x), beta)
        for bit, partial, argument in ((_ALPHA, partials[0], alpha), (_PHI, partials[-1], phi)):
            if wanted & bit:
                (gradients[bit],) = chain_rule(gradient, [partial], [argument], direct)
        return [None, *map(gradients.get, (_X, _ALPHA, _BETA, _PHI))]


def _common_value(tensor: Tensor) -> Tensor | None:
    """What every element equals."""
    if tensor.numel() == 0:
        return None
    first = tensor[(0,) * tensor.ndim]
    return first if not any(tensor.stride()) or is_known_equal(tensor, first) else None


def _summed_to_product(weights: Tensor, x: Tensor, beta: Tensor) -> Tensor:
    return weights.sum_to_size((*beta.shape[:-1], x.shape[0]))


def _x_gradient(weights: Tensor, x: Tensor, beta: Tensor) -> Tensor:
    batch = list(range(beta.ndim - 1))
    with without_autocast(x.device):
        gradient: Tensor = torch.tensordot(
            _summed_to_product(weights, x, beta), finite_part(beta).to(weights.dtype), (batch, batch)
        )
    return gradient


def _beta_gradient(weights: Tensor, x: Tensor, beta: Tensor) -> Tensor:
    with without_autocast(x.device):
        return _summed_to_product(weights, x, beta) @ x.to(weights.dtype)
