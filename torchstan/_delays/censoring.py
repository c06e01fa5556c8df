"""Censored probabilities of any continuous delay, in float64.

The three pieces of a mass are those of csrc/math/delays/censoring.h. Each is cut to the delay's support, and
mapped to the line by a double exponential, which tames an infinite end and a density that is infinite at one.
"""

import math

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import logsigmoid

from .._engine import Argument, modes
from .._engine.arguments import placed
from .._engine.tails import CDF, LOG_CDF, LOG_MASS
from ..functional.delays import LARGEST_GROWTH
from .quadrature import find_rule, finite_peak
from .support import bounds_of, parameter_like

# The first panels. sinh(7.2) is 670, near the most e-folds that a double holds.
_EDGES = (-7.2, -4.2, -2.8, -1.4, 0.0, 1.4, 2.8, 4.2, 7.2)


def _chord(x: Tensor) -> Tensor:
    """(e^x - 1) / x, with its derivatives through 0."""
    is_near = x.abs() < 0.01
    far = torch.where(is_near, 1, x)
    series = 1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7)))))
    return torch.where(is_near, series, far.expm1() / far)


class _Pieces:
    """The rising, holding and falling pieces of P(a < total <= a + s), along a first dimension."""

    def __init__(
        self, delay: Distribution, a: Tensor, s: Tensor, pwindow: Tensor, growth_rate: Tensor
    ) -> None:
        self.delay, self.like = delay, parameter_like(delay)
        self.lower, self.upper = lower, upper = bounds_of(delay, self.like)
        shape = torch.broadcast_shapes(delay.batch_shape, a.shape, s.shape, pwindow.shape, growth_rate.shape)
        a, s, w = (x.expand(shape) for x in (a, s, pwindow))
        is_open, is_narrow = s.isinf(), s < w
        s = torch.where(is_open, w + 1, s)  # any finite width that is not narrow
        shorter, late = torch.where(is_narrow, s, w), (a - w) + s
        self.top = torch.where(is_narrow, s / torch.where(is_narrow, w, 1), 1)
        self.exponent = growth_rate * pwindow
        starts = torch.stack([a - w, torch.where(is_narrow, late, a), torch.where(is_narrow, a, late)])
        widths = torch.stack([shorter, torch.where(is_narrow, w - s, s - w), shorter])
        never = torch.zeros_like(is_open)
        is_endless, is_gone = torch.stack([never, is_open, never]), torch.stack([never, never, is_open])

        # What the support cuts off each end. An endless piece holds, so only where it lies matters.
        is_early, is_late = starts < lower, ~is_endless & (starts + widths > upper)
        early, excess = (
            torch.where(is_early, lower - starts, 0),
            torch.where(is_late, starts + widths - upper, 0),
        )
        self.is_infinite = is_endless & upper.isinf()
        self.start = torch.where(is_early, lower, starts)
        self.width = torch.where(
            is_endless, torch.where(self.is_infinite, 1, upper - self.start), widths - early - excess
        )
        self.is_empty = is_gone | (self.width < 0) | ((self.width == 0) & (is_early | is_late))
        self.width = torch.where(self.is_empty, 0, self.width)
        is_cut = (is_early | is_late) & ~(self.is_empty | is_endless)
        self.early, self.excess = (
            torch.where(is_cut, part, 0) / torch.where(is_cut, widths, 1) for part in (early, excess)
        )
        middle = torch.where(upper.isinf(), lower + lower.abs() + 1, lower / 2 + upper / 2)
        self.inner = torch.where(
            lower.isinf(), upper.clamp(max=1) - upper.clamp(max=1).abs() - 1, middle
        ).detach()

    def terms(self, x: Tensor, is_used: Tensor | bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """The integrand over the width is exp(first) * second. The third says where it could be evaluated."""
        y = x.sinh()
        before, after = y.sigmoid(), y.neg().sigmoid()
        t = (self.start + self.width * torch.where(self.is_infinite, y.exp(), before)).to(self.like.dtype)
        is_inside = (
            (t > self.lower) & (t < self.upper) & (t.abs() > torch.finfo(t.dtype).tiny) & ~self.is_empty
        )
        log_density = self.delay.log_prob(
            torch.where(is_inside & is_used, t, self.inner.to(t.dtype))
        ).double()
        is_inside = is_inside & ((log_density < math.inf) | (y.abs() < 30))  # the formula overflows far out
        log_jacobian = torch.where(self.is_infinite, y, logsigmoid(y) + logsigmoid(-y)) + x.cosh().log()

        # The first event has a stretch of its window, of this length and this far in.
        kept = 1 - self.early - self.excess
        risen, left = (self.early + kept * before)[:, 0], (self.excess + kept * after)[:, 1:]
        length = self.top * torch.stack([risen, torch.ones_like(risen), left[:, 1]], 1)
        offset = torch.stack([1 - length[:, 0], (1 - self.top) * left[:, 0], torch.zeros_like(risen)], 1)
        log_growth = self.exponent * offset + (_chord(self.exponent * length) / _chord(self.exponent)).log()
        logs = torch.where(is_inside & is_used, log_density + log_jacobian + log_growth, -math.inf)
        return logs, length, is_inside

    def log_integrand(self, x: Tensor) -> Tensor:
        logs, length, _ = self.terms(x)
        return logs + length.log()

    def log_mass(self) -> Tensor:
        eps = torch.finfo(self.like.dtype).eps
        with torch.no_grad():
            edges = self.start.new_tensor(_EDGES).reshape(-1, *[1] * self.start.ndim)
            x, weights, log_error = find_rule(
                self.log_integrand, edges.expand(-1, *self.start.shape), 200 * eps
            )
            logs, length, is_inside = (part.detach() for part in self.terms(x))
            # Beyond the outermost times that can be represented lies about as much as in the last e-fold.
            for sign in (1, -1):
                outermost = torch.where(is_inside, sign * x, -math.inf).argmax(0, keepdim=True)
                log_error = log_error.logaddexp((logs + length.log()).gather(0, outermost)[0])
            # Nodes that add nothing stay out of the graph, where 0 times an infinite slope would be NaN.
            is_used = ~(logs < finite_peak(logs) - 150)
        logs, length, _ = self.terms(x, is_used)
        peak = finite_peak(logs.flatten(0, 1))
        total = ((logs - peak).exp() * weights * length).sum(0).mul(self.width).sum(0)
        is_none = total == 0
        log_mass = torch.where(is_none, -math.inf, torch.where(is_none, 1, total).log() + peak)
        error = ((log_error - log_mass).exp() * self.width).sum(0).detach()
        return torch.where(error > eps ** (1 / 3) * (1 + log_mass.abs()), math.nan, log_mass)


@modes.outside_compiled_graphs
def by_quadrature(form: int, times: tuple[Argument, ...], delay: Distribution) -> Tensor:
    """As ``functional.delays.censored``, with L at least 0."""
    device = parameter_like(delay).device
    given = [placed(x, torch.float64, device) for x in times]
    varying = [x for x in given if x.numel() != 1]
    if (
        delay.batch_shape.numel() != 1
        or not varying
        or not modes.is_plain(given)
        or any(x.requires_grad or x.isnan().any() for x in varying)
    ):
        return _each_by_quadrature(form, given, delay)
    # Data in whole days repeat, so under one law each distinct row is integrated once.
    shape = torch.broadcast_shapes(delay.batch_shape, *[x.shape for x in given])
    rows = torch.stack([x.expand(shape).flatten() for x in varying], -1)
    distinct, places = rows.unique(dim=0, return_inverse=True)
    columns = iter(distinct.unbind(-1))
    given = [x if x.numel() == 1 else next(columns) for x in given]
    return _each_by_quadrature(form, given, delay).flatten()[places.view(shape)]


def _each_by_quadrature(form: int, times: list[Tensor], delay: Distribution) -> Tensor:
    d, w, s, L, D, rate = times
    is_valid = (w >= 0) & (s >= 0) & (L >= 0) & (L < D) & ((rate * w).abs() <= LARGEST_GROWTH)
    w, rate, L, D = (
        torch.where(is_valid, x, harmless) for x, harmless in ((w, 1), (rate, 0), (L, 0), (D, 1))
    )

    def log_mass(start: Tensor, width: Tensor, inside: Tensor) -> Tensor:
        return _Pieces(
            delay, torch.where(inside, start, 0), torch.where(inside, width, 1), w, rate
        ).log_mass()

    if form == LOG_MASS:
        start = torch.where(d < L, L, d)
        width = torch.where(d + s > D, D - start, torch.where(d < L, (d - L) + s, s))
        inside = (width > 0) & d.isfinite()
        log = torch.where(inside, log_mass(start, width, inside) - log_mass(L, D - L, is_valid), -math.inf)
    else:
        inside, is_lower = (d > L) & (d < D), form in (CDF, LOG_CDF)
        odds = log_mass(L, d - L, inside) - log_mass(d, D - d, inside)
        is_certain = d >= D if is_lower else d <= L
        log = torch.where(
            inside, logsigmoid(odds if is_lower else -odds), torch.where(is_certain, 0, -math.inf)
        )
    log = torch.where(is_valid & ~d.isnan(), log - log.detach().clamp(min=0), math.nan)
    return log if form >= LOG_CDF else log.exp()
