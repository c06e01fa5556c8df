"""The correlation kernels as compositions that torch can differentiate in any mode.

csrc/math/partial_correlations.h has the mathematics. Tensors are float64. A matrix that is out of a
function's domain is swapped for a harmless one and marked afterwards, so that masking it works.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._engine.masking import (
    checked_factor,
    factorise,
    identity_like,
    is_known_finite,
    is_known_true,
    nan_where,
)
from ..special import lbeta, log_cosh, tanh


def _nan_result(invalid: Tensor, inputs: Tensor) -> Tensor:
    """``nan_where`` for a result that no kernel follows. This one makes its gradient NaN, unless masked."""
    if is_known_true(~invalid):
        return inputs.new_zeros(invalid.shape)
    return log_cosh(nan_where(invalid, inputs))


def _entries(vectors: Tensor, places: Tensor) -> Tensor:
    """``vectors[..., places]``, in a fraction of its time both ways."""
    return vectors.gather(-1, places.expand(*vectors.shape[:-1], -1))


def _asinh_of_ratio(above: Tensor, below: Tensor) -> Tensor:
    """The derivatives of torch's asinh overflow long before those of its asymptote."""
    is_far = above.abs() > 1e10 * below
    if is_known_true(~is_far):
        return (above / below).asinh()
    far = above.sign() * ((2 * torch.where(is_far, above, 1).abs()).log() - below.log())
    return torch.where(is_far, far, (torch.where(is_far, 0, above) / torch.where(is_far, 1, below)).asinh())


def _density(
    formula: Callable[[Tensor, Tensor], Tensor], x: Tensor, inside: Tensor, eta: Tensor, size: int
) -> Tensor:
    """The LKJ constant plus ``formula(x, eta)``, with the edges. ``inside`` marks each entry of x."""
    is_positive = (eta > 0) & (eta < math.inf)
    safe_eta = torch.where(is_positive, eta, 1).unsqueeze(-1)
    counts = torch.arange(1, size, dtype=x.dtype, device=x.device)
    constant = -(counts * lbeta(0.5, safe_eta + (counts - 1) / 2)).sum(-1)
    value = constant + formula(torch.where(inside, x, 1), safe_eta).sum(-1)
    invalid = x.isnan().any(-1) | ~is_positive
    return torch.where(inside.all(-1), value, -math.inf) + _nan_result(invalid, x.sum(-1) + eta)


@dataclass(frozen=True)
class Order:
    """The order of y, and with it whether the matrix in question is L (by rows) or L L' (by columns)."""

    by_rows: bool

    def places(self, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """The row and column of each entry of y."""
        if self.by_rows:
            places = torch.tril_indices(size, size, -1, device=device)
            return places[0], places[1]
        places = torch.triu_indices(size, size, 1, device=device)
        return places[1], places[0]

    def unpack(self, packed: Tensor, size: int) -> Tensor:
        """The strictly lower triangular matrix with these entries."""
        column = torch.arange(size, device=packed.device)
        row = column.unsqueeze(-1)
        index = (
            row * (row - 1) // 2 + column if self.by_rows else column * (2 * size - column - 3) // 2 + row - 1
        )
        places = torch.where(column < row, index + 1, 0).flatten()
        return _entries(pad(packed, (1, 0)), places).view(*packed.shape[:-1], size, size)

    def constrain(self, y: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
        poison = _nan_result(y.isnan().any(-1), y.sum(-1))
        y = torch.where(y.isnan(), 0, y)
        row, column = self.places(size, y.device)
        logs = log_cosh(y)
        log_remaining = -pad(self.unpack(logs, size), (1, 0))[..., :-1].cumsum(-1)
        partial = self.unpack(tanh(y), size)
        value = (partial + identity_like(partial)) * log_remaining.exp()
        if not self.by_rows:
            below = (value @ value.mT).tril(-1)
            value = below + below.mT + identity_like(value)
        log_jacobian = -(((row + 1 if self.by_rows else size) - column) * logs).sum(-1)
        return (
            value + poison[..., None, None],
            log_jacobian + poison,
            log_remaining[..., -1] + poison[..., None],
        )

    def free(self, matrix: Tensor, size: int) -> tuple[Tensor]:
        if self.by_rows:
            factor, valid = checked_factor(matrix)
        else:
            factor, _, valid = factorise(matrix)
        # y does not depend on the scale of a row. This one keeps both the ends of its squares in range.
        constant = factor.detach()
        factor = factor / (constant.diagonal(0, -2, -1).sqrt() * constant.abs().amax(-1).sqrt()).unsqueeze(-1)
        row, column = self.places(size, matrix.device)
        rest = _entries(
            factor.square().flip(-1).cumsum(-1).flatten(-2), row * size + (size - 2 - column)
        ).sqrt()
        y = _asinh_of_ratio(_entries(factor.flatten(-2), row * size + column), rest)
        return (y + _nan_result(~valid, matrix.sum((-2, -1))).unsqueeze(-1),)

    def unconstrained_lpdf(self, y: Tensor, eta: Tensor, size: int) -> Tensor:
        offset = (size - 2 - self.places(size, y.device)[1]).to(y.dtype) / 2
        return _density(lambda y, eta: -2 * ((eta + offset) * log_cosh(y)), y, y.isfinite(), eta, size)

    def lpdf_from_logs(self, log_diagonal: Tensor, eta: Tensor, size: int) -> Tensor:
        row = torch.arange(size, dtype=eta.dtype, device=eta.device)

        def terms(logs: Tensor, eta: Tensor) -> Tensor:
            if self.by_rows:
                return 2 * ((eta + (size - 3 - row) / 2) * logs)[..., 1:]
            return 2 * ((eta - 1) * logs)

        return _density(terms, log_diagonal, log_diagonal.isfinite(), eta, size)


BY_ROWS, BY_COLUMNS = Order(by_rows=True), Order(by_rows=False)


def corr_constrain(y: Tensor, _: int) -> tuple[Tensor, Tensor]:
    return tanh(y), -2 * log_cosh(y)


def log_diagonal_of(matrix: Tensor) -> Tensor:
    """Of its Cholesky factor. Without one, it and its gradient are NaN."""
    factor, matrix, valid = factorise(matrix)
    gap = (matrix.diagonal(0, -2, -1) - 1) - factor.tril(-1).square().sum(-1)  # see OfMatrix in lkj.h
    is_near = gap.abs() < 0.5
    logs = torch.where(is_near, torch.where(is_near, gap, 0).log1p() / 2, factor.diagonal(0, -2, -1).log())
    return logs + _nan_result(~valid, matrix.sum((-2, -1))).unsqueeze(-1)


def lkj_corr_lpdf(matrix: Tensor, eta: Tensor, size: int) -> Tensor:
    logs = log_diagonal_of(matrix)
    is_outside = logs.isnan() & ~(matrix + matrix.mT).isnan().any((-2, -1)).unsqueeze(-1)
    return BY_COLUMNS.lpdf_from_logs(torch.where(is_outside, -math.inf, logs), eta, size)


def lkj_corr_cholesky_lpdf(factor: Tensor, eta: Tensor, size: int) -> Tensor:
    diagonal = factor.diagonal(0, -2, -1)
    inside = (diagonal > 0) & (diagonal < math.inf)
    failure = _nan_result(diagonal.isnan(), diagonal) - math.inf
    return BY_ROWS.lpdf_from_logs(
        torch.where(inside, torch.where(inside, diagonal, 1).log(), failure), eta, size
    )


def correlations_of(covariance: Tensor) -> Tensor:
    """The diagonal is exactly 1, but for a variance that is not positive and finite, which it keeps."""
    variance = covariance.diagonal(0, -2, -1)
    inside = (variance > 0) & (variance < math.inf)
    scale = torch.where(inside, variance, 1).sqrt()  # the slope of its reciprocal would overflow
    if is_known_finite(covariance) and is_known_true(inside):
        return torch.where(
            identity_like(covariance) == 1, 1, covariance / scale.unsqueeze(-1) / scale.unsqueeze(-2)
        )
    is_finite = covariance.isfinite()
    scaled = torch.where(is_finite, covariance, 0) / scale.unsqueeze(-1) / scale.unsqueeze(-2)
    is_unit = (identity_like(covariance) == 1) & inside.unsqueeze(-1)
    return torch.where(is_unit, 1, torch.where(is_finite, scaled, covariance))
