"""LKJ priors (Lewandowski, Kurowicka and Joe, 2009) on correlation factors, correlations and covariances."""

import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import constraints

from .. import constraints as supports
from .. import (
    special,
    transforms,  # noqa: F401  (registers the bijections)
)
from .._correlation import formulas, kernels
from .._engine import Argument, Kernel, modes, origins
from .._engine.arguments import broadcast_shape, check_type, result_dtype, shape_of
from ._base import KernelDistribution, parameter
from ._validation import is_finite

__all__ = ["LKJ", "LKJCholesky", "LKJCovariance"]


_coordinate_sampler = Kernel("partial_correlation_rng", "key", "shape")


class _LKJFamily(KernelDistribution):
    """A law of matrices whose partial correlations are those of LKJ(concentration)."""

    has_rsample = True
    support: ClassVar[Any]
    concentration = parameter("concentration")

    _order: ClassVar[formulas.Order] = formulas.BY_COLUMNS
    _from_logs: ClassVar[Kernel] = kernels.matrix_lpdf_from_logs

    def __init__(self, dim: int, given: dict[str, Any], validate_args: bool | None) -> None:
        if (size := operator.index(dim)) < 1:
            raise ValueError(f"dim must be at least 1, not {dim}")
        super().__init__(given, validate_args, torch.Size((size, size)))

    @property
    def dim(self) -> int:
        return self._event_shape[-1]

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"(dim: {self.dim}, ", 1)

    def _is_in_support(self, value: Tensor, direct: bool) -> bool:
        return modes.is_all_true(self.support.check(value))

    def _is_plainly_valid(self, value: Tensor, recalled: origins.Recalled | None) -> bool:
        """Spares validation a second look at a matrix that a transform made."""
        if recalled is None or recalled.intact is not None or value.shape[-2:] != self._event_shape:
            return False
        return is_finite(recalled.vectors, modes.is_unobserved((value,)))

    def log_prob(self, value: Tensor) -> Tensor:
        recalled = self.support.recall(value) if isinstance(value, Tensor) else None
        if self._validate_args and not is_compiling() and not self._is_plainly_valid(value, recalled):
            self._validate_sample(value)
        result = origins.choose(
            recalled,
            lambda logs: self._log_prob_from_logs(value, logs),
            lambda: self._log_prob_of_entries(value),
        )
        return result.expand(self._shape_with(value)[:-2]) if self._is_expanded else result

    def _log_prob_from_logs(self, value: Tensor, logs: Tensor) -> Tensor:
        eta = self._given["concentration"]
        result = self._from_logs(logs, eta)
        return result if value.dtype is logs.dtype else result.to(result_dtype((value, eta), 0))

    def _log_prob_of_entries(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _shapes(self, columns: Tensor) -> Tensor:
        """Each partial correlation r of these columns has (r + 1) / 2 ~ Beta(shape, shape)."""
        return self._double("concentration").unsqueeze(-1) + (self.dim - 2 - columns).double() / 2

    def _coordinates(self, sample_shape: Sequence[int]) -> Tensor:
        shapes = self._shapes(self._order.places(self.dim, self._options()["device"])[1])
        return _coordinate_sampler(self._keys(sample_shape, shapes.shape[-1:]), shapes)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        transform = torch.distributions.biject_to(self.support)
        return transform(self._coordinates(sample_shape).to(self._options()["dtype"]))  # type: ignore[no-any-return]

    def _identity(self) -> Tensor:
        return torch.eye(self.dim, dtype=torch.float64, device=self._options()["device"])

    def _along_diagonal(self, term: Any) -> Tensor:
        """For each row of the factor, the sum of ``term(shape)`` over the columns before its diagonal."""
        shapes = self._shapes(torch.arange(self.dim - 1, device=self._options()["device"]))
        return torch.nn.functional.pad(term(shapes), (1, 0)).cumsum(-1)

    def _entropy_of_correlations(self) -> Tensor:
        """The log density is linear in the logs of the diagonal, and E log sech y is a digamma difference."""
        mean_logs = self._along_diagonal(lambda shape: -special.digamma_diff(shape, 0.5) / 2)
        return -self._from_logs(mean_logs, self._double("concentration"))

    def _variance_of_correlations(self) -> Tensor:
        return (1 - self._identity()) / (2 * self._double("concentration")[..., None, None] + (self.dim - 1))


class _LKJCorrelations(_LKJFamily):
    arg_constraints = {"concentration": constraints.positive}

    def __init__(self, dim: int, concentration: Argument = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(dim, {"concentration": concentration}, validate_args)

    @property
    def mode(self) -> Tensor:
        """The identity, or NaN for a concentration up to 1, where the density has no single peak."""
        has_peak = (self._double("concentration")[..., None, None] > 1) | (self.dim == 1)
        return self._statistic(torch.where(has_peak, self._identity(), math.nan), self._event_shape)

    def entropy(self) -> Tensor:
        return self._statistic(self._entropy_of_correlations())


class LKJCholesky(_LKJCorrelations):
    """The Cholesky factor of an ``LKJ`` matrix. Stan's ``lkj_corr_cholesky``, with torch's arguments."""

    support = supports.corr_cholesky
    _order = formulas.BY_ROWS
    _from_logs = kernels.factor_lpdf_from_logs

    def _log_prob_of_entries(self, value: Tensor) -> Tensor:
        return kernels.factor_lpdf(value, self._given["concentration"])

    @property
    def mean(self) -> Tensor:
        """Diagonal, from E sech y = B(shape + 1/2, 1/2) / B(shape, 1/2)."""
        logs = self._along_diagonal(lambda shape: special.log_beta_ratio(shape, 0.5, 0.5, 0.0))
        return self._statistic(logs.exp().diag_embed(), self._event_shape)


class LKJ(_LKJCorrelations):
    """Correlation matrices with a density proportional to ``det ** (concentration - 1)``.

    Stan's ``lkj_corr``, with the arguments of Pyro's class.
    """

    support = supports.corr_matrix

    def _log_prob_of_entries(self, value: Tensor) -> Tensor:
        return kernels.matrix_lpdf(value, self._given["concentration"])

    @property
    def base_dist(self) -> LKJCholesky:
        """The law of the Cholesky factor."""
        return LKJCholesky(self.dim, self._given["concentration"], self._validate_args).expand(
            self._batch_shape
        )

    @property
    def mean(self) -> Tensor:
        return self._statistic(self._identity(), self._event_shape)

    @property
    def variance(self) -> Tensor:
        return self._statistic(self._variance_of_correlations(), self._event_shape)


class LKJCovariance(_LKJFamily):
    """Covariance matrices with ``LKJ`` correlations and LogNormal(mu, sigma) standard deviations.

    ``mu`` and ``sigma`` broadcast to ``(..., K)``. Unlike ``lkj_cov_lpdf``, this is a density over the
    matrix: it includes the Jacobian, 2^K times the product of each standard deviation to the power K.
    """

    arg_constraints = {
        "mu": constraints.real_vector,
        "sigma": constraints.independent(constraints.positive, 1),
        "concentration": constraints.positive,
    }
    support = supports.cov_matrix

    def __init__(
        self, mu: Argument, sigma: Argument, concentration: Argument = 1.0, validate_args: bool | None = None
    ) -> None:
        shapes = shape_of(check_type("mu", mu)), shape_of(check_type("sigma", sigma))
        if not (shape := broadcast_shape(("mu", "sigma"), shapes)):
            raise ValueError("mu or sigma must have shape (..., K), but both are scalars")
        super().__init__(shape[-1], {"mu": mu, "sigma": sigma, "concentration": concentration}, validate_args)

    @property
    def mu(self) -> Tensor:
        return self._tensor("mu").expand(*self._batch_shape, self.dim)

    @property
    def sigma(self) -> Tensor:
        return self._tensor("sigma").expand(*self._batch_shape, self.dim)

    def _is_plainly_valid(self, value: Tensor, recalled: origins.Recalled | None) -> bool:
        return False  # the scales need a look too

    def _log_prob_from_logs(self, value: Tensor, logs: Tensor) -> Tensor:
        return self._with_scales(self._from_logs(logs.double(), self._given["concentration"]), value)

    def _log_prob_of_entries(self, value: Tensor) -> Tensor:
        correlations = formulas.correlations_of(value.double())
        return self._with_scales(kernels.matrix_lpdf(correlations, self._given["concentration"]), value)

    def _with_scales(self, of_correlations: Tensor, value: Tensor) -> Tensor:
        mu, sigma, concentration = self._given.values()
        wide = value.double()
        variance = wide.diagonal(0, -2, -1)
        log_variance = torch.where((variance > 0) & variance.isfinite(), variance, 1).log()
        log_jacobian = self.dim * (math.log(2) + log_variance.sum(-1) / 2)
        result = kernels.with_scales(of_correlations - log_jacobian, wide, mu, sigma)
        return result.to(result_dtype((value, mu, sigma, concentration), 0))

    def _scale_parameters(self) -> tuple[Tensor, Tensor]:
        return self.mu.double(), self.sigma.double()

    def _coordinates(self, sample_shape: Sequence[int]) -> Tensor:
        mu, sigma = self._scale_parameters()
        noise = torch.randn((*sample_shape, *mu.shape), dtype=mu.dtype, device=mu.device)
        return torch.cat([super()._coordinates(sample_shape), mu + sigma * noise], -1)

    @property
    def mean(self) -> Tensor:
        mu, sigma = self._scale_parameters()
        return self._statistic((2 * (mu + sigma.square())).exp().diag_embed(), self._event_shape)

    @property
    def variance(self) -> Tensor:
        """Relative to the product of two mean variances, it is a correlation's, or e^(4 sigma^2) - 1."""
        mu, sigma = self._scale_parameters()
        log_means, spread = 2 * (mu + sigma.square()), 4 * sigma.square()
        is_diagonal = self._identity() == 1
        log_relative = torch.where(
            is_diagonal,
            (spread + (-spread).expm1().neg().log()).unsqueeze(-1),
            torch.where(is_diagonal, 1, self._variance_of_correlations()).log(),
        )
        variance = (log_relative + log_means.unsqueeze(-1) + log_means.unsqueeze(-2)).exp()
        return self._statistic(variance, self._event_shape)

    def entropy(self) -> Tensor:
        mu, sigma = self._scale_parameters()
        of_scales = (self.dim + 1) * mu + sigma.log() + math.log(2 * math.sqrt(2 * math.pi * math.e))
        return self._statistic(self._entropy_of_correlations() + of_scales.sum(-1))
