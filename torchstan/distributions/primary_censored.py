"""A delay as it is recorded when both its events are known only to windows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution, Exponential, Gamma, LogNormal, Weibull, constraints

from .._delays.censoring import by_quadrature
from .._delays.support import bounds_of, parameter_like
from .._engine import Argument
from .._engine.arguments import broadcast_shape, device_of, promoted_dtype, result_dtype
from .._engine.masking import can_look_at
from .._engine.modes import is_all_true
from .._engine.tails import LOG_MASS
from ..functional.delays import LARGEST_GROWTH, censored
from ._base import parameter
from ._cdf import Count
from ._validation import check_interval, holds
from .generalized_gamma import GeneralizedGamma

__all__ = ["PrimaryCensored"]

_REJECTION_ROUNDS = 12


def _kernel_law(delay: Any) -> tuple[str, Sequence[Argument]] | None:
    """``dist`` and ``params``, if the delay has one of the kernels' densities."""

    def has_density_of(law: type[Distribution]) -> bool:
        return isinstance(delay, law) and type(delay).log_prob is law.log_prob

    if has_density_of(LogNormal):
        return "lognormal", (delay.loc, delay.scale)
    if has_density_of(Gamma):
        return "gamma", (delay.concentration, delay.rate)
    if has_density_of(Weibull):
        return "weibull", (delay.concentration, delay.scale)
    if has_density_of(Exponential):
        return "gamma", (1.0, delay.rate)
    if has_density_of(GeneralizedGamma):
        return "gengamma", [*delay._given.values()]
    return None


class _LeftEdges(constraints.Constraint):
    """The left edges of the bins that meet (L, D]."""

    is_discrete = True

    def __init__(self, lower_bound: Argument, upper_bound: Argument) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value > self.lower_bound) & (value < self.upper_bound)

    def __repr__(self) -> str:
        return "L - swindow < value < D"


class PrimaryCensored(Count):
    """The bin that holds U + T, where U is a first event's time within its window and T is the ``delay``.

    U has a density proportional to ``exp(growth_rate * U)`` on (0, pwindow), and U + T is truncated to
    (L, D]. Bins are ``swindow`` wide, start at 0, and are named by their left edges. ``log_prob(d)`` is that
    of (d, d + swindow] for any d.

    torch's ``LogNormal``, ``Gamma``, ``Weibull`` and ``Exponential``, and ``GeneralizedGamma``, take the
    kernels. Any other continuous distribution takes a much slower quadrature of its ``log_prob``.
    """

    arg_constraints = {
        "pwindow": constraints.nonnegative,
        "swindow": constraints.positive,
        "L": constraints.nonnegative,
        "D": constraints.positive,
        "growth_rate": constraints.real,
    }
    _limits = {"D": math.inf}
    _copied = (*Count._copied, "delay")

    pwindow = parameter("pwindow")
    swindow = parameter("swindow")
    L = parameter("L")
    D = parameter("D")
    growth_rate = parameter("growth_rate")

    def __init__(
        self,
        delay: Distribution,
        pwindow: Argument = 1.0,
        swindow: Argument = 1.0,
        L: Argument = 0.0,
        D: Argument = math.inf,
        growth_rate: Argument = 0.0,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(delay, Distribution):
            raise TypeError(f"delay must be a torch distribution, not a {type(delay).__name__}")
        if delay.event_shape or (_kernel_law(delay) is None and delay.support.is_discrete):  # type: ignore[union-attr]
            raise ValueError(f"delay must be a continuous distribution of one number, not {delay}")
        self.delay = delay
        given = {"pwindow": pwindow, "swindow": swindow, "L": L, "D": D, "growth_rate": growth_rate}
        super().__init__(given, validate_args)

    def _batch_shape_of(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        return broadcast_shape(["delay", *self._given], [self.delay.batch_shape, *shapes])

    def _validate_parameters(self, given: dict[str, Any]) -> None:
        super()._validate_parameters(given)
        pwindow, _, L, D, growth_rate = self._given.values()
        for holding, expected in (
            (L < D, "L to be below D"),
            (
                abs(growth_rate * pwindow) <= LARGEST_GROWTH,
                f"growth_rate * pwindow within +-{LARGEST_GROWTH}",
            ),
        ):
            if not (is_all_true(holding) if isinstance(holding, Tensor) else holding):
                raise ValueError(f"Expected {expected} in distribution {self}")

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"(delay: {self.delay}, ", 1)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return _LeftEdges(self._given["L"] - self._given["swindow"], self._given["D"])

    def _is_in_support(self, value: Tensor, direct: bool) -> bool:
        edges: Any = self.support
        return holds(check_interval, (edges.lower_bound, edges.upper_bound, math.nan), value, direct)

    def _reals(self) -> list[Argument]:
        law = _kernel_law(self.delay)
        return [*self._given.values(), *(law[1] if law else [parameter_like(self.delay)])]

    def _options(self) -> dict[str, Any]:
        return {"dtype": promoted_dtype(self._reals(), 0), "device": device_of(self._reals())}

    def _dtype_with(self, value: Tensor) -> torch.dtype:
        return result_dtype([value, *self._reals()], 0)

    def _probability(self, form: int, d: Tensor) -> Tensor:
        times = (d, *self._given.values())
        if law := _kernel_law(self.delay):
            return censored(form, times, *law)
        return by_quadrature(form, times, self.delay).to(self._dtype_with(d))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._probability(LOG_MASS, self._outcome(value))

    # The tails and the quantile search count bins, in float64.

    def _in_bins(self, time: Tensor) -> Tensor:
        """``time / swindow``, made whole where only rounding keeps it from that, as with 0.3 / 0.1."""
        dtypes = (self._options()["dtype"], time.dtype if time.is_floating_point() else torch.float64)
        ratio = time.detach().double() / self._double("swindow").detach()
        slack = 2 * max(torch.finfo(dtype).eps for dtype in dtypes) * ratio.abs()
        return torch.where((ratio - ratio.round()).abs() <= slack.clamp(max=0.01), ratio.round(), ratio)

    def _checked_tail(self, form: int, value: Tensor) -> Tensor:
        bins = self._in_bins(self._spread(value)).floor()
        return super()._checked_tail(form, bins).to(self._dtype_with(value))

    def _tail(self, form: int, value: Tensor) -> Tensor:
        end = (value + 1) * self._double("swindow")
        return self._probability(form, end[None])[0] if end.ndim == 0 else self._probability(form, end)

    def _first(self) -> Tensor:
        earliest = bounds_of(self.delay, parameter_like(self.delay))[0]
        return self._in_bins(torch.maximum(self._double("L"), earliest)).floor()

    def _greatest(self) -> Tensor:
        latest = bounds_of(self.delay, parameter_like(self.delay))[1] + self._double("pwindow")
        return self._in_bins(torch.minimum(self._double("D"), latest)).ceil() - 1

    def _edge(self, bins: Tensor) -> Tensor:
        return bins.double() * self._double("swindow").detach()

    def _quantile(self, p: Tensor) -> Tensor:
        if _kernel_law(self.delay) is None:  # the quadrature's last bits vary with the batch
            p = torch.where(p < 1, p * (1 - 16 * torch.finfo(parameter_like(self.delay).dtype).eps), p)
        bins = super()._quantile(p)
        return self._edge(bins.double().clamp(self._first(), self._greatest())).to(bins.dtype)

    # Sampling

    def _propose(self, count: int) -> tuple[Tensor, Tensor]:
        """The edges of totals drawn without truncation, and which of them it keeps."""
        pwindow, swindow, L, D, growth_rate = self._doubles()
        same = self.delay.batch_shape == self.batch_shape
        delays = (self.delay if same else self.delay.expand(self.batch_shape)).sample((count,)).double()
        exponent, share = growth_rate * pwindow, torch.rand_like(delays)
        share = torch.where(exponent.abs() < 1e-100, share, (share * exponent.expm1()).log1p() / exponent)
        totals = delays + pwindow * share
        edges = self._edge(((totals / swindow).ceil() - 1).clamp(self._first(), self._greatest()))
        return edges, (totals >= L) & (totals <= D)

    def _invert(self, count: int) -> Tensor:
        p = torch.rand((count, *self.batch_shape), dtype=torch.float64, device=self._options()["device"])
        return self._quantile(p)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """By rejection, and by inverting the cdf for the draws that truncation goes on refusing."""
        count = math.prod(sample_shape)
        edges, is_kept = self._propose(count)
        is_whole = all(not isinstance(self._given[name], Tensor) for name in "LD") and _kernel_law(self.delay)
        if not (is_whole and self._given["L"] == 0 and self._given["D"] == math.inf):
            can_look = can_look_at(is_kept)
            for _ in range(_REJECTION_ROUNDS * can_look):
                if is_kept.all():
                    break
                others, is_new = self._propose(count)
                edges, is_kept = torch.where(is_kept, edges, others), is_kept | is_new
            if not can_look:
                edges = self._invert(count)
            elif not is_kept.all():
                rank = (~is_kept).cumsum(0)
                edges = torch.where(
                    is_kept, edges, self._invert(int(rank.max())).gather(0, (rank - 1).relu())
                )
        return self._rounded(edges).reshape((*sample_shape, *self.batch_shape))

    # With a finite D there are finitely many bins.

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return not is_compiling() and is_all_true(self._double("D").isfinite())

    def _all_edges(self, aligned: bool) -> Tensor:
        """Along a first dimension. Unless they must be aligned, some may lie outside an element's support."""
        if not self.has_enumerate_support:
            raise NotImplementedError("the bins of a PrimaryCensored can be listed only with a finite D")
        first, last, swindow = self._first(), self._greatest(), self._double("swindow")
        if aligned and any(x.min() != x.max() for x in (first, last, swindow)):
            raise NotImplementedError("enumerate_support needs the same bins throughout the batch")
        bins = torch.arange(int(first.min()), int(last.max()) + 1, device=first.device)
        bins = bins.reshape(-1, *[1] * len(self.batch_shape))
        return bins * (swindow.detach().min() if aligned else swindow)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        edges = self._rounded(self._all_edges(aligned=True))
        return edges.expand(-1, *self.batch_shape) if expand else edges

    def _table(self) -> tuple[Tensor, Tensor]:
        edges = self._all_edges(aligned=False)
        return edges, self._probability(LOG_MASS, edges)

    @property
    def mean(self) -> Tensor:
        edges, log_mass = self._table()
        return self._statistic((edges * log_mass.exp()).sum(0))

    @property
    def variance(self) -> Tensor:
        edges, log_mass = self._table()
        mass = log_mass.exp()
        return self._statistic(((edges - (edges * mass).sum(0)).square() * mass).sum(0))

    @property
    def mode(self) -> Tensor:
        edges, log_mass = self._table()
        return self._statistic(edges.expand_as(log_mass).gather(0, log_mass.argmax(0, keepdim=True))[0])

    def entropy(self) -> Tensor:
        log_mass = self._table()[1]
        return self._statistic(-(log_mass.exp() * torch.where(log_mass == -math.inf, 0, log_mass)).sum(0))
