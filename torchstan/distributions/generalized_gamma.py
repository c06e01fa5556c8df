"""Stacy's generalised gamma distribution."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import functional, special
from .._engine import Argument, Kernel
from .._engine.masking import can_look_at
from ..functional.delays import censored
from ._base import parameter
from ._cdf import Univariate
from ._validation import check_for

__all__ = ["GeneralizedGamma"]

_is_positive = check_for(constraints.positive)
_log_unit_gamma = Kernel("log_unit_gamma_rng", "key", "k")

_NEWTON_STEPS = 24  # twice what the slowest start needs


class GeneralizedGamma(Univariate):
    """The law of ``scale * G ** (1 / power)``, where G is Gamma(k, 1).

    It is the gamma at ``power = 1`` and the Weibull at ``k = 1``, and nears a lognormal as k grows.
    """

    arg_constraints = {
        "power": constraints.positive,
        "scale": constraints.positive,
        "k": constraints.positive,
    }
    support = constraints.positive
    has_rsample = True

    power = parameter("power")
    scale = parameter("scale")
    k = parameter("k")

    def __init__(
        self, power: Argument, scale: Argument, k: Argument, validate_args: bool | None = None
    ) -> None:
        super().__init__({"power": power, "scale": scale, "k": k}, validate_args)

    def _is_in_support(self, value: Tensor, direct: bool) -> bool:
        return _is_positive(value, direct)

    def log_prob(self, value: Tensor) -> Tensor:
        return functional.gengamma_lpdf(self._outcome(value), *self._given.values())

    def _tail(self, form: int, value: Tensor) -> Tensor:
        # Unlike gamma_p, this never forms (value / scale)^power, which can leave the range.
        return censored(form, (value, 0.0, 0.0, 0.0, math.inf, 0.0), "gengamma", [*self._given.values()])

    def _from_log_gamma(self, log_gamma: Tensor) -> Tensor:
        power, scale, _ = self._doubles()
        return (log_gamma / power + scale.log()).exp()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        k = self._double("k")
        draws = self._rounded(self._from_log_gamma(_log_unit_gamma(self._keys(sample_shape), k) + k.log()))
        limits = torch.finfo(draws.dtype)
        return draws.clamp(limits.tiny * limits.eps, limits.max)  # rounded into the support

    def _quantile(self, p: Tensor) -> Tensor:
        is_end = (p == 0) | (p == 1)
        log_gamma = _log_gamma_quantile(torch.where(is_end, 0.5, p).double(), self._double("k"))
        quantile = torch.where(is_end, torch.where(p == 0, 0.0, math.inf), self._from_log_gamma(log_gamma))
        return quantile.to(torch.promote_types(self._options()["dtype"], p.dtype))

    def _log_mean(self) -> Tensor:
        power, scale, k = self._doubles()
        return scale.log() + special.log_rising_factorial(k, 1 / power)

    @property
    def mean(self) -> Tensor:
        return self._statistic(self._log_mean().exp())

    @property
    def variance(self) -> Tensor:
        power, _, k = self._doubles()
        # log(E T^2 / mean^2) is lgamma's second difference with the step h. A short one would cancel, and is
        # the integral of a digamma difference instead, by the 3-point Gauss rule.
        h, offset = 1 / power, math.sqrt(0.15)
        rule = (0.5 - offset, 5 / 18), (0.5, 4 / 9), (0.5 + offset, 5 / 18)
        short = h * sum(weight * special.digamma_diff(k + node * h, h) for node, weight in rule)
        spread = torch.where(h < 0.01 * k, short, -special.log_beta_ratio(k, h, h, 0.0))
        return self._statistic((2 * self._log_mean() + spread + (-spread).expm1().neg().log()).exp())

    @property
    def mode(self) -> Tensor:
        power, _, k = self._doubles()
        peak = k - 1 / power
        return self._statistic(
            torch.where(peak > 0, self._from_log_gamma(torch.where(peak > 0, peak, 1).log()), 0)
        )

    def entropy(self) -> Tensor:
        power, scale, k = self._doubles()
        # That of log G is k + lgamma(k) - k psi(k), here regrouped so that nothing of the size of k cancels.
        v = 1 / k.clamp(min=50)
        series = 0.5 + v * (1 / 12 - v * v * (1 / 120 - v * v * (1 / 252 - v * v / 240)))
        shortfall = torch.where(k > 50, series, k * (k.log() - k.digamma()))
        of_log_gamma = shortfall - functional.gengamma_lpdf(k, 1.0, 1.0, k) - k.log()
        return self._statistic(of_log_gamma + k.digamma() / power + scale.log() - power.log())


def _log_gamma_quantile(p: Tensor, k: Tensor) -> Tensor:
    """The log of a Gamma(k, 1) quantile, with first and second derivatives in both arguments."""
    # P(k, z) = z^k / k! to rounding for z < e^-40, and is below that elsewhere.
    power_law = (p.log() + special.log_rising_factorial(1.0, k)) / k
    is_tiny = power_law < -40
    k, p = torch.where(is_tiny, 1, k), torch.where(is_tiny, 0.5, p)
    is_lower = p < 0.5
    log_tail = torch.where(is_lower, p, 1 - p).log()

    def newton_step(y: Tensor) -> Tensor:
        z = y.exp()
        reached = torch.where(is_lower, special.log_gamma_p(k, z), special.log_gamma_q(k, z))
        step = (log_tail - reached) * (reached - y - functional.gengamma_lpdf(z, 1.0, 1.0, k)).exp()
        return torch.where(is_lower, step, -step)

    with torch.no_grad():
        # Each log tail is concave in y, so Newton's method from beyond the root never passes it. Chernoff's
        # bounds give such starts.
        reach = (-2 * log_tail).sqrt() * k.sqrt()
        below = torch.fmax((k - reach).log(), power_law)
        y = torch.where(is_lower, below, (k + reach - log_tail).log())
        for _ in range(_NEWTON_STEPS):
            step = newton_step(y)
            y = y + step
            if can_look_at(step) and not (step.abs() * k.clamp(min=1).sqrt() > 1e-5).any():
                break
    # One Newton step from the root has the exact inverse's first derivatives, and two have its second.
    y = y.detach()
    for _ in range(2):
        y = y + newton_step(y)
    return torch.where(is_tiny, power_law, y)
