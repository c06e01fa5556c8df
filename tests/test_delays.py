"""The censored delays against mpmath and exact laws, and at their edges."""

import math
import random

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstan.functional import (
    gengamma_lpdf,
    primarycensored_lccdf,
    primarycensored_lcdf,
    primarycensored_lpmf,
    primarycensored_lpmf_vectorized,
    primarycensored_pmf_vectorized,
)

from .delays import EVERYDAY, call, draw_point, free_positions, log_probability, scores
from .table import both_dtypes

inf, nan = math.inf, math.nan
LIMITS = {"value": 256, "gradient": 256, "Hessian": 1e5}
every_dist = pytest.mark.parametrize("dist", EVERYDAY)
every_suffix = pytest.mark.parametrize("suffix", ["lpmf", "lcdf", "lccdf"])


def doubles(values, device, **options):
    return [torch.tensor(x, dtype=torch.float64, device=device, **options) for x in values]


def assert_accurate(suffix, dist, point, dtype, device, moved=None):
    moved = moved or [i for i in free_positions(point) if suffix == "lpmf" or i != 2]
    worst = scores(suffix, dist, point, tuple(moved), dtype, device)
    for (order, limit), score in zip(LIMITS.items(), worst, strict=False):
        assert score <= limit, f"the {order} at {point}"


@every_dist
@every_suffix
@pytest.mark.parametrize("decades", [0.7, 4], ids=["everyday", "wide"])
def test_keeps_its_digits(dist, suffix, decades, backend_device):
    draws = random.Random(f"{dist} {suffix} {decades}")
    for _ in range(3):
        point = draw_point(draws, dist, decades)
        for dtype in (torch.float64, torch.float32):
            assert_accurate(suffix, dist, point, dtype, backend_device)


@pytest.mark.parametrize(
    ("dist", "point"),
    [
        ("gamma", (40, 1, 1, 0, 45, 0, 5, 1.25)),  # the cdf has rounded to 1
        ("gamma", (0, 1, 1, 0, inf, 0, 1e-9, 1e-3)),  # the density is spread over a billion e-folds
        ("gamma", (1, 1, 1, 0, inf, 0, 1e-9, 1e-3)),  # and only its thin rest reaches the next day
        ("gamma", (3, 2, 1, 0, inf, 0, 2000, 800)),  # a sharp peak on a ramp
        ("gamma", (6, 1, 1, 0, 9, 0, 40, 1e-30)),  # truncation keeps e^-2800 of the law
        ("gamma", (2.25, 3, 0.5, 1, 30, 12, 0.5, 0.25)),  # steep growth
        ("gamma", (7, 4, 1, 0, inf, -9, 20, 10)),
        ("lognormal", (1, 1, 1, 0, inf, 0, -500, 3)),
        ("lognormal", (2, 1, 1, 0, inf, 0, 0.5, 1e-12)),
        ("lognormal", (9, 1, 1, 0, 10.5, 0, 300, 1)),
        ("lognormal", (5, 1e-9, 1, 0, inf, 0, 1.5, 0.5)),
        ("lognormal", (5, 1, 1e-9, 0, inf, 0, 1.5, 0.5)),
        ("weibull", (40, 1, 1, 0, inf, 0, 8, 1)),  # the density falls by e in 1e-12 days
        ("weibull", (3, 0, 1, 0, inf, 0, 1.5, 5)),  # an exactly known first event
        ("weibull", (3, 1, inf, 0, inf, 0, 1.5, 5)),
        ("gengamma", (5, 1, 1, 0, inf, 0, 0.0535, 4.1e-56, 1000)),  # on the ridge towards the lognormal
    ],
)
def test_each_method(dist, point, backend_device):
    moved = [i for i in free_positions(point) if i > 5 or point[0] not in (0, point[1])]
    assert_accurate("lpmf", dist, point, torch.float64, backend_device, moved)


@pytest.mark.parametrize(
    ("dist", "point"),
    [
        ("gamma", (2.25, 3, 0.5, 1, 30, 150, 0.5, 0.25)),
        ("lognormal", (5e-100, 1e-100, 3e-100, 0, inf, 0, -229, 0.5)),
    ],
)
def test_wide_numbers_lack_only_the_second_derivatives_between_times(dist, point, backend_device):
    assert_accurate("lpmf", dist, point, torch.float64, backend_device, (6, 7))
    value, gradient, hessian = scores(
        "lpmf", dist, point, free_positions(point), torch.float64, backend_device
    )
    assert max(value, gradient) <= 256
    assert hessian == inf  # NaN, as docs/delays.md says, and never a wrong number


@pytest.mark.parametrize("shape", [20, 100, 400])
def test_a_mass_beyond_all_range_has_its_logarithm(shape, device):
    """It is the survival at 3 days over the hazard there."""
    got = primarycensored_lpmf(4, "weibull", doubles((shape, 1), device))
    assert got.item() == pytest.approx(-(3.0**shape) - math.log(shape * 3.0 ** (shape - 1)), rel=1e-12)


@every_dist
@pytest.mark.parametrize("growth_rate", [0, 1e-12, 0.3, -2])
def test_growth_and_its_derivative_through_zero(dist, growth_rate, device):
    point = (2.5, 2, 1, 0, inf, growth_rate, *EVERYDAY[dist])
    with mpmath.workdps(40):
        step = mpmath.mpf(1e-9)
        up, down = (
            log_probability("lpmf", dist, *map(mpmath.mpf, (*point[:5], growth_rate + shift, *point[6:])))
            for shift in (step, -step)
        )
        expected = [float((up + down) / 2), float((up - down) / (2 * step))]
    arguments = doubles(point, device, requires_grad=True)
    value = call("lpmf", dist, *arguments)
    assert [value.item(), torch.autograd.grad(value, arguments[5])[0].item()] == pytest.approx(
        expected, rel=1e-13
    )


def test_a_window_of_zero_has_its_one_sided_derivative(device):
    """A short window delays the total by half its length."""
    d, pwindow = doubles((3.0, 0.0), device, requires_grad=True)
    in_d, in_window = torch.autograd.grad(
        primarycensored_lpmf(d, "gamma", (5, 1.2), pwindow=pwindow), (d, pwindow)
    )
    assert in_window.item() == pytest.approx(-in_d.item() / 2, rel=1e-13)


@given(
    st.sampled_from(list(EVERYDAY)),
    st.integers(0, 2**32),
    st.sampled_from([0.0, 0.25, 1.0, 1.0, 2.5]),
    st.sampled_from([(0, None), (0, 7.5), (2, 12), (0.75, 30.0)]),
    st.sampled_from([0.0, 0.0, 0.2, -3.0]),
)
def test_the_days_sum_to_one_and_are_the_bins_masses(
    backend_device, dist, seed, pwindow, bounds, growth_rate
):
    draws = random.Random(seed)
    rows = [draw_point(draws, dist, 2)[6:] for _ in range(9)]
    params = doubles(zip(*rows, strict=True), backend_device, requires_grad=True)
    options = {"pwindow": pwindow, "L": bounds[0], "growth_rate": growth_rate}
    days = torch.arange(30, device=backend_device)[:, None]

    logs = primarycensored_lpmf_vectorized(29, dist, params, D=bounds[1], **options)
    masses = primarycensored_pmf_vectorized(29, dist, params, D=bounds[1], **options)
    each = primarycensored_lpmf(days, dist, params, D=bounds[1] or 30, **options).T

    assert (masses >= 0).all()
    torch.testing.assert_close(masses.sum(-1), torch.ones_like(params[0]), rtol=0, atol=1e-13)
    torch.testing.assert_close(logs, each, rtol=1e-14, atol=1e-14)
    torch.testing.assert_close(masses, each.exp(), rtol=1e-12, atol=1e-300)
    weights = torch.rand_like(logs) * (each > -700)
    for ours, expected in ((logs, each), (masses, each.exp())):
        gradients = (torch.autograd.grad(x, params, weights, retain_graph=True) for x in (ours, expected))
        torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-12)


@every_dist
def test_a_row_does_not_depend_on_its_neighbours(dist, backend_device):
    draws = random.Random(3)
    points = [draw_point(draws, dist, 1.5) for _ in range(19)]
    points[4][6], points[7][1], points[9][0] = nan, 1.0, 1e-100
    columns = doubles(zip(*points, strict=True), backend_device)

    def results(d, pwindow, swindow, L, D, growth_rate, *params):
        days = primarycensored_lpmf_vectorized(6, dist, params, pwindow=pwindow, growth_rate=growth_rate)
        each = [call(x, dist, d, pwindow, swindow, L, D, growth_rate, *params) for x in ("lpmf", "lcdf")]
        return torch.cat([days, torch.stack(each, -1)], -1)

    alone = torch.stack([results(*row) for row in zip(*columns, strict=True)])
    torch.testing.assert_close(results(*columns), alone, rtol=0, atol=0, equal_nan=True)


def test_many_days_and_many_rows_on_several_threads(device, set_threads):
    """An exponential delay's masses are geometric from day 1 on."""
    set_threads(2)
    rate = torch.linspace(0.001, 3, 21, dtype=torch.float64, device=device).reshape(3, 7)
    logs = primarycensored_lpmf_vectorized(5000, "gamma", (1.0, rate.T.contiguous().T), D=inf)
    first = (rate.neg().expm1().square() / rate).log()
    expected = first[..., None] - rate[..., None] * torch.arange(5000, device=device)
    torch.testing.assert_close(logs[..., 1:], expected, rtol=1e-14, atol=1e-14)


@every_dist
@both_dtypes
def test_outside_the_support(dist, dtype, device):
    d = torch.tensor([-inf, -3, 1, 2, 9, 12, inf], dtype=dtype, device=device, requires_grad=True)
    params = [torch.tensor(x, dtype=dtype, device=device, requires_grad=True) for x in EVERYDAY[dist]]
    lcdf, lccdf = (f(d, dist, params, L=2, D=9) for f in (primarycensored_lcdf, primarycensored_lccdf))
    lpmf = primarycensored_lpmf(d, dist, params, L=2, D=9)[[0, 1, 2, 4, 5, 6]]
    assert lcdf.tolist() == [-inf] * 4 + [0] * 3
    assert lccdf.tolist() == [0] * 4 + [-inf] * 3
    assert lpmf.tolist() == [-inf] * 6
    for value in (lcdf, lccdf, lpmf):
        assert not any(gradient.any() for gradient in torch.autograd.grad(value.sum(), [d, *params]))


@every_dist
@pytest.mark.parametrize(
    "fault", [{"pwindow": -1.0}, {"pwindow": inf}, {"L": 20.0}, {"D": nan}, {"growth_rate": 501.0}]
)
def test_a_bad_window_raises_as_a_number_and_is_a_maskable_nan_in_a_tensor(dist, fault, device):
    good = {"pwindow": 1.0, "L": 0.0, "D": 20.0, "growth_rate": 0.0}
    ((name, bad),) = fault.items()
    params = doubles(EVERYDAY[dist], device, requires_grad=True)
    for function in (primarycensored_lpmf, primarycensored_lcdf, primarycensored_pmf_vectorized):
        with pytest.raises(ValueError, match=name):
            function(3, dist, params, **good | fault)
        both = function(3, dist, params, **good | {name: doubles([[good[name], bad]], device)[0]})
        alone = function(3, dist, params, **good)
        assert both[1].isnan().all()
        torch.testing.assert_close(both[0], alone)
        torch.testing.assert_close(*(torch.autograd.grad(x.sum(), params) for x in (both[0], alone)))


@pytest.mark.parametrize(
    ("error", "message", "use"),
    [
        (ValueError, "dist must be", lambda x: primarycensored_lpmf(x, "normal", (1, 1))),
        (
            ValueError,
            r"params must be \(shape, rate\)",
            lambda x: primarycensored_lcdf(x, "gamma", (1, 1, 1)),
        ),
        (TypeError, "params must be the tuple", lambda x: primarycensored_lpmf(x, "gamma", x)),
        (ValueError, "swindow", lambda x: primarycensored_lpmf(x, "gamma", (1, 1), swindow=-1)),
        (ValueError, "rate has shape", lambda x: primarycensored_lpmf(x, "gamma", (1, x[:2]))),
        (ValueError, "rate has shape", lambda x: primarycensored_pmf_vectorized(4, "gamma", (x, x[:2]))),
        (ValueError, "sigma has shape", lambda x: primarycensored_pmf_vectorized(4, "lognormal", (x, x[:2]))),
        (TypeError, "shape must be", lambda x: primarycensored_lpmf(x, "gamma", ("1", 1))),
        (ValueError, "reduction", lambda x: primarycensored_lpmf(x, "gamma", (1, 1), reduction="mean")),
        (ValueError, "max_delay", lambda x: primarycensored_pmf_vectorized(-1, "gamma", (x, x))),
        (ValueError, "max_delay", lambda x: primarycensored_pmf_vectorized(2**40, "gamma", (x, x))),
        (TypeError, "max_delay", lambda x: primarycensored_pmf_vectorized(2.5, "gamma", (x, x))),
        (ValueError, "L must be below D", lambda x: primarycensored_pmf_vectorized(4, "gamma", (x, x), L=5)),
    ],
)
def test_a_refusal_names_the_argument(error, message, use, device):
    with pytest.raises(error, match=message):
        use(torch.ones(3, device=device))


@every_dist
def test_dtypes_and_an_empty_batch(dist, device):
    params = [torch.full((2,), x, device=device) for x in EVERYDAY[dist]]
    d = torch.tensor([3, 4], device=device)
    for use in (
        lambda p: primarycensored_lpmf(d[: len(p[0])], dist, p),
        lambda p: primarycensored_pmf_vectorized(5, dist, p),
    ):
        wide = use(params)
        assert wide.dtype == torch.float32
        assert torch.equal(use([x.bfloat16() for x in params]), wide.bfloat16())
        assert use([x[:0] for x in params]).shape == (0, *wide.shape[1:])
        with torch.autocast(device.type):
            assert use([x.bfloat16() for x in params]).dtype == torch.float32
    assert primarycensored_lpmf(d[:0], dist, EVERYDAY[dist], reduction="sum") == 0


@both_dtypes
@pytest.mark.parametrize(
    "point",
    [
        (3, 1.5, 2, 2.5),
        (1e-30, 0.25, 4, 0.125),
        (2.0**20, 1, 1, 2.0**20 + 500),
        (3, 30, 2, 1e-6),
        (1e15, 1, 1, 1e15),
    ],
)
def test_the_generalised_gamma_density(point, dtype, backend_device):
    def formula(y, shape, scale, k):
        z = (y / scale) ** shape
        return mpmath.log(shape / y) + k * mpmath.log(z) - z - mpmath.loggamma(k)

    leaves = [torch.tensor(x, dtype=dtype, device=backend_device, requires_grad=True) for x in point]
    value = gengamma_lpdf(*leaves)
    with mpmath.workdps(120):
        at = [mpmath.mpf(x.item()) for x in leaves]

        def in_logs(*orders):
            moved = lambda *u: formula(*(x * mpmath.exp(step) for x, step in zip(at, u, strict=True)))  # noqa: E731
            return float(mpmath.diff(moved, [0] * 4, [orders.count(i) for i in range(4)]))

        eps = 32 * torch.finfo(dtype).eps
        assert abs(value.item() - in_logs()) <= eps * (
            1 + abs(in_logs()) + sum(abs(in_logs(i)) for i in range(4))
        )
        for i, gradient in enumerate(torch.autograd.grad(value, leaves)):
            scale = 1 + abs(in_logs(i)) + sum(abs(in_logs(i, j)) for j in range(4))
            assert abs(gradient.item() * float(at[i]) - in_logs(i)) <= eps * scale
