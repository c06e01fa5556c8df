"""The supports of the LKJ classes. ``biject_to`` and ``transform_to`` map them to ``torchstan.transforms``.

They accept what a transform made from finite coordinates, even where rounding has left it singular.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints

from ._correlation.formulas import correlations_of, log_diagonal_of
from ._correlation.squares import bad_rows, cholesky
from ._engine import modes, origins
from ._engine.masking import factorise, is_known_symmetric

__all__ = ["corr_cholesky", "corr_matrix", "cov_matrix"]


def _tolerance(value: Tensor) -> float:
    """The same as torch's for the norm of a row."""
    return 10 * value.shape[-1] * torch.finfo(value.dtype).eps if value.is_floating_point() else 0.0


class _MatrixConstraint(constraints.Constraint):
    event_dim = 2
    name: ClassVar[str]

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < 2 or value.shape[-1] != value.shape[-2] or value.numel() == 0:
            return value.new_zeros(value.shape[:-2], dtype=torch.bool)
        recalled = self.recall(value)
        return origins.choose(
            recalled, lambda logs: self._check_made(value, logs), lambda: self._check_entries(value.detach())
        )

    def recall(self, value: Tensor) -> origins.Recalled | None:
        """The logs of the diagonal of the correlations' factor, if the value remembers them."""
        return origins.recall_logs(value, self.name, self._logs_of_entries)

    def _logs_of_entries(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _check_made(self, value: Tensor, logs: Tensor) -> Tensor:
        return logs.isfinite().all(-1)

    def _check_entries(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def __reduce__(self) -> str:
        return self.name


class _CorrCholesky(_MatrixConstraint):
    """Lower triangular matrices with a positive diagonal and rows of unit length."""

    name = "corr_cholesky"

    def _logs_of_entries(self, value: Tensor) -> Tensor:
        return value.diagonal(0, -2, -1).log()

    def _check_entries(self, value: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not modes.is_plain((value,)):
            return constraints.corr_cholesky.check(value)  # type: ignore[no-any-return]
        return bad_rows(value, _tolerance(value)) == 0


class _CovMatrix(_MatrixConstraint):
    """Symmetric positive definite matrices."""

    name = "cov_matrix"

    def _logs_of_entries(self, value: Tensor) -> Tensor:
        return log_diagonal_of(correlations_of(value.double()))

    def _check_made(self, value: Tensor, logs: Tensor) -> Tensor:
        variance = value.diagonal(0, -2, -1)
        return (logs.isfinite() & variance.isfinite() & (variance > 0)).all(-1)

    def _check_entries(self, value: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not modes.is_plain((value,)):
            is_definite = factorise(value.double(), differentiable=False)[2]
        else:
            is_definite = cholesky(value)[..., 0, 0] > 0
        if is_known_symmetric(value):
            return is_definite
        wide = value.double()
        scale = wide.diagonal(0, -2, -1).sqrt()
        allowed = _tolerance(value) * scale.unsqueeze(-1) * scale.unsqueeze(-2)
        return is_definite & ((wide - wide.mT).abs() <= allowed).all((-2, -1))


class _CorrMatrix(_CovMatrix):
    """Symmetric positive definite matrices with a unit diagonal."""

    name = "corr_matrix"

    def _logs_of_entries(self, value: Tensor) -> Tensor:
        return log_diagonal_of(value.double())

    def _check_entries(self, value: Tensor) -> Tensor:
        allowed = max(_tolerance(value), 1e-6)  # Pyro's, in any dtype
        return super()._check_entries(value) & ((value.diagonal(0, -2, -1) - 1).abs() <= allowed).all(-1)


corr_cholesky = _CorrCholesky()
corr_matrix = _CorrMatrix()
cov_matrix = _CovMatrix()
