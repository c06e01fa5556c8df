"""Bijections onto correlations, with log Jacobians that come from the unconstrained input.

A matrix from one of them remembers its input. The inverse and the LKJ classes use that, so they stay exact
where the matrix itself has underflowed or is singular to rounding.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, transform_to
from torch.distributions.constraints import interval, real, real_vector

from . import constraints, functional, special
from ._correlation import kernels
from ._engine import origins
from ._engine.matrices import MATRIX, PACKED, part_shape, split_shape

__all__ = ["CorrCholeskyTransform", "CorrMatrixTransform", "CovMatrixTransform", "TanhTransform"]


class _Bijection(Transform):
    bijective = True

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))


class TanhTransform(_Bijection):
    """``tanh(x)``, elementwise."""

    domain = real
    codomain = interval(-1.0, 1.0)
    sign = 1

    def _call(self, x: Tensor) -> Tensor:
        return special.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functional.corr_free(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return kernels.tanh_log_slope(x)


class _MatrixTransform(_Bijection):
    domain = real_vector
    codomain: Any

    def _constrain(self, x: Tensor) -> Sequence[Tensor]:
        """The matrix, the log Jacobian, and the logs of the diagonal of the correlations' factor."""
        raise NotImplementedError

    def _free(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def _call(self, x: Tensor) -> Tensor:
        value, log_jacobian, logs = self._constrain(x)
        return origins.remember(value, self.codomain.name, x, log_jacobian, logs)

    def _inverse(self, y: Tensor) -> Tensor:
        recalled = origins.recall_input(y, self.codomain.name, self._free, lambda x: self._constrain(x)[0])
        return origins.choose(recalled, lambda x: x.to(y.dtype, copy=True), lambda: self._free(y), own_dims=1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor, intermediates: Any = None) -> Tensor:
        log_jacobian = origins.take_log_jacobian(x, y, self.codomain.name)
        return self._constrain(x)[1] if log_jacobian is None else log_jacobian

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        batch, size = split_shape("y", PACKED, shape)
        return torch.Size(batch + part_shape(MATRIX, size))

    def inverse_shape(self, shape: Sequence[int]) -> torch.Size:
        batch, size = split_shape("the matrix", MATRIX, shape)
        return torch.Size(batch + part_shape(PACKED, size))


class CorrCholeskyTransform(_MatrixTransform):
    """K(K-1)/2 numbers to the Cholesky factor of a correlation matrix, row by row as in Stan and torch."""

    codomain = constraints.corr_cholesky

    def _constrain(self, x: Tensor) -> Sequence[Tensor]:
        return kernels.factor_constrain(x)

    def _free(self, y: Tensor) -> Tensor:
        return functional.cholesky_corr_free(y)


class CorrMatrixTransform(_MatrixTransform):
    """K(K-1)/2 numbers to a correlation matrix, column by column as in Stan. Pyro's goes row by row."""

    codomain = constraints.corr_matrix

    def _constrain(self, x: Tensor) -> Sequence[Tensor]:
        return kernels.matrix_constrain(x)

    def _free(self, y: Tensor) -> Tensor:
        return functional.corr_matrix_free(y)


class CovMatrixTransform(_MatrixTransform):
    """The input of ``CorrMatrixTransform`` and then K log standard deviations, to a covariance matrix."""

    codomain = constraints.cov_matrix

    def _constrain(self, x: Tensor) -> Sequence[Tensor]:
        size = self.forward_shape(x.shape)[-1]
        correlations, log_jacobian, logs = kernels.matrix_constrain(x[..., :-size])
        log_scale = x[..., -size:]
        value = correlations * (log_scale.unsqueeze(-1) + log_scale.unsqueeze(-2)).exp()
        return value.contiguous(), log_jacobian + size * math.log(2) + (size + 1) * log_scale.sum(-1), logs

    def _free(self, y: Tensor) -> Tensor:
        # Partial correlations do not depend on the scales.
        return torch.cat([functional.corr_matrix_free(y), y.diagonal(0, -2, -1).log() / 2], -1)

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        length = int(shape[-1]) if shape else 0
        size = int(math.sqrt(2 * length))
        if size == 0 or size * (size + 1) // 2 != length:
            raise ValueError(f"x must have shape (..., K(K+1)/2) for some K >= 1, not {tuple(shape)}")
        return torch.Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sequence[int]) -> torch.Size:
        batch, size = split_shape("the matrix", MATRIX, shape)
        return torch.Size(batch + part_shape(PACKED, size + 1))


def _register(constraint: Any, transform: type[Transform]) -> None:
    for registry in (biject_to, transform_to):
        registry.register(constraint, lambda _: transform())


for _transform in (CorrCholeskyTransform, CorrMatrixTransform, CovMatrixTransform):
    _register(_transform.codomain, _transform)
