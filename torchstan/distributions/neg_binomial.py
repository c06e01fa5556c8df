"""The negative binomial in each of its parameterisations, with extra zeros, and its regression."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from .. import functional
from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape
from .._engine.modes import is_unobserved
from .._engine.regression import LARGE_X, linear_predictor, product_shape
from .._engine.tails import TailKernel
from ..functional import cdfs
from ._base import one_of, parameter
from ._cdf import Count, with_extra_zeros
from ._validation import LastValid, is_logarithm, probability_below_one

__all__ = [
    "GammaPoisson",
    "NegativeBinomial",
    "NegativeBinomial2",
    "NegativeBinomial2LogGLM",
    "ZeroInflatedNegativeBinomial2",
]

_sampler = Kernel("neg_binomial_2_log_rng", "key", "log_mu", "phi")
_scaled_tails = TailKernel("neg_binomial_2_scaled_tails", "value", "mu", "log_mu", "phi")
_by_probs = Kernel("neg_binomial_probs_lpmf", "value", "total_count", "probs")
_by_logits = Kernel("neg_binomial_logits_lpmf", "value", "total_count", "logits")
_zero_inflated_by_log_mean = Kernel(
    "zero_inflated_neg_binomial_2_log_lpmf", "value", "log_mu", "phi", "gate_logits"
)


class _GammaMixture(Count):
    """The moments and the sampler of a negative binomial, given its mean and its precision in float64."""

    support = constraints.nonnegative_integer
    _precision_name = "phi"

    def _log_mean(self) -> Tensor:
        raise NotImplementedError

    def _mean(self) -> Tensor:
        return self._log_mean().exp()

    def _precision(self) -> Tensor:
        return self._double(self._precision_name)

    def _odds(self) -> Tensor:
        return torch.where(self._precision() == math.inf, 0, self._mean()) / self._precision()

    def _peak(self) -> Tensor:
        return torch.where(self._precision() > 1, (self._mean() * (1 - 1 / self._precision())).floor(), 0)

    def _tail(self, form: int, value: Tensor) -> Tensor:
        return self._double_tail(form, value).to(self._dtype_with(value))

    def _double_tail(self, form: int, value: Tensor) -> Tensor:
        return _scaled_tails(form, value, 1.0, self._log_mean(), self._precision())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._rounded(self._draw(_sampler, sample_shape, self._log_mean(), self._precision()))


class MeanAndPrecision(_GammaMixture):
    """Any plain negative binomial."""

    @property
    def mean(self) -> Tensor:
        return self._statistic(self._mean())

    @property
    def variance(self) -> Tensor:
        return self._statistic(self._mean() * (1 + self._odds()))

    @property
    def mode(self) -> Tensor:
        return self._statistic(self._peak())


class _ByMean(_GammaMixture):
    """Takes ``mu`` or ``log_mu``, and shows both."""

    arg_constraints = {"mu": constraints.nonnegative, "log_mu": constraints.real, "phi": constraints.positive}
    _limits = {"log_mu": -math.inf, "phi": math.inf}

    phi = parameter("phi")

    @property
    def mu(self) -> Tensor:
        return self._broadcast("mu") if "mu" in self._given else self._statistic(self._mean())

    @property
    def log_mu(self) -> Tensor:
        return self._statistic(self._log_mean()) if "mu" in self._given else self._broadcast("log_mu")

    def _log_mean(self) -> Tensor:
        return self._double("mu").log() if "mu" in self._given else self._double("log_mu")

    def _mean(self) -> Tensor:
        return self._double("mu") if "mu" in self._given else super()._mean()

    def _double_tail(self, form: int, value: Tensor) -> Tensor:
        if "mu" in self._given:
            return cdfs.NEG_BINOMIAL_2(form, value, self._mean(), self._precision())
        return super()._double_tail(form, value)


class NegativeBinomial2(_ByMean, MeanAndPrecision):
    """Counts with mean ``mu`` and variance ``mu + mu**2 / phi``. Stan's ``neg_binomial_2``.

    Give either ``mu`` or ``log_mu``. An infinite ``phi`` is the Poisson distribution.
    """

    def __init__(
        self,
        mu: Argument | None = None,
        phi: Argument | None = None,
        *,
        log_mu: Argument | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__({**one_of(mu=mu, log_mu=log_mu), "phi": phi}, validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        lpmf = functional.neg_binomial_2_lpmf if "mu" in self._given else functional.neg_binomial_2_log_lpmf
        return lpmf(self._outcome(value), *self._given.values())


class ZeroInflatedNegativeBinomial2(_ByMean):
    """An extra zero with the chance ``sigmoid(gate_logits)``, and otherwise a ``NegativeBinomial2`` count."""

    arg_constraints = {**_ByMean.arg_constraints, "gate_logits": constraints.real}
    _limits = {**_ByMean._limits, "gate_logits": -math.inf}

    gate_logits = parameter("gate_logits")

    def __init__(
        self,
        mu: Argument | None = None,
        phi: Argument | None = None,
        *,
        gate_logits: Argument,
        log_mu: Argument | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            {**one_of(mu=mu, log_mu=log_mu), "phi": phi, "gate_logits": gate_logits}, validate_args
        )

    @property
    def gate(self) -> Tensor:
        return self._statistic(self._double("gate_logits").sigmoid())

    def log_prob(self, value: Tensor) -> Tensor:
        lpmf = (
            functional.zero_inflated_neg_binomial_2_lpmf
            if "mu" in self._given
            else _zero_inflated_by_log_mean
        )
        return lpmf(self._outcome(value), *self._given.values())

    def _double_tail(self, form: int, value: Tensor) -> Tensor:
        plain = super()._double_tail
        return with_extra_zeros(form, value, self._double("gate_logits"), lambda own: plain(own, value))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        counts = super().sample(sample_shape)
        is_extra = torch.rand_like(counts, dtype=torch.float64) < self._double("gate_logits").sigmoid()
        return counts.masked_fill(is_extra, 0)

    def _weighted_mean(self, log_weight: Tensor) -> Tensor:
        if "mu" in self._given:
            return self._mean() * log_weight.exp()
        return (self._log_mean() + log_weight).exp()

    @property
    def mean(self) -> Tensor:
        return self._statistic(self._weighted_mean(logsigmoid(-self._double("gate_logits"))))

    @property
    def variance(self) -> Tensor:
        """(1 - gate) (mu + mu^2 / phi + gate mu^2), with each weight applied before anything overflows."""
        gate = self._double("gate_logits")
        kept = logsigmoid(-gate)
        dispersed, inflated = (
            self._weighted_mean((kept + log_factor) / 2).square()
            for log_factor in (-self._precision().log(), logsigmoid(gate))
        )
        return self._statistic(self._weighted_mean(kept) + dispersed + inflated)

    @property
    def mode(self) -> Tensor:
        peak, parameters = (
            self._peak().detach(),
            (self._log_mean(), self._precision(), self._double("gate_logits")),
        )
        beats_zero = _zero_inflated_by_log_mean(peak, *parameters) > _zero_inflated_by_log_mean(
            0, *parameters
        )
        return self._statistic(torch.where(beats_zero, peak, 0))


class GammaPoisson(MeanAndPrecision):
    """Poisson counts whose mean is Gamma(concentration, rate). Stan's ``neg_binomial``."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    _limits = {"rate": math.inf}
    _precision_name = "concentration"

    concentration = parameter("concentration")
    rate = parameter("rate")

    def __init__(self, concentration: Argument, rate: Argument, validate_args: bool | None = None) -> None:
        super().__init__({"concentration": concentration, "rate": rate}, validate_args)

    def _log_mean(self) -> Tensor:
        return self._precision().log() - self._double("rate").log()

    def _mean(self) -> Tensor:
        return self._precision() / self._double("rate")

    def log_prob(self, value: Tensor) -> Tensor:
        return functional.neg_binomial_lpmf(self._outcome(value), *self._given.values())

    def _double_tail(self, form: int, value: Tensor) -> Tensor:
        return cdfs.NEG_BINOMIAL(form, value, *self._doubles())


class NegativeBinomial(MeanAndPrecision):
    """Successes of the chance ``probs`` before ``total_count`` failures, as in torch."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": probability_below_one,
        "logits": constraints.real,
    }
    _limits = {"logits": -math.inf}
    _precision_name = "total_count"

    total_count = parameter("total_count")

    def __init__(
        self,
        total_count: Argument,
        probs: Argument | None = None,
        logits: Argument | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__({"total_count": total_count, **one_of(probs=probs, logits=logits)}, validate_args)

    @property
    def probs(self) -> Tensor:
        return (
            self._broadcast("probs") if "probs" in self._given else self._statistic(self._logits().sigmoid())
        )

    @property
    def logits(self) -> Tensor:
        return self._statistic(self._logits()) if "probs" in self._given else self._broadcast("logits")

    @property
    def param_shape(self) -> torch.Size:
        return self.batch_shape

    def _logits(self) -> Tensor:
        return self._double("probs").logit() if "probs" in self._given else self._double("logits")

    def _odds(self) -> Tensor:
        if "probs" in self._given:
            return self._double("probs") / (1 - self._double("probs"))
        return self._logits().exp()

    def _log_mean(self) -> Tensor:
        return self._precision().log() + self._logits()

    def _mean(self) -> Tensor:
        count = self._precision()
        return count * torch.where((count == 0) & self._odds().isinf(), 0, self._odds())

    def _double_tail(self, form: int, value: Tensor) -> Tensor:
        # A total_count of 0 is the point mass at 0. The root makes the gradient in it there infinite or NaN,
        # where the stand-in precision would give a finite wrong one.
        count = self._precision()
        is_empty = count == 0
        scale = torch.where(is_empty, torch.where(is_empty, count, 1).sqrt(), count)
        precision = torch.where(is_empty, 1, count)
        if "logits" in self._given:
            return _scaled_tails(form, value, scale, self._logits(), precision)
        # The odds are below e^37. A huge count lends them that much, so that the product stays in range.
        loan = torch.where(count > 1e290, 37, torch.zeros_like(count))
        return _scaled_tails(form, value, scale / loan.exp() * self._odds(), loan, precision)

    def log_prob(self, value: Tensor) -> Tensor:
        return (_by_probs if "probs" in self._given else _by_logits)(
            self._outcome(value), *self._given.values()
        )


class NegativeBinomial2LogGLM(MeanAndPrecision):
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
    _valid_x = LastValid()  # reading a large x again would take as long as the kernel does
    _trusts_x = False
    _copied = (*MeanAndPrecision._copied, "_trusts_x")

    alpha = parameter("alpha")
    phi = parameter("phi")

    def __init__(
        self, x: Tensor, alpha: Argument, beta: Tensor, phi: Argument, validate_args: bool | None = None
    ) -> None:
        super().__init__({"x": x, "alpha": alpha, "beta": beta, "phi": phi}, validate_args)

    def _batch_shape_of(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        x, alpha, beta, phi = shapes
        return broadcast_shape(("x @ beta", "alpha", "phi"), (product_shape(x, beta), alpha, phi))

    def _validate_parameters(self, given: dict[str, Any]) -> None:
        x = given["x"]
        remembers = is_unobserved((x,)) and x.numel() >= LARGE_X
        self._trusts_x = remembers and x in self._valid_x
        super()._validate_parameters(
            {k: v for k, v in given.items() if k != "x"} if self._trusts_x else given
        )
        if remembers:
            self._valid_x.remember(x)

    @property
    def x(self) -> Tensor:
        return self._tensor("x")

    @property
    def beta(self) -> Tensor:
        return self._tensor("beta")

    def _log_mean(self) -> Tensor:
        return self._with_valid_x(linear_predictor(self.x, self._double("alpha"), self.beta, torch.float64))

    def log_prob(self, value: Tensor) -> Tensor:
        arguments = self._outcome(value), *self._given.values()
        return self._with_valid_x(functional.neg_binomial_2_log_glm_lpmf(*arguments))

    def _with_valid_x(self, logs: Tensor) -> Tensor:
        """A fault in an x that was taken on trust shows as NaN."""
        if self._trusts_x and not is_compiling() and not is_logarithm(logs, is_unobserved((logs,))):
            self._valid_x.remember(None)
            self._validate_parameters({"x": self._given["x"]})
        return logs
