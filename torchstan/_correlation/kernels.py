"""The correlation kernels. Those of the full matrix put the steps of squares.py around the row ops."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape, or_zeros, placed, shape_of, working_dtype
from .._engine.curvature import Probe, if_finite
from .._engine.derivatives import Gradients
from .._engine.fused import Call
from .._engine.kernel import reduced
from .._engine.matrices import MATRIX, SCALAR, MatrixDensity, MatrixMap, split_shape
from ..special import log_cosh
from . import formulas, squares
from .formulas import BY_COLUMNS, BY_ROWS


class _ScalarConstrain(MatrixMap):
    """y -> tanh y and its log Jacobian, by elementwise ops. The partial of log cosh is the value."""

    def forward(self, x: Tensor, size: int, dtype: torch.dtype) -> list[Tensor]:
        value, tanh = _C.evaluate("log_cosh", (x,), 1, dtype, False, None, False)
        return [tanh, value.mul_(-2)]

    def reverse(self, x: Tensor, size: int, dtype: torch.dtype, *gradients: Tensor | None) -> Tensor:
        arguments = or_zeros((x, *gradients[:2]))
        return _C.evaluate(self.reverse_name, arguments, 0, dtype, False, None, False)[0]

    def forward_tangents(self, x: Tensor, size: int, direction: Tensor) -> list[Tensor]:
        tanh, slope = _C.evaluate("tanh", (x,), 1, torch.float64, False, None, False)
        return [slope.mul_(direction), tanh.mul_(direction).mul_(-2)]

    def reverse_tangent(self, x: Tensor, size: int, direction: Tensor, *gradients: Any, **_: Any) -> Tensor:
        in_value, in_jacobian = or_zeros(gradients)
        tanh, slope = _C.evaluate("tanh", (x,), 1, torch.float64, False, None, False)
        return tanh.mul_(in_value).add_(in_jacobian).mul_(slope).mul_(direction).mul_(-2)


class _LogSlope(Kernel):
    """-2 log cosh x, with as many derivatives as ``log_cosh`` has."""

    def generally(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        return reduced(-2 * log_cosh(*arguments), dtype, total)


class _MatrixConstrain(MatrixMap):
    """y -> L L', with the other outputs of L's row op."""

    def forward(self, x: Tensor, size: int, dtype: torch.dtype) -> list[Tensor]:
        factor, *others = super().forward(x, size, dtype)
        return [squares.correlations_of_factor(factor), *others]

    def reverse(self, x: Tensor, size: int, dtype: torch.dtype, *gradients: Tensor | None) -> Tensor:
        in_matrix, *others = gradients
        if in_matrix is None:
            return super().reverse(x, size, dtype, None, *others)
        in_factor = squares.correlations_of_factor_reverse(super().forward(x, size, dtype)[0], in_matrix)
        return super().reverse(x, size, dtype, in_factor, *others)

    def forward_tangents(self, x: Tensor, size: int, direction: Tensor) -> list[Tensor]:
        change, *others = super().forward_tangents(x, size, direction)
        return [
            squares.correlations_of_factor_tangent(super().forward(x, size, torch.float64)[0], change),
            *others,
        ]

    def reverse_tangent(self, x: Tensor, size: int, direction: Tensor, *gradients: Any, **_: Any) -> Tensor:
        in_matrix, *others = gradients
        if in_matrix is None:
            return super().reverse_tangent(x, size, direction, None, *others)
        # The gradient in L is linear in L.
        in_factor, change = (
            squares.correlations_of_factor_reverse(results[0], in_matrix)
            for results in (
                super().forward(x, size, torch.float64),
                super().forward_tangents(x, size, direction),
            )
        )
        return super().reverse_tangent(x, size, direction, in_factor, *others, in_first=change)


class _MatrixFree(MatrixMap):
    """L L' -> y."""

    def forward(self, x: Tensor, size: int, dtype: torch.dtype) -> list[Tensor]:
        return [super().forward(squares.cholesky(x), size, torch.float64)[0].to(dtype)]

    def reverse(self, x: Tensor, size: int, dtype: torch.dtype, *gradients: Tensor | None) -> Tensor:
        factor = squares.cholesky(x)
        return squares.cholesky_reverse(factor, super().reverse(factor, size, torch.float64, *gradients))

    def forward_tangents(self, x: Tensor, size: int, direction: Tensor) -> list[Tensor]:
        factor = squares.cholesky(x)
        return super().forward_tangents(factor, size, squares.cholesky_tangent(factor, direction))

    def reverse_tangent(self, x: Tensor, size: int, direction: Tensor, *gradients: Any, **_: Any) -> Tensor:
        """The gradient G in the matrix is the symmetric one for which 2 G L has the lower half of L's."""
        factor = squares.cholesky(x)
        change = squares.cholesky_tangent(factor, direction)
        in_matrix = squares.cholesky_reverse(factor, super().reverse(factor, size, torch.float64, *gradients))
        moved = super().reverse_tangent(factor, size, change, *gradients)
        return squares.cholesky_reverse(factor, moved.sub_(in_matrix @ change, alpha=2))


class _MatrixLKJ(MatrixDensity):
    """Factorises in float64 whatever the dtype. The partial in the matrix is (eta - 1) times its inverse."""

    def for_each_matrix(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, scalar_dtype: torch.dtype
    ) -> list[Tensor]:
        matrix, eta = arguments
        size = self.split(matrix)[1]
        factor = squares.cholesky(matrix)  # type: ignore[arg-type]
        results = _C.evaluate_matrices(
            self.name, (matrix, eta, factor), size, wanted << 1, torch.float64, scalar_dtype
        )
        if wanted & 1:
            results[1] = squares.weighted_inverse(factor, results[1], working_dtype(dtype))
        return results

    def tangents(self, call: Call, arguments: Sequence[Any], probe: Probe) -> Gradients | None:
        """The log determinant moves by the trace of A V, and the inverse A by -A V A."""
        (matrix, eta), (direction, of_eta), wide = arguments, probe.directions, torch.float64
        size = matrix.shape[-1]

        def at_matrix() -> list[Tensor]:
            factor = squares.cholesky(matrix)
            inverse = squares.weighted_inverse(factor, factor.new_ones(1), wide)
            return [*_C.evaluate_matrices(self.name, (matrix, eta, factor), size, 0b100, wide, wide), inverse]

        value, in_eta, inverse = probe.remembered("at matrix", at_matrix)
        weight = placed(eta, wide, matrix.device) - 1
        eta_change = placed(0.0 if of_eta is None else of_eta, wide, matrix.device)
        left = torch.zeros_like(inverse) if direction is None else inverse @ direction.double()
        trace = left.diagonal(0, -2, -1).sum(-1)
        results = [weight * trace + in_eta * eta_change]
        if call.wanted & 1:
            moved = left @ inverse
            moved = (moved + moved.mT) * (weight[..., None, None] / -2)
            results.append(moved.addcmul_(inverse, eta_change[..., None, None]))
        if call.wanted & 2:  # the constant's curvature is that at the identity
            given = inverse.new_zeros(size), eta, None, of_eta
            op = f"{matrix_lpdf_from_logs.name}_tangent"
            results.append(trace + _C.evaluate_matrices(op, or_zeros(given), size, 0b100, wide, wide)[1])
        return if_finite([value]) and if_finite(results)


class _CovarianceLKJ(Kernel):
    """Takes (Sigma, mu, sigma, eta), and is always the sum of two other kernels."""

    def result_shape(self, arguments: Sequence[Argument]) -> tuple[int, ...]:
        covariance, mu, sigma, eta = map(shape_of, arguments)
        batch, size = split_shape("Sigma", MATRIX, covariance)
        vectors = broadcast_shape(("the diagonal of Sigma", "mu", "sigma"), ((*batch, size), mu, sigma))
        if vectors[-1] != size:
            raise ValueError(
                f"mu and sigma must have shape (..., {size}) to match Sigma, not {tuple(vectors)}"
            )
        return broadcast_shape(("the batch of Sigma, mu and sigma", "eta"), (vectors[:-1], eta))

    def is_direct(self, arguments: Sequence[Argument]) -> bool:
        return False

    def differentiably(self, arguments: Sequence[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
        self.result_shape(arguments)
        covariance, mu, sigma, eta = arguments
        covariance = covariance.double()
        value = with_scales(matrix_lpdf(formulas.correlations_of(covariance), eta), covariance, mu, sigma)
        return (value.sum() if total else value).to(dtype)


def with_scales(of_correlations: Tensor, covariance: Tensor, mu: Argument, sigma: Argument) -> Tensor:
    """Adds the lognormal density of the standard deviations. Outside the support the sum is flat."""
    value = of_correlations + _lognormal_of_root(covariance.diagonal(0, -2, -1), mu, sigma).sum(-1)
    return torch.where(value == -math.inf, -math.inf, value)


scalar_constrain = _ScalarConstrain("corr_constrain", "y", formulas.corr_constrain, (SCALAR, 2 * SCALAR))
tanh_log_slope = _LogSlope("tanh_log_slope", "x")

# Each gives the matrix, the log Jacobian and the logs of the factor's diagonal.
factor_constrain = MatrixMap("factor_by_rows", "y", BY_ROWS.constrain)
matrix_constrain = _MatrixConstrain("factor_by_columns", "y", BY_COLUMNS.constrain)

factor_free = MatrixMap("free_by_rows", "L", BY_ROWS.free)
matrix_free = _MatrixFree("free_by_columns", "Omega", BY_COLUMNS.free)

factor_lpdf = MatrixDensity("lkj_corr_cholesky_lpdf", "L", "eta", formula=formulas.lkj_corr_cholesky_lpdf)
matrix_lpdf = _MatrixLKJ("lkj_corr_lpdf", "Omega", "eta", formula=formulas.lkj_corr_lpdf)
covariance_lpdf = _CovarianceLKJ("lkj_cov_lpdf", "Sigma", "mu", "sigma", "eta", counts=0)

factor_lpdf_from_logs = MatrixDensity("lkj_factor_from_logs", "L", "eta", formula=BY_ROWS.lpdf_from_logs)
matrix_lpdf_from_logs = MatrixDensity(
    "lkj_matrix_from_logs", "Omega", "eta", formula=BY_COLUMNS.lpdf_from_logs
)

factor_unconstrained_lpdf = MatrixDensity(
    "lkj_corr_cholesky_unconstrained_lpdf", "y", "eta", formula=BY_ROWS.unconstrained_lpdf
)
matrix_unconstrained_lpdf = MatrixDensity(
    "lkj_corr_unconstrained_lpdf", "y", "eta", formula=BY_COLUMNS.unconstrained_lpdf
)

_lognormal_of_root = Kernel("lognormal_of_root_lpdf", "Sigma", "mu", "sigma")
