"""Censored delays in mpmath, from the closed forms that rounding would ruin, and a score of the error."""

import functools
import math

import mpmath
import torch
from mpmath import mpf

from torchstan import functional

TIMES = ("d", "pwindow", "swindow", "L", "D", "growth_rate")
EVERYDAY = {
    "lognormal": (1.5, 0.5),
    "gamma": (5.0, 1.25),
    "weibull": (1.5, 5.0),
    "gengamma": (0.75, 2.0, 2.5),
}


def _regularised(a, z, upper):
    if z > 2 * a + 50:  # where mpmath's own choice of series can take minutes
        rest = z**a * mpmath.exp(-z - mpmath.loggamma(a)) * mpmath.hyperu(1, a + 1, z)
        return rest if upper else 1 - rest
    with mpmath.extradps(40 + int(min(z, 300))):
        head = mpmath.exp(a * mpmath.log(z) - z - mpmath.loggamma(a + 1))
        head *= mpmath.hyp1f1(1, a + 1, z, maxterms=10**6)
        return 1 - head if upper else head


def tail(dist, params, t, upper, moment=0):
    """E[T^moment; T > t] or E[T^moment; T <= t]."""
    if dist == "lognormal":
        mu, sigma = params
        total = mpmath.exp(moment * (mu + sigma**2 / 2))
        if t <= 0 or t == math.inf:
            return total * (upper == (t <= 0))
        z = (mpmath.log(t) - mu) / sigma - moment * sigma
        return total * mpmath.ncdf(-z if upper else z)
    power, scale, k = {"gamma": (1, 1 / params[1], params[0]), "weibull": (*params, 1)}.get(dist, params)
    total = scale**moment * mpmath.rf(k, mpf(moment) / power)
    if t <= 0 or t == math.inf:
        return total * (upper == (t <= 0))
    return total * _regularised(k + mpf(moment) / power, (t / scale) ** power, upper)


def _total_tail(dist, params, x, w, rate, upper):
    """P(U + T > x) or P(U + T <= x)."""
    if w == 0 or x == math.inf:
        return tail(dist, params, x, upper)
    if rate == 0:
        after, before = (
            t * tail(dist, params, t, upper) - tail(dist, params, t, upper, 1) for t in (x, x - w)
        )
        return (after - before) / w
    if dist == "gamma" and params[1] + rate > 0:  # e^(-rate t) times a gamma density is another
        k, tilted = params[0], params[1] + rate

        def between(b):
            is_late = b * x > k
            return (tail(dist, (k, b), x, is_late) - tail(dist, (k, b), x - w, is_late)) * (-1) ** is_late

        plain, damped = between(params[1]), between(tilted)
        ramp = (mpmath.exp(rate * x) * (params[1] / tilted) ** k * damped - plain) / mpmath.expm1(rate * w)
        return tail(dist, params, x - w, upper) + (-1) ** upper * ramp
    with mpmath.workdps(50):
        return mpmath.quad(
            lambda u: mpmath.exp(rate * u) * tail(dist, params, x - u, upper),
            [0, x, w] if 0 < x < w else [0, w],
        ) * (rate / mpmath.expm1(rate * w))


def log_probability(suffix, dist, d, w, s, L, D, rate, *params):
    def mass(a, b):
        upper = tail(dist, params, a, False) > 0.5
        first, second = (_total_tail(dist, params, x, w, rate, upper) for x in (a, b))
        return (first - second if upper else second - first) if a < b else 0

    if suffix == "lpmf":
        return mpmath.log(mass(max(d, L), min(d + s, D)) / mass(L, D))
    below, above = mass(L, d), mass(d, D)
    return -mpmath.log1p(above / below if suffix == "lcdf" else below / above)


def _unit(dist, position, point):
    if position == 5:
        return 1 / (point[1] or 1)
    return mpf(1) if dist == "lognormal" and position == 6 else point[position]


@functools.cache
def exact(suffix, dist, point, moved):
    """The value, the gradient and the Hessian in the positions `moved`, each with its scale.

    A scale is the result's size plus its change when each input changes by its own size.
    """
    with mpmath.workdps(120):
        point = [mpf(x) for x in point]
        units = {i: _unit(dist, i, point) for i in moved}
        steps = {i: units[i] * mpf(10) ** -17 for i in moved}

        @functools.cache
        def at(*moves):
            shifted = list(point)
            for i, sign in moves:
                shifted[i] += sign * steps[i]
            return log_probability(suffix, dist, *shifted)

        def second(i, j):
            if i == j:
                return (at((i, 1)) - 2 * at() + at((i, -1))) / steps[i] ** 2
            both = (at(*sorted([(i, sign), (j, sign)])) for sign in (1, -1))
            alone = (at((k, sign)) for k in (i, j) for sign in (1, -1))
            return (sum(both) - sum(alone) + 2 * at()) / (2 * steps[i] * steps[j])

        value = at()
        gradient = {i: (at((i, 1)) - at((i, -1))) / (2 * steps[i]) for i in moved}
        hessian = {(i, j): second(i, j) for i in moved for j in moved}
        # A log cdf near 0 needs its own digits, and may come from a rounded logarithm.
        size = abs(value) * (1 - mpmath.log(abs(value)) if 0 < abs(value) < 1 else 1)
        value_scale = (suffix == "lpmf") + size + sum(abs(point[i] * gradient[i]) for i in moved)
        scales = {
            j: 1 / units[j] + abs(gradient[j]) + sum(abs(point[i] * hessian[i, j]) for i in moved)
            for j in moved
        }
        return [
            ([float(value)], [float(value_scale)]),
            ([float(x) for x in gradient.values()], [float(x) for x in scales.values()]),
            (
                [float(x) for x in hessian.values()],
                [float(abs(hessian[i, j]) + scales[i] / units[j] + scales[j] / units[i]) for i, j in hessian],
            ),
        ]


def call(suffix, dist, d, pwindow, swindow, L, D, growth_rate, *params):
    options = {"pwindow": pwindow, "L": L, "D": D, "growth_rate": growth_rate}
    if suffix == "lpmf":
        options["swindow"] = swindow
    return getattr(functional, f"primarycensored_{suffix}")(d, dist, params, **options)


def scores(suffix, dist, point, moved, dtype, device):
    """The worst error of the value, the gradient and (in float64) the Hessian, in eps times the scale."""
    arguments = [
        torch.tensor(x, dtype=dtype, device=device, requires_grad=i in moved) for i, x in enumerate(point)
    ]
    leaves = [arguments[i] for i in moved]
    value = call(suffix, dist, *arguments)
    results = [[value], torch.autograd.grad(value, leaves, retain_graph=True)]
    if dtype == torch.float64:
        first = torch.autograd.grad(value, leaves, create_graph=True)
        results.append([h for g in first for h in torch.autograd.grad(g, leaves, retain_graph=True)])
    info = torch.finfo(dtype)
    return [
        max(
            abs(got.item() - truth) / (info.eps * scale + info.tiny) if got.isfinite() else math.inf
            for got, truth, scale in zip(ours, truths, scales, strict=True)
        )
        for ours, (truths, scales) in zip(
            results, exact(suffix, dist, tuple(point), tuple(moved)), strict=False
        )
    ]


def draw_point(random, dist, decades):
    """Shapes and windows within so many decades of 1, and a d in the bulk or far out in either tail."""

    def spread(width=decades):
        return 10 ** random.uniform(-width, width)

    centre, z = 5 * spread(), random.gauss(0, 1) * random.choice([1, 1, 4, 15])
    if dist == "lognormal":
        sigma = min(0.5 * spread(), 10)
        params, d = (math.log(centre), sigma), centre * math.exp(max(-25, min(z * sigma, 25)))
    else:
        power = 1.0 if dist == "gamma" else 1.5 * spread(min(decades, 1.3))
        k = 1.0 if dist == "weibull" else min(2 * spread(), 3000)
        scale = centre * math.exp(-max(-40, min(math.log(k) / power, 40)))
        x = math.log1p(z / math.sqrt(k) + z * z / 2 / k) if z > 0 else z / math.sqrt(k)
        d = centre * math.exp(max(-25, min(x / power, 25)))
        params = {"gamma": (k, 1 / scale), "weibull": (power, scale), "gengamma": (power, scale, k)}[dist]
    w, s = spread(), spread()
    d = random.choice([d, d, d + w * random.random(), w * random.random()])
    L, D = random.choice([(0, math.inf), (0, 2 * d + s), (d * random.random(), 1.001 * d + s * spread(1))])
    rate = random.choice([0, 1]) * spread(1) / w * random.choice([1, -1]) if dist == "gamma" else 0
    rate = abs(rate) if rate <= -params[1] / 2 else rate
    return torch.tensor([d, w, s, L, D, rate, *params], dtype=torch.float32).tolist()


def free_positions(point):
    """Those that are not at an end of their range, and the growth rate where it has a closed form."""
    return tuple(i for i, x in enumerate(point) if i > 5 or 0 < abs(x) < math.inf)
