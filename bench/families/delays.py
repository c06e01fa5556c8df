"""Primary-censored delays, and the generalised gamma distribution."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Gamma, LogNormal, Weibull

from torchstan import distributions, functional

from ..law import Law
from ..problem import DERIVATIVES, IN_PYRO, JAX_SPECIAL, JNP, SCIPY_STATS, Case, Entry, Peer, Problem, Stan

DAYS = 41
_OURS_IN_PYRO = Peer("torchstan.pyro")


def _lognormal_integral(xp: Any, special: Any, t: Any, mu: Any, sigma: Any) -> Any:
    z = (xp.log(t) - mu) / sigma
    return t * special.ndtr(z) - xp.exp(mu + sigma**2 / 2) * special.ndtr(z - sigma)


def _gamma_integral(xp: Any, special: Any, t: Any, shape: Any, rate: Any) -> Any:
    return t * special.gammainc(shape, rate * t) - shape / rate * special.gammainc(shape + 1, rate * t)


def _weibull_integral(xp: Any, special: Any, t: Any, shape: Any, scale: Any) -> Any:
    z, order = (t / scale) ** shape, 1 + 1 / shape
    return -t * xp.expm1(-z) - scale * xp.exp(special.gammaln(order)) * special.gammainc(order, z)


@dataclass(frozen=True)
class Delay:
    dist: str
    parameters: Callable[[Case], tuple[Tensor, ...]]  # medians of 3 to 8 days
    law: Callable[..., Any]
    integral: Callable[..., Any] | None = None  # of the cdf, for the peers

    def _stan(self, suffix: str, arrays: Any = None) -> Stan | None:
        return Stan("delays.cpp", f"censored_{self.dist}_{suffix}", arrays) if self.integral else None

    def _plain_masses(self, xp: Any, special: Any, weights: Any, *parameters: Any) -> Any:
        ends = xp.cumsum(xp.ones_like(weights), 0)
        integral = self.integral(xp, special, ends, *[x[..., None] for x in parameters])  # type: ignore[misc]
        cdf = xp.diff(integral, prepend=xp.zeros_like(integral[..., :1]))
        return (xp.diff(cdf, prepend=xp.zeros_like(cdf[..., :1])) / cdf[..., -1:]) @ weights

    def vectorized(self, suffix: str, case: Case) -> Problem:
        """The times are for a parameter set, with its 41 days."""
        case, function = case.of_rows(DAYS), getattr(functional, f"primarycensored_{suffix}")
        problem = Problem(
            (torch.rand(DAYS, dtype=case.dtype),),
            self.parameters(case),
            lambda weights, *parameters: function(DAYS - 1, self.dist, parameters) @ weights,
            elements=case.elements,
        )
        if suffix == "pmf_vectorized" and self.integral:
            problem.with_stan = self._stan(suffix, lambda *given: given)
            problem.with_jax = lambda *given: self._plain_masses(JNP, JAX_SPECIAL, *given)
            if self.dist == "lognormal":  # torch's gammainc has no derivative in the shape
                problem.with_torch = functools.partial(self._plain_masses, torch, torch.special)
        return problem

    def _draws(self, case: Case, D: Tensor | float = math.inf) -> tuple[Tensor, tuple[Tensor, ...]]:
        parameters = self.parameters(case)
        law = distributions.PrimaryCensored(self.law(*parameters), D=D).expand(case.batch)
        return law.sample(), parameters

    def mass(self, truncated: bool, case: Case) -> Problem:
        """Truncation is at each row's own D."""
        bound = torch.randint(5, 60, case.batch).to(case.dtype) if truncated else math.inf
        d, parameters = self._draws(case, bound)

        def split(given: tuple[Tensor, ...]) -> tuple[Tensor | float, tuple[Tensor, ...]]:
            return (given[0], given[1:]) if truncated else (math.inf, given)

        def function(d: Tensor, *given: Tensor, reduction: str = "none") -> Tensor:
            D, params = split(given)
            return functional.primarycensored_lpmf(d, self.dist, params, D=D, reduction=reduction)

        def law(module: Any, given: tuple[Tensor, ...]) -> Any:
            D, params = split(given)
            return module.PrimaryCensored(self.law(*params), D=D)

        def arrays(d: Tensor, *given: Tensor) -> list[Tensor]:
            D, params = split(given)
            return [x.flatten() for x in torch.broadcast_tensors(d, torch.as_tensor(D).double(), *params)]

        return Problem(
            (d, bound) if isinstance(bound, Tensor) else (d,),
            parameters,
            function,
            lambda d, *given: law(distributions, given).log_prob(d),
            with_stan=self._stan("lpmf", arrays),
            site=lambda d, *given: (law(_OURS_IN_PYRO, given), d),
        )

    def tail(self, suffix: str, method: str, case: Case) -> Problem:
        d, parameters = self._draws(case)
        function = getattr(functional, f"primarycensored_{suffix}")
        return Problem(
            (d,),
            parameters,
            lambda d, *params: function(d + 1, self.dist, params),
            lambda d, *params: getattr(distributions.PrimaryCensored(self.law(*params)), method)(d),
            with_stan=self._stan(suffix, lambda d, *params: torch.broadcast_tensors(d + 1, *params))
            if suffix == "lcdf"
            else None,
        )

    def sample(self, case: Case) -> Problem:
        return Problem(
            (),
            self.parameters(case),
            with_class=lambda *given: distributions.PrimaryCensored(self.law(*given), D=15).sample(
                case.shared
            ),
            elements=case.elements,
            is_random=True,
        )

    def quantile(self, case: Case) -> Problem:
        return Problem(
            (torch.rand(case.batch, dtype=case.dtype),),
            self.parameters(case),
            with_class=lambda p, *given: distributions.PrimaryCensored(self.law(*given)).icdf(p),
        )


def _gamma_parameters(case: Case) -> tuple[Tensor, ...]:
    shape = case.log_uniform(1.5, 8)
    return shape, shape / case.log_uniform(3, 8)


def _gengamma_parameters(case: Case) -> tuple[Tensor, ...]:
    power, k = case.log_uniform(0.7, 2), case.log_uniform(1.5, 5)
    return power, case.log_uniform(3, 8) / k ** (1 / power), k


DELAYS = (
    Delay(
        "lognormal",
        lambda case: (case.log_uniform(3, 8).log(), case.log_uniform(0.3, 0.9)),
        LogNormal,
        _lognormal_integral,
    ),
    Delay("gamma", _gamma_parameters, Gamma, _gamma_integral),
    Delay(
        "weibull",
        lambda case: (case.log_uniform(1.1, 2.5), case.log_uniform(4, 9)),
        lambda shape, scale: Weibull(scale, shape),
        _weibull_integral,
    ),
    Delay("gengamma", _gengamma_parameters, distributions.GeneralizedGamma),
)


def _gengamma_formula(xp: Any, lgamma: Any, y: Any, power: Any, scale: Any, k: Any) -> Any:
    log_z = power * xp.log(y / scale)
    return xp.log(power / y) + k * log_z - xp.exp(log_z) - lgamma(k)


GENERALIZED_GAMMA = Law(
    "gengamma",
    lambda case: (case.log_uniform(0.7, 3), case.log_uniform(0.3, 3), case.shape(0.5)),
    lambda ours, *given: ours.GeneralizedGamma(*given),
    scipy=lambda power, scale, k: SCIPY_STATS.gengamma(k, power, scale=scale),
    torch_formula=functools.partial(_gengamma_formula, torch, torch.lgamma),
    jax_formula=lambda *given: _gengamma_formula(JNP, JAX_SPECIAL.gammaln, *given),
    density="gengamma_lpdf",
)


def entries() -> Iterator[Entry]:
    yield from GENERALIZED_GAMMA.entries()
    entry = functools.partial(Entry, loop_size=10**5)
    for delay in DELAYS:
        for suffix in ("pmf_vectorized", "lpmf_vectorized"):
            build = functools.partial(delay.vectorized, suffix)
            yield entry(f"primarycensored_{suffix} {delay.dist}", build, layouts=("element",))
        for truncated in (False, True):
            name = f"primarycensored_lpmf {delay.dist}" + ", truncated" * truncated
            yield entry(name, functools.partial(delay.mass, truncated), DERIVATIVES + IN_PYRO)
        for suffix, method in (("lcdf", "log_cdf"), ("lccdf", "log_survival")):
            yield entry(
                f"primarycensored_{suffix} {delay.dist}", functools.partial(delay.tail, suffix, method)
            )
    yield entry("primarycensored sample", DELAYS[0].sample, ("value",))
    yield entry("primarycensored icdf", DELAYS[0].quantile, ("value",))
