"""Primary-censored delays: the time from the start of a first event's window to a second event.

The first event lies in a window of length ``pwindow``, with a density proportional to
``exp(growth_rate * t)``. The delay after it has the law ``dist``, and the total is truncated to ``(L, D]``.

=============== ===================== ==================================
``dist``        ``params``            cdf
=============== ===================== ==================================
``"lognormal"`` ``(mu, sigma)``       Phi((log t - mu) / sigma)
``"gamma"``     ``(shape, rate)``     P(shape, rate t)
``"weibull"``   ``(shape, scale)``    1 - exp(-(t / scale)^shape)
``"gengamma"``  ``(shape, scale, k)`` P(k, (t / scale)^shape)
=============== ===================== ==================================

A window or bound that is out of range raises ``ValueError`` if it is a Python number, and gives NaN if it is
an element of a tensor.
"""

import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape, device_of, shape_of
from .._engine.days import DaysKernel
from .._engine.kernel import checked
from .._engine.tails import LOG_CDF, LOG_COMPLEMENT, LOG_MASS, MASS, TailKernel

__all__ = [
    "gengamma_lpdf",
    "primarycensored_lccdf",
    "primarycensored_lcdf",
    "primarycensored_lpmf",
    "primarycensored_lpmf_vectorized",
    "primarycensored_pmf_vectorized",
]

# As in csrc/ops/delays.h.
LARGEST_GROWTH = 500
_BY_RATE = 8

_MOST_DAYS = 2**28
_TIMES = ("d", "pwindow", "swindow", "L", "D", "growth_rate")
_PARAMETERS = {
    "lognormal": ("mu", "sigma"),
    "gamma": ("shape", "rate"),
    "weibull": ("shape", "scale"),
    "gengamma": ("shape", "scale", "k"),
}
_LOGNORMAL = TailKernel("censored_lognormal", *_TIMES, *_PARAMETERS["lognormal"])
_GENGAMMA = TailKernel("censored_gengamma", *_TIMES, *_PARAMETERS["gengamma"])
_LOGNORMAL_DAYS, _GENGAMMA_DAYS = DaysKernel(_LOGNORMAL, 2), DaysKernel(_GENGAMMA, 3)
_gengamma_lpdf = Kernel("gengamma_lpdf", "y", "shape", "scale", "k")


def _check_law(dist: str, params: Sequence[Argument]) -> None:
    if not isinstance(dist, str) or dist not in _PARAMETERS:
        raise ValueError(f'dist must be "lognormal", "gamma", "weibull" or "gengamma", not {dist!r}')
    names = _PARAMETERS[dist]
    if not isinstance(params, (tuple, list)):
        raise TypeError(f"params must be the tuple ({', '.join(names)}), not a {type(params).__name__}")
    if len(params) != len(names):
        raise ValueError(f"params must be ({', '.join(names)}) for {dist}, but has length {len(params)}")


def _check_numbers(
    pwindow: Argument, swindow: Argument, L: Argument, D: Argument, growth_rate: Argument
) -> None:
    number = (int, float)
    if isinstance(pwindow, number):
        if not 0 <= pwindow < math.inf:
            raise ValueError(f"pwindow must be finite and at least 0, not {pwindow}")
        if isinstance(growth_rate, number) and not -LARGEST_GROWTH <= growth_rate * pwindow <= LARGEST_GROWTH:
            raise ValueError(
                f"growth_rate * pwindow must be within +-{LARGEST_GROWTH}, not {growth_rate * pwindow}"
            )
    if isinstance(swindow, number) and not swindow >= 0:
        raise ValueError(f"swindow must be at least 0, not {swindow}")
    if isinstance(D, number):
        if isinstance(L, number) and not L < D:
            raise ValueError(f"L must be below D, but L is {L} and D is {D}")
        if not D > 0:
            raise ValueError(f"D must be above 0, not {D}")


def censored(
    form: int,
    times: tuple[Argument, ...],
    dist: str,
    params: Sequence[Argument],
    reduction: str = "none",
    along_days: bool = False,
) -> Tensor:
    """Any form of any law. ``times`` is d, pwindow, swindow, L, D and growth_rate."""
    _check_law(dist, params)
    _check_numbers(*times[1:])
    if dist == "lognormal":
        return (_LOGNORMAL_DAYS if along_days else _LOGNORMAL)(form, *times, *params, reduction=reduction)
    kernel = _GENGAMMA_DAYS if along_days else _GENGAMMA
    if dist != "gamma":
        return kernel(form, *times, *params, *(1.0,) * (dist == "weibull"), reduction=reduction)
    try:
        return kernel(form + _BY_RATE, *times, 1.0, params[1], params[0], reduction=reduction)
    except (TypeError, ValueError) as error:
        refusal = error
    # The kernel knows the gamma's parameters by other names.
    names, given = (*_TIMES, *_PARAMETERS[dist])[along_days:], (*times, *params)[along_days:]
    checked(names, given, lambda arguments: broadcast_shape(names, [shape_of(x) for x in arguments]))
    raise refusal


def primarycensored_lcdf(
    d: Argument,
    dist: str,
    params: Sequence[Argument],
    *,
    pwindow: Argument = 1.0,
    L: Argument = 0.0,
    D: Argument = math.inf,
    growth_rate: Argument = 0.0,
    reduction: str = "none",
) -> Tensor:
    """log P(total <= d)."""
    return censored(LOG_CDF, (d, pwindow, 0.0, L, D, growth_rate), dist, params, reduction)


def primarycensored_lccdf(
    d: Argument,
    dist: str,
    params: Sequence[Argument],
    *,
    pwindow: Argument = 1.0,
    L: Argument = 0.0,
    D: Argument = math.inf,
    growth_rate: Argument = 0.0,
    reduction: str = "none",
) -> Tensor:
    """log P(total > d)."""
    return censored(LOG_COMPLEMENT, (d, pwindow, 0.0, L, D, growth_rate), dist, params, reduction)


def primarycensored_lpmf(
    d: Argument,
    dist: str,
    params: Sequence[Argument],
    *,
    pwindow: Argument = 1.0,
    swindow: Argument = 1.0,
    L: Argument = 0.0,
    D: Argument = math.inf,
    growth_rate: Argument = 0.0,
    reduction: str = "none",
    propto: bool = False,
) -> Tensor:
    """log P(d < total <= d + swindow). The bin is cut to (L, D], and one wholly outside gives -inf."""
    return censored(LOG_MASS, (d, pwindow, swindow, L, D, growth_rate), dist, params, reduction)


def _along_days(
    form: int,
    max_delay: int,
    dist: str,
    params: Sequence[Argument],
    pwindow: Argument,
    L: Argument,
    D: Argument | None,
    growth_rate: Argument,
) -> Tensor:
    if not isinstance(max_delay, (int, torch.SymInt)):
        try:
            max_delay = operator.index(max_delay)
        except TypeError:
            raise TypeError(f"max_delay must be an integer, not {max_delay!r}") from None
    if not 0 <= max_delay < _MOST_DAYS:
        raise ValueError(f"max_delay must be from 0 to {_MOST_DAYS - 1}, not {max_delay}")
    windows = pwindow, 1.0, L, max_delay + 1 if D is None else D, growth_rate
    days = torch.arange(
        max_delay + 1, device=device_of((*(params if isinstance(params, (tuple, list)) else ()), *windows))
    )
    return censored(form, (days, *windows), dist, params, along_days=True)


def primarycensored_lpmf_vectorized(
    max_delay: int,
    dist: str,
    params: Sequence[Argument],
    *,
    pwindow: Argument = 1.0,
    L: Argument = 0.0,
    D: Argument | None = None,
    growth_rate: Argument = 0.0,
) -> Tensor:
    """``primarycensored_lpmf`` for d = 0 ... max_delay, along a new last dimension.

    ``D=None`` means ``max_delay + 1``, so that the masses sum to 1.
    """
    return _along_days(LOG_MASS, max_delay, dist, params, pwindow, L, D, growth_rate)


def primarycensored_pmf_vectorized(
    max_delay: int,
    dist: str,
    params: Sequence[Argument],
    *,
    pwindow: Argument = 1.0,
    L: Argument = 0.0,
    D: Argument | None = None,
    growth_rate: Argument = 0.0,
) -> Tensor:
    """The exponential of ``primarycensored_lpmf_vectorized``, from the same kernel."""
    return _along_days(MASS, max_delay, dist, params, pwindow, L, D, growth_rate)


def gengamma_lpdf(
    y: Argument,
    shape: Argument,
    scale: Argument,
    k: Argument,
    *,
    reduction: str = "none",
    propto: bool = False,
) -> Tensor:
    """The log density of y > 0, where (y / scale)^shape is Gamma(k, 1)."""
    return _gengamma_lpdf(y, shape, scale, k, reduction=reduction)
