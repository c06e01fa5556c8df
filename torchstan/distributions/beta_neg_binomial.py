"""Heavy-tailed counts: the beta negative binomial, and the Yule-Simon distribution."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import functional
from .._engine import Argument, Kernel
from ..functional import cdfs
from ._base import parameter, where_above
from ._cdf import Count
from ._validation import check_integers, holds

__all__ = ["BetaNegativeBinomial", "YuleSimon"]

_beta_neg_binomial_sampler = Kernel("beta_neg_binomial_rng", "key", "r", "alpha", "beta")
_yule_simon_sampler = Kernel("yule_simon_rng", "key", "alpha")


class BetaNegativeBinomial(Count):
    """Failures before ``r`` successes, whose common chance is Beta(alpha, beta).

    Stan's ``beta_neg_binomial``. The mass falls like ``n ** -(alpha + 1)``.
    """

    _tails = cdfs.BETA_NEG_BINOMIAL
    arg_constraints = {"r": constraints.positive, "alpha": constraints.positive, "beta": constraints.positive}
    support = constraints.nonnegative_integer

    r = parameter("r")
    alpha = parameter("alpha")
    beta = parameter("beta")

    def __init__(
        self, r: Argument, alpha: Argument, beta: Argument, validate_args: bool | None = None
    ) -> None:
        super().__init__({"r": r, "alpha": alpha, "beta": beta}, validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        return functional.beta_neg_binomial_lpmf(self._outcome(value), *self._given.values())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._rounded(self._draw(_beta_neg_binomial_sampler, sample_shape, *self._doubles()))

    @property
    def mean(self) -> Tensor:
        r, alpha, beta = self._doubles()
        return self._statistic(where_above(1, alpha, lambda a: r * (beta / (a - 1))))

    @property
    def variance(self) -> Tensor:
        r, alpha, beta = self._doubles()
        return self._statistic(
            where_above(2, alpha, lambda a: r * (beta / (a - 2)) * (1 + r / (a - 1)) * (1 + beta / (a - 1)))
        )

    @property
    def mode(self) -> Tensor:
        r, alpha, beta = self._doubles()
        return self._statistic(((r - 1) * ((beta - 1) / (alpha + 1))).floor().clamp(min=0))


class YuleSimon(Count):
    """Counts 1, 2, ... whose mass falls like ``n ** -(alpha + 1)``. Stan's ``yule_simon``."""

    _tails = cdfs.YULE_SIMON
    _least = 1
    arg_constraints = {"alpha": constraints.positive}
    support = constraints.positive_integer

    alpha = parameter("alpha")

    def __init__(self, alpha: Argument, validate_args: bool | None = None) -> None:
        super().__init__({"alpha": alpha}, validate_args)

    def _is_in_support(self, value: Tensor, direct: bool) -> bool:
        return holds(check_integers, (1.0, math.inf), value, direct)

    def log_prob(self, value: Tensor) -> Tensor:
        return functional.yule_simon_lpmf(self._outcome(value), self._given["alpha"])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._rounded(self._draw(_yule_simon_sampler, sample_shape, self._double("alpha")))

    @property
    def mean(self) -> Tensor:
        alpha = self._double("alpha")
        return self._statistic(where_above(1, alpha, lambda a: a / (a - 1)))

    @property
    def variance(self) -> Tensor:
        alpha = self._double("alpha")
        return self._statistic(where_above(2, alpha, lambda a: (a / (a - 1)) ** 2 / (a - 2)))

    @property
    def mode(self) -> Tensor:
        return self._statistic(torch.ones_like(self._double("alpha")))
