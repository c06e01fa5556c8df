"""Correlation transforms and LKJ densities.

A ``y`` has shape ``(..., K(K-1)/2)``: the inverse tanh of each partial correlation. No function checks unit
rows, unit diagonals or symmetry. A full matrix stands for its symmetric part.
"""

from torch import Tensor

from .._correlation import kernels
from .._engine import Argument, Kernel
from .._engine.arguments import check_type
from ..special import tanh

__all__ = [
    "cholesky_corr_constrain",
    "cholesky_corr_free",
    "corr_constrain",
    "corr_free",
    "corr_matrix_constrain",
    "corr_matrix_free",
    "lkj_corr_cholesky_lpdf",
    "lkj_corr_cholesky_unconstrained_lpdf",
    "lkj_corr_lpdf",
    "lkj_corr_unconstrained_lpdf",
    "lkj_cov_lpdf",
]

_corr_free = Kernel("corr_free", "z")


def corr_constrain(y: Argument) -> tuple[Tensor, Tensor]:
    """``tanh(y)`` and the log of its derivative, elementwise."""
    if not isinstance(y, Tensor):
        return tanh(check_type("y", y)), kernels.tanh_log_slope(y)
    z, log_jacobian = kernels.scalar_constrain(y)
    return z, log_jacobian


def corr_free(z: Argument) -> Tensor:
    """``atanh(z)``, the inverse of ``corr_constrain``."""
    return _corr_free(z)


def cholesky_corr_constrain(y: Tensor) -> tuple[Tensor, Tensor]:
    """The Cholesky factor of a correlation matrix, filled row by row, and the log Jacobian."""
    factor, log_jacobian, _ = kernels.factor_constrain(y)
    return factor, log_jacobian


def cholesky_corr_free(L: Tensor) -> Tensor:
    """The inverse of ``cholesky_corr_constrain``. It is NaN for a factor whose diagonal is not positive."""
    return kernels.factor_free(L)[0]


def corr_matrix_constrain(y: Tensor) -> tuple[Tensor, Tensor]:
    """A correlation matrix, from its partial correlations column by column, and the log Jacobian."""
    matrix, log_jacobian, _ = kernels.matrix_constrain(y)
    return matrix, log_jacobian


def corr_matrix_free(Omega: Tensor) -> Tensor:
    """The inverse of ``corr_matrix_constrain``. It is NaN for a matrix that is not positive definite."""
    return kernels.matrix_free(Omega)[0]


def lkj_corr_lpdf(Omega: Tensor, eta: Argument, *, reduction: str = "none", propto: bool = False) -> Tensor:
    """The LKJ density of a correlation matrix, proportional to ``det(Omega) ** (eta - 1)``."""
    return kernels.matrix_lpdf(Omega, eta, reduction=reduction)


def lkj_corr_cholesky_lpdf(
    L: Tensor, eta: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The density of the Cholesky factor of an LKJ matrix. It reads only the diagonal of L."""
    return kernels.factor_lpdf(L, eta, reduction=reduction)


def lkj_cov_lpdf(
    Sigma: Tensor,
    mu: Argument,
    sigma: Argument,
    eta: Argument,
    *,
    reduction: str = "none",
    propto: bool = False,
) -> Tensor:
    """The LKJ density of Sigma's correlations plus the lognormal one of its standard deviations.

    ``mu`` and ``sigma`` broadcast against ``(..., K)``. As in Stan there is no Jacobian, so this is not a
    density over Sigma. ``distributions.LKJCovariance`` is one.
    """
    return kernels.covariance_lpdf(Sigma, mu, sigma, eta, reduction=reduction)


def lkj_corr_cholesky_unconstrained_lpdf(
    y: Tensor, eta: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """``lkj_corr_cholesky_lpdf`` of ``cholesky_corr_constrain(y)`` plus the log Jacobian, from y alone."""
    return kernels.factor_unconstrained_lpdf(y, eta, reduction=reduction)


def lkj_corr_unconstrained_lpdf(
    y: Tensor, eta: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """``lkj_corr_lpdf`` of ``corr_matrix_constrain(y)`` plus the log Jacobian, in O(K^2) time."""
    return kernels.matrix_unconstrained_lpdf(y, eta, reduction=reduction)
