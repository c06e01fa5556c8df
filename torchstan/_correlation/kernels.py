"""The correlation kernels. The O(K^3) steps of the full matrix are torch's, around the row ops."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _C
from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape, shape_of, working_dtype
from .._engine.masking import can_look_at, factorise
from .._engine.matrices import MATRIX, SCALAR, MatrixDensity, MatrixMap, run, split_shape
from . import formulas
from .formulas import BY_COLUMNS, BY_ROWS


def _product(left: Tensor, right: Tensor) -> Tensor:
    return torch.matmul(left, right, out=left.new_empty(left.shape))  # ``out`` keeps autocast away


class _ScalarConstrain(MatrixMap):
    """y -> tanh y and its log Jacobian, by elementwise ops. The partial of log cosh is the value."""

    def forward(self, x: Tensor, size: int, dtype: torch.dtype) -> list[Tensor]:
        log_cosh, tanh = _C.evaluate("log_cosh", (x,), 1, dtype, False, None, False)
        return [tanh, log_cosh.mul_(-2)]

    def reverse(self, x: Tensor, size: int, dtype: torch.dtype, *gradients: Tensor | None) -> Tensor:
        arguments = [0.0 if given is None else given for given in (x, *gradients[:2])]
        return _C.evaluate(self.reverse_name, arguments, 0, dtype, False, None, False)[0]


class _MatrixConstrain(MatrixMap):
    """y -> L L', with the other outputs of L's row op."""

    def forward(self, x: Tensor, size: int, dtype: torch.dtype) -> list[Tensor]:
        factor, *others = super().forward(x, size, dtype)
        return run("mirror_product", size, dtype, _product(factor, factor.mT)) + others

    def reverse(self, x: Tensor, size: int, dtype: torch.dtype, *gradients: Tensor | None) -> Tensor:
        in_matrix, *others = gradients
        if in_matrix is None:
            return super().reverse(x, size, dtype, None, *others)
        (symmetric,) = run("mirror_product_reverse", size, dtype, in_matrix)
        # With ones for NaN, the product is zero for a masked matrix, and the row op marks any other.
        factor = super().forward(x, size, dtype)[0].nan_to_num_(1.0)
        return super().reverse(x, size, dtype, _product(symmetric, factor), *others)


class _MatrixFree(MatrixMap):
    """L L' -> y."""

    @staticmethod
    def _factors(x: Tensor) -> tuple[Tensor, Tensor]:
        """The factor, with the identity and with NaN where there is none."""
        factor, _, valid = factorise(x.double(), differentiable=False)
        return factor, torch.where(valid[..., None, None], factor, math.nan)

    def forward(self, x: Tensor, size: int, dtype: torch.dtype) -> list[Tensor]:
        return [super().forward(self._factors(x)[1], size, torch.float64)[0].to(dtype)]

    def reverse(self, x: Tensor, size: int, dtype: torch.dtype, *gradients: Tensor | None) -> Tensor:
        """The symmetric part of L^-T P L^-1, where P is the lower half of L' times the gradient in L."""
        factor, marked = self._factors(x)
        half = (factor.mT @ super().reverse(marked, size, torch.float64, *gradients)).tril_()
        half.diagonal(0, -2, -1).mul_(0.5)
        half = torch.linalg.solve_triangular(factor.mT, half, upper=True)
        half = torch.linalg.solve_triangular(factor, half, upper=False, left=False)
        return torch.lerp(half, half.mT, 0.5).contiguous()


class _MatrixLKJ(MatrixDensity):
    """Factorises in float64 whatever the dtype. The partial in the matrix is (eta - 1) times its inverse."""

    def for_each_matrix(
        self, arguments: Sequence[Argument], wanted: int, dtype: torch.dtype, scalar_dtype: torch.dtype
    ) -> list[Tensor]:
        matrix, eta = arguments
        size = self.split(matrix)[1]
        (symmetric,) = run("symmetric_part", size, torch.float64, matrix)
        upper, failure = torch.linalg.cholesky_ex(symmetric, upper=True)  # its transpose is contiguous
        inputs = symmetric, eta, upper.mT, failure
        results = _C.evaluate_matrices(self.name, inputs, size, wanted << 1, torch.float64, scalar_dtype)
        if wanted & 1:
            diagonal = upper.diagonal(0, -2, -1)
            diagonal.masked_fill_(diagonal == 0, 1)  # after a failure, whose inverse gets no weight
            (results[1],) = run("scale_rows", size, working_dtype(dtype), _inverse_of(upper), results[1])
        return results


def _inverse_of(upper: Tensor) -> Tensor:
    """The inverse of a matrix, from its upper Cholesky factor."""
    if can_look_at(upper):
        return torch.cholesky_inverse(upper, upper=True).mT  # which checks its result on the host
    identity = torch.eye(upper.shape[-1], dtype=upper.dtype, device=upper.device)
    root: Tensor = torch.linalg.solve_triangular(upper, identity, upper=True)
    return root @ root.mT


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
