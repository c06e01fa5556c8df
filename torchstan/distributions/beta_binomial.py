"""The beta-binomial distribution."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import functional
from .._engine import Argument, Kernel
from ..functional import cdfs
from ._base import parameter
from ._cdf import Count
from ._validation import check_integers, holds

__all__ = ["BetaBinomial"]

beta_binomial_sampler = Kernel("beta_binomial_rng", "key", "total_count", "concentration1", "concentration0")


def rounded_down(counts: Tensor, dtype: torch.dtype) -> Tensor:
    """A count that the dtype cannot hold must not be rounded up, past the number of trials."""
    nearest = counts.to(dtype)
    return torch.where(nearest.double() > counts, nearest.nextafter(nearest.new_zeros(())), nearest)


class BetaBinomial(Count):
    """Successes in ``total_count`` trials whose common chance is Beta(concentration1, concentration0).

    Stan's ``beta_binomial``, with the arguments of Pyro's class.
    """

    _tails = cdfs.BETA_BINOMIAL
    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
        "total_count": constraints.nonnegative_integer,
    }
    has_enumerate_support = True
    approx_log_prob_tol = 0.0  # Pyro's; log_prob is exact whatever it is set to

    concentration1 = parameter("concentration1")
    concentration0 = parameter("concentration0")
    total_count = parameter("total_count")

    def __init__(
        self,
        concentration1: Argument,
        concentration0: Argument,
        total_count: Argument = 1,
        validate_args: bool | None = None,
    ) -> None:
        given = {
            "concentration1": concentration1,
            "concentration0": concentration0,
            "total_count": total_count,
        }
        super().__init__(given, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    def _is_in_support(self, value: Tensor, direct: bool) -> bool:
        return holds(check_integers, (0.0, self._given["total_count"]), value, direct)

    def _tail_parameters(self) -> list[Argument]:
        return [self._given[name] for name in ("total_count", "concentration1", "concentration0")]

    def _greatest(self) -> Tensor:
        return self._double("total_count")

    def log_prob(self, value: Tensor) -> Tensor:
        alpha, beta, trials = self._given.values()
        return functional.beta_binomial_lpmf(self._outcome(value), trials, alpha, beta)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        alpha, beta, trials = self._doubles()
        return rounded_down(
            self._draw(beta_binomial_sampler, sample_shape, trials, alpha, beta), self._options()["dtype"]
        )

    @property
    def mean(self) -> Tensor:
        alpha, beta, trials = self._doubles()
        return self._statistic(trials / (1 + beta / alpha))

    @property
    def variance(self) -> Tensor:
        alpha, beta, trials = self._doubles()
        binomial = trials / (1 + beta / alpha) / (1 + alpha / beta)
        return self._statistic(binomial * (1 + (trials - 1) / (alpha + beta + 1)))

    @property
    def mode(self) -> Tensor:
        """The mass rises up to (N + 1)(a - 1) / (a + b - 2) if a + b > 2, and otherwise peaks at an end."""
        alpha, beta, trials = self._doubles()
        peak = ((trials + 1) * ((alpha - 1) / (alpha + beta - 2))).floor().clamp(min=0).minimum(trials)
        return self._statistic(torch.where(alpha + beta > 2, peak, torch.where(alpha > beta, trials, 0)))

    def _counts(self) -> Tensor:
        trials = self._double("total_count")
        return torch.arange(int(trials.max()) + 1 if trials.numel() else 0, device=trials.device)

    def _log_masses(self, counts: Tensor) -> Tensor:
        """In float64, with the counts along a last dimension."""
        alpha, beta, trials = (value.unsqueeze(-1) for value in self._doubles())
        return functional.beta_binomial_lpmf(counts, trials, alpha, beta)

    def entropy(self) -> Tensor:
        """The sum over the support, so time and memory grow with the largest ``total_count``."""
        log_mass = self._log_masses(self._counts())
        return self._statistic(-(log_mass.exp() * torch.where(log_mass == -math.inf, 0, log_mass)).sum(-1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        trials = self._double("total_count")
        if trials.min() != trials.max():
            raise NotImplementedError("enumerate_support needs the same total_count throughout the batch")
        values = torch.arange(int(trials.max()) + 1, **self._options()).view(-1, *[1] * len(self.batch_shape))
        return values.expand(-1, *self.batch_shape) if expand else values
