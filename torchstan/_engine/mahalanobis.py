"""What an elliptical density needs of its outcome and scale matrix, by torch's linear algebra."""

import math

import torch
from torch import Tensor

from . import modes
from .arguments import Argument, unexpanded
from .masking import (
    can_look_at,
    checked_factor,
    factorise,
    finite_part,
    is_known_finite,
    nan_where,
    poison,
)


def radial_terms(y: Tensor, mu: Tensor, matrix: Tensor, is_factor: bool) -> tuple[Argument, Tensor, Tensor]:
    """A unit, the squared Mahalanobis distance in that unit, and the log determinant of the Cholesky factor.

    Where it can look at the results, it tries the plain formulas first: any fault shows in them.
    """
    if (distinct := distinct_matrices(matrix)) is not matrix:
        unit, squared, log_scale = radial_terms(y, mu, distinct, is_factor)
        return unit, squared, log_scale.expand(matrix.shape[:-2])
    if not is_factor:
        matrix = torch.lerp(matrix, matrix.mT, 0.5)  # torch's gradient is that of the symmetric part
    if can_look_at(y, mu, matrix):
        factor, failures = (matrix, None) if is_factor else torch.linalg.cholesky_ex(matrix)
        squared = _whiten(y - mu, factor).square().sum(-1)
        log_scale = _diagonal(factor).log().sum(-1)
        if (
            is_known_finite(squared)
            and is_known_finite(log_scale)
            and (failures is None or not failures.any())
        ):
            return 1.0, squared, log_scale
    return _carefully(y, mu, matrix, is_factor)


def distinct_matrices(matrix: Tensor) -> Tensor:
    """Undoes ``expand`` where no copy needs a gradient of its own, or else returns the same tensor."""
    if (
        matrix.ndim == 2
        or torch.compiler.is_compiling()
        or matrix.requires_grad
        or not modes.is_plain((matrix,))
    ):
        return matrix
    distinct = unexpanded(matrix, 2)
    return matrix if distinct.shape == matrix.shape else distinct


def _carefully(y: Tensor, mu: Tensor, matrix: Tensor, is_factor: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Keeps each fault to its own element, and the squares from overflowing."""
    factor, *_, is_valid = checked_factor(matrix) if is_factor else factorise(matrix)
    fault = nan_where(~is_valid, (matrix.tril() if is_factor else matrix).sum((-2, -1)))

    # The halves cannot overflow. They are scaled to at most 1 before the solve, and again after it.
    difference = y / 2 - mu / 2
    finite = finite_part(difference)
    before = _largest(finite).clamp(min=1)
    whitened = _whiten(finite / before, factor)
    after = _largest(finite_part(whitened)).maximum(0.5 / before)
    unit = 2 * before.double() * after.double()
    # An infinite outcome is outside the support, and an infinite centre is invalid.
    beyond = torch.where(difference.isnan(), difference, torch.where(difference.isinf(), math.inf, 0)).sum(-1)
    squared = (whitened / after).square().sum(-1) + beyond + poison(mu)
    return unit.squeeze(-1), squared, _diagonal(factor).log().sum(-1) + fault


def _largest(vectors: Tensor) -> Tensor:
    return vectors.detach().abs().amax(-1, keepdim=True)


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def _solve(rows: Tensor, factor: Tensor) -> Tensor:
    whitened: Tensor = torch.linalg.solve_triangular(factor.mT, rows, upper=True, left=False)
    return whitened


def _whiten(difference: Tensor, factor: Tensor) -> Tensor:
    """factor^-1 difference. All the vectors that share a factor become the rows of one solve."""
    if factor.ndim == difference.ndim == 2:
        return _solve(difference, factor)
    if factor.ndim == 2:
        return _solve(torch.atleast_2d(difference).flatten(0, -2), factor).reshape(difference.shape)
    difference = torch.broadcast_tensors(difference, factor[..., 0])[0]
    batch, size = difference.shape[:-1], factor.shape[-1]
    own = (1,) * (len(batch) + 2 - factor.ndim) + factor.shape[:-2]
    kept = [dim for dim, extent in enumerate(own) if extent != 1]
    order = kept + [dim for dim, extent in enumerate(own) if extent == 1]
    sizes = [batch[dim] for dim in order]
    matrices, sharing = sizes[: len(kept)], math.prod(sizes[len(kept) :])
    rows = difference.permute(*order, -1).reshape(*matrices, sharing, size)
    whitened = _solve(rows, factor.reshape(*matrices, size, size)).reshape(*sizes, size)
    return whitened.permute(*[order.index(dim) for dim in range(len(order))], -1)
