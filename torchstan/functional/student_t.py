"""Student's t log densities. An infinite ``nu`` is the normal distribution."""

import math

import torch
from torch import Tensor

from .._engine import Argument, Kernel, modes
from .._engine.arguments import (
    broadcast_shape,
    check_devices,
    check_type,
    result_dtype,
    shape_of,
    working_dtype,
)
from .._engine.masking import finite_part, is_known_finite, poison

__all__ = ["multi_student_t_cholesky_lpdf", "multi_student_t_lpdf", "student_t_lpdf"]

_student_t = Kernel("student_t_lpdf", "y", "nu", "mu", "sigma")
_radial = Kernel("student_t_radial_lpdf", "dimension", "squared distance", "log scale", "nu")


def student_t_lpdf(
    y: Argument, nu: Argument, mu: Argument, sigma: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The log density of ``mu + sigma * t``, where t has ``nu`` degrees of freedom."""
    return _student_t(y, nu, mu, sigma, reduction=reduction, propto=propto)


def multi_student_t_lpdf(
    y: Tensor, nu: Argument, mu: Tensor, Sigma: Tensor, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The multivariate t log density. ``y`` and ``mu`` are (..., K), and the scale matrix is (..., K, K).

    Each matrix is factorised once, however many outcomes share it. One that is not positive definite gives NaN.
    """
    dtype = _check(y, nu, mu, Sigma, "Sigma")
    Sigma = Sigma.to(working_dtype(dtype))
    factor, fault = _cholesky_or_identity(torch.lerp(Sigma, Sigma.mT, 0.5))
    return _log_density(y, nu, mu, factor, fault, reduction).to(dtype)


def multi_student_t_cholesky_lpdf(
    y: Tensor, nu: Argument, mu: Tensor, L: Tensor, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """``multi_student_t_lpdf`` with ``Sigma = L @ L.T``. It reads the lower triangle of ``L`` alone."""
    dtype = _check(y, nu, mu, L, "L")
    L, fault = L.to(working_dtype(dtype)), None
    if not (is_known_finite(L) and is_known_finite(_diagonal(L), above=0.0)):
        L = L.tril()
        L, fault = _identity_unless(L.isfinite().all(-1).all(-1) & (_diagonal(L) > 0).all(-1), L)
    return _log_density(y, nu, mu, L, fault, reduction).to(dtype)


def log_density_at_centre(dimension: int, log_scale: Tensor, nu: Tensor) -> Tensor:
    return _radial(dimension, 0.0, log_scale, nu)


def _check(y: Tensor, nu: Argument, mu: Tensor, matrix: Tensor, matrix_name: str) -> torch.dtype:
    names = ("y", "nu", "mu", matrix_name)
    arguments = [check_type(name, x) for name, x in zip(names, (y, nu, mu, matrix), strict=True)]
    check_devices(names, arguments)
    if torch.compiler.is_compiling() or not modes.is_tracing():  # the tracer warns at each size
        outcomes, freedom, centres, square = map(shape_of, arguments)
        if len(square) < 2 or square[-1] != square[-2]:
            raise ValueError(f"{matrix_name} must have shape (..., K, K), not {tuple(square)}")
        for name, shape in (("y", outcomes), ("mu", centres)):
            if not shape or shape[-1] != square[-1]:
                raise ValueError(
                    f"{name} must have shape (..., {square[-1]}) to match {matrix_name}, not {tuple(shape)}"
                )
        broadcast_shape(
            ("the batch of y", "nu", "the batch of mu", f"the batch of {matrix_name}"),
            (outcomes[:-1], freedom, centres[:-1], square[:-2]),
        )
    return result_dtype(arguments, 0)


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1)


def _identity_unless(is_valid: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Each invalid matrix replaced, and for each matrix 0 or a NaN that passes its gradient on to it."""
    keep = is_valid[..., None, None]
    identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    fault = torch.where(keep, 0, matrix).sum((-2, -1))
    return torch.where(keep, matrix, identity), fault + torch.zeros_like(fault).masked_fill(
        ~is_valid, math.nan
    )


def _cholesky_or_identity(matrix: Tensor) -> tuple[Tensor, Tensor | None]:
    """The Cholesky factors, and unless all are known to exist, the faults of ``_identity_unless``."""
    factor, failures = torch.linalg.cholesky_ex(matrix)
    if is_known_finite(factor) and not failures.any():
        return factor, None
    # A failed factor would make its own gradient NaN, even where it is masked.
    matrix, fault = _identity_unless((failures == 0) & matrix.isfinite().all(-1).all(-1), matrix)
    return torch.linalg.cholesky_ex(matrix)[0], fault


def _squared_distance(difference: Tensor, factor: Tensor) -> Tensor:
    """|factor^-1 difference|^2. All the vectors that share a factor become the rows of one solve."""
    if factor.ndim == 2:
        if difference.ndim == 2:
            return _squared_norms(difference, factor)
        return _squared_norms(torch.atleast_2d(difference).flatten(0, -2), factor).reshape(
            difference.shape[:-1]
        )
    difference = torch.broadcast_tensors(difference, factor[..., 0])[0]
    batch = difference.shape[:-1]
    own = (1,) * (len(batch) + 2 - factor.ndim) + factor.shape[:-2]
    kept = [dim for dim, size in enumerate(own) if size != 1]
    order = kept + [dim for dim, size in enumerate(own) if size == 1]
    sizes = [batch[dim] for dim in order]
    rows = difference.permute(*order, -1).reshape(
        *sizes[: len(kept)], math.prod(sizes[len(kept) :]), factor.shape[-1]
    )
    squared = _squared_norms(rows, factor.reshape(*sizes[: len(kept)], *factor.shape[-2:]))
    return squared.reshape(sizes).permute([order.index(dim) for dim in range(len(order))])


def _squared_norms(rows: Tensor, factor: Tensor) -> Tensor:
    whitened: Tensor = torch.linalg.solve_triangular(factor.mT, rows, upper=True, left=False)
    return (whitened * whitened).sum(-1)


def _log_density(
    y: Tensor, nu: Argument, mu: Tensor, factor: Tensor, fault: Tensor | None, reduction: str
) -> Tensor:
    mu = mu.to(factor.dtype)
    difference = y.to(factor.dtype) - mu
    if is_known_finite(difference):
        squared = _squared_distance(difference, factor)
    else:  # an infinite outcome is outside the support, and an infinite centre is invalid
        beyond = torch.where(
            difference.isnan(), difference, torch.where(difference.isinf(), math.inf, 0)
        ).sum(-1)
        squared = _squared_distance(finite_part(difference), factor) + beyond + poison(mu)
    log_scale = _diagonal(factor).log().sum(-1)
    return _radial(
        factor.shape[-1], squared, log_scale if fault is None else log_scale + fault, nu, reduction=reduction
    )
