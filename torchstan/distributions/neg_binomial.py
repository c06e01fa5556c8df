"""The negative binomial distribution by its mean and precision, and its regression."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import functional
from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape
from .._engine.regression import linear_predictor, product_shape
from ._base import KernelDistribution, one_of, parameter

__all__ = ["NegativeBinomial2", "NegativeBinomial2LogGLM"]

_sampler = Kernel("neg_binomial_2_log_rng", "key", "log_mu", "phi")


class _MeanAndPrecision(KernelDistribution):
    """The moments and the sampler, given the mean and ``phi``."""

    support = constraints.nonnegative_integer
    phi = parameter("phi")

    def _log_mean(self) -> Tensor:
        raise NotImplementedError

    def _mean(self) -> Tensor:
        return self._log_mean().exp()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw(_sampler, sample_shape, self._log_mean(), self._double("phi")).to(
            self._options()["dtype"]
        )

    @property
    def mean(self) -> Tensor:
        return self._statistic(self._mean())

    @property
    def variance(self) -> Tensor:
        mean = self._mean()
        return self._statistic(mean * (1 + mean / self._double("phi")))

    @property
    def mode(self) -> Tensor:
        mean, phi = self._mean(), self._double("phi")
        return self._statistic(torch.where(phi > 1, (mean - mean / phi).floor(), 0))


class NegativeBinomial2(_MeanAndPrecision):
    """Counts with mean ``mu`` and variance ``mu + mu**2 / phi``. Stan's ``neg_binomial_2``.

    Give either ``mu`` or ``log_mu``. An infinite ``phi`` is the Poisson distribution.
    """

    arg_constraints = {"mu": constraints.nonnegative, "log_mu": constraints.real, "phi": constraints.positive}
    _limits = {"log_mu": -math.inf, "phi": math.inf}

    def __init__(
        self,
        mu: Argument | None = None,
        phi: Argument | None = None,
        *,
        log_mu: Argument | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__({**one_of(mu=mu, log_mu=log_mu), "phi": phi}, validate_args)

    @property
    def mu(self) -> Tensor:
        return self._broadcast("mu") if "mu" in self._given else self.mean

    @property
    def log_mu(self) -> Tensor:
        return self._statistic(self._log_mean()) if "mu" in self._given else self._broadcast("log_mu")

    def _log_mean(self) -> Tensor:
        return self._double("mu").log() if "mu" in self._given else self._double("log_mu")

    def _mean(self) -> Tensor:
        return self._double("mu") if "mu" in self._given else super()._mean()

    def log_prob(self, value: Tensor) -> Tensor:
        lpmf = functional.neg_binomial_2_lpmf if "mu" in self._given else functional.neg_binomial_2_log_lpmf
        return lpmf(self._outcome(value), *self._given.values())


class NegativeBinomial2LogGLM(_MeanAndPrecision):
    """``NegativeBinomial2(log_mu=alpha + beta @ x.T, phi=phi)``. Stan's ``neg_binomial_2_log_glm``.

    ``x`` is (N, K) and ``beta`` is (..., K). The batch shape is (..., N), and each event is one row's count.
    """

    arg_constraints = {
        "x": constraints.independent(constraints.real, 2),
        "alpha": constraints.real,
        "beta": constraints.real_vector,
        "phi": constraints.positive,
    }
    _limits = {"alpha": -math.inf, "phi": math.inf}

    alpha = parameter("alpha")

    def __init__(
        self, x: Tensor, alpha: Argument, beta: Tensor, phi: Argument, validate_args: bool | None = None
    ) -> None:
        super().__init__({"x": x, "alpha": alpha, "beta": beta, "phi": phi}, validate_args)

    def _batch_shape_of(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        x, alpha, beta, phi = shapes
        return broadcast_shape(("x @ beta", "alpha", "phi"), (product_shape(x, beta), alpha, phi))

    @property
    def x(self) -> Tensor:
        return self._tensor("x")

    @property
    def beta(self) -> Tensor:
        return self._tensor("beta")

    def _log_mean(self) -> Tensor:
        return linear_predictor(self.x, self._double("alpha"), self.beta, torch.float64)

    def log_prob(self, value: Tensor) -> Tensor:
        return functional.neg_binomial_2_log_glm_lpmf(self._outcome(value), *self._given.values())
