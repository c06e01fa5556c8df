"""GeneralizedGamma and PrimaryCensored, against SciPy and exact laws."""

import math
import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch import distributions as td

from torchstan.distributions import GeneralizedGamma, PrimaryCensored

from .delays import log_probability

inf = math.inf


def doubles(*values, device, requires_grad=False):
    return [torch.tensor(x, dtype=torch.float64, device=device, requires_grad=requires_grad) for x in values]


def assert_near(ours, expected, rtol=1e-12, atol=0.0):
    np.testing.assert_allclose(ours.detach().cpu().numpy(), expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("point", [(1.5, 2.0, 2.5), (0.3, 1e-3, 40.0), (8.0, 5.0, 0.02), (1.0, 0.5, 300.0)])
def test_the_generalised_gamma_is_scipys(point, device):
    ours, theirs = (
        GeneralizedGamma(*doubles(*point, device=device)),
        stats.gengamma(point[2], point[0], scale=point[1]),
    )
    p = np.array([1e-5, 0.01, 0.3, 0.5, 0.9, 1 - 1e-12])
    y = theirs.ppf(p)
    assert_near(ours.icdf(torch.tensor(p, device=device)), y, 1e-11)
    for name, method in (("log_prob", "logpdf"), ("cdf", "cdf"), ("log_survival", "logsf")):
        assert_near(getattr(ours, name)(torch.tensor(y, device=device)), getattr(theirs, method)(y), 1e-10)
    assert_near(
        torch.stack([ours.mean, ours.variance, ours.entropy()]), [*theirs.stats(), theirs.entropy()], 1e-10
    )
    assert stats.kstest(ours.sample((4000,)).cpu(), theirs.cdf).pvalue > 1e-3
    assert ours.icdf(torch.tensor([0.0, 1.0], device=device)).tolist() == [0, inf]


def test_the_generalised_gamma_at_a_huge_k_is_a_gammas(device):
    law = GeneralizedGamma(*doubles(1.0, 2.0, 1e14, device=device))
    entropy = math.log(2 * math.pi * math.e * 4e14) / 2
    assert_near(
        torch.stack([law.mean, law.variance, law.mode, law.entropy()]), [2e14, 4e14, 2e14 - 2, entropy]
    )


@pytest.mark.parametrize("k", [1e-6, 0.01, 1.0, 50.0, 1e9])
def test_the_generalised_gammas_quantile_inverts_its_cdf(k, device):
    law = GeneralizedGamma(*doubles(max(1 / k, 1), 1.0, k, device=device))
    (p,) = doubles([1e-200, 1e-9, 0.2, 0.5, 0.8, 0.99999, 1 - 1e-15], device=device)
    assert_near(law.log_cdf(law.icdf(p)), p.log().cpu(), 1e-8)


def test_the_generalised_gammas_quantile_and_draws_have_gradients(device):
    leaves = doubles([0.1, 0.8], 1.5, 2.0, 2.5, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda p, *x: GeneralizedGamma(*x).icdf(p), leaves)
    assert torch.autograd.gradgradcheck(lambda p, *x: GeneralizedGamma(*x).icdf(p), leaves)
    law = GeneralizedGamma(*leaves[1:])
    drawn, exact = (
        torch.stack(torch.autograd.grad(x, leaves[1:])) for x in (law.rsample((40000,)).mean(), law.mean)
    )
    torch.testing.assert_close(drawn, exact, rtol=0.03, atol=0)


class WithoutKernel(td.Distribution):
    arg_constraints = {}
    support = td.constraints.positive

    def __init__(self, inner):
        self.inner = inner
        super().__init__(inner.batch_shape, validate_args=False)

    def log_prob(self, value):
        return self.inner.log_prob(value)


KERNEL_DELAYS = {
    "lognormal": (td.LogNormal, (1.5, 0.5), "lognormal", (1.5, 0.5)),
    "sharp": (td.LogNormal, (1.0, 0.002), "lognormal", (1.0, 0.002)),
    "gamma": (td.Gamma, (0.2, 0.1), "gamma", (0.2, 0.1)),
    "weibull": (td.Weibull, (5.0, 2.5), "weibull", (2.5, 5.0)),
    "exponential": (td.Exponential, (0.4,), "gamma", (1.0, 0.4)),
    "gengamma": (GeneralizedGamma, (0.75, 2.0, 2.5), "gengamma", (0.75, 2.0, 2.5)),
}


@pytest.mark.parametrize("name", KERNEL_DELAYS)
@pytest.mark.parametrize("windows", [(1, 1, 0, inf), (2.5, 0.5, 1.25, 30), (0, 2, 0, 21)])
def test_kernels_and_quadrature_give_the_closed_form(name, windows, device):
    make, given, dist, params = KERNEL_DELAYS[name]
    leaves = doubles(*given, device=device, requires_grad=True)
    days, (w, s, L, D) = [1, 2, 4, 18], windows
    with mpmath.workdps(100):

        def exact(suffix, d):
            return float(log_probability(suffix, dist, *map(mpmath.mpf, (d, w, s, L, D, 0, *params))))

        expected = [[exact("lpmf", d) for d in days]]
        expected += [[exact(suffix, (d // s + 1) * s) for d in days] for suffix in ("lcdf", "lccdf")]
    gradients = []
    for wrap in (lambda delay: delay, WithoutKernel):
        law, d = PrimaryCensored(wrap(make(*leaves)), *windows), torch.tensor(days, device=device)
        results = torch.stack([law.log_prob(d), law.log_cdf(d), law.log_survival(d)])
        assert_near(results, expected, 1e-11, 1e-12)
        assert_near(law.cdf(d), np.exp(expected[1]), 1e-10)
        gradients.append(torch.autograd.grad(results.sum(), leaves))
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-9)


def test_quadrature_has_the_kernels_derivatives_in_the_windows(device):
    point = doubles([0.4, 2.5], [1.5, 0.0], 0.7, 0.25, 9.0, [0.0, 0.8], 1.5, device=device)

    def total(wrap, d, pwindow, swindow, L, D, growth_rate, mu):
        return (
            PrimaryCensored(wrap(td.LogNormal(mu, 0.5)), pwindow, swindow, L, D, growth_rate)
            .log_prob(d)
            .sum()
        )

    for derivative in (torch.autograd.functional.jacobian, torch.autograd.functional.hessian):
        results = (
            derivative(lambda *x, wrap=wrap: total(wrap, *x), tuple(point))
            for wrap in (lambda x: x, WithoutKernel)
        )
        torch.testing.assert_close(*results, rtol=1e-8, atol=1e-8)


def mixture(first, second):
    weights = td.Categorical(first.new_tensor([0.3, 0.7]))
    return td.MixtureSameFamily(weights, td.Gamma(torch.stack([first, second]), 2.0))


def shifted(shape, shift):
    return td.TransformedDistribution(td.Gamma(shape, 1.0), td.AffineTransform(shift, 2.0))


@pytest.mark.parametrize(
    ("make", "point", "cdf"),
    [
        (td.Uniform, (1.25, 3.4), stats.uniform(1.25, 2.15).cdf),
        (td.Pareto, (1.7, 0.3), stats.pareto(0.3, scale=1.7).cdf),
        (td.Normal, (1.0, 2.0), stats.norm(1, 2).cdf),
        (td.Laplace, (2.3, 0.7), stats.laplace(2.3, 0.7).cdf),
        (td.HalfCauchy, (2.0,), stats.halfcauchy(scale=2).cdf),
        (td.InverseGamma, (3.0, 6.0), stats.invgamma(3, scale=6).cdf),
        (shifted, (1.5, 1.3), stats.gamma(1.5, 1.3, 2).cdf),
        (mixture, (2.0, 9.0), lambda t: 0.3 * stats.gamma.cdf(2 * t, 2) + 0.7 * stats.gamma.cdf(2 * t, 9)),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_any_continuous_delay(make, point, cdf, device):
    def total_cdf(t):
        kinks = [t - x for x in (0, 1.25, 1.3, 1.7, 2.3, 3.4) if 0 < t - x < 1]
        integral = integrate.quad(lambda u: math.exp(0.5 * u) * cdf(t - u), 0, 1, points=kinks, epsabs=1e-14)[
            0
        ]
        return integral * 0.5 / math.expm1(0.5)

    expected = np.diff([total_cdf(t) for t in range(6)]) / (1 - total_cdf(0))
    leaves, days = doubles(*point, device=device, requires_grad=True), torch.arange(5, device=device)

    def masses(*x):
        return PrimaryCensored(make(*x), growth_rate=0.5).log_prob(days).exp()

    assert_near(masses(*leaves), expected, 1e-9, 1e-12)
    assert_near(masses(*[x.float() for x in leaves]), expected, 1e-4, 1e-7)
    assert torch.autograd.gradcheck(masses, leaves, fast_mode=True)


def test_a_tail_too_heavy_for_the_quadrature_is_nan(device):
    law = PrimaryCensored(td.Pareto(*doubles(1.0, 1e-3, device=device)))
    assert law.log_survival(torch.tensor(3, device=device)).isnan()


@pytest.mark.parametrize(
    ("delay", "windows"),
    [
        (td.LogNormal, (1, 1, 0, inf, 0)),
        (td.LogNormal, (3, 0.5, 1.2, 9, 0.7)),
        (td.LogNormal, (1, 7, 300, inf, -1)),  # rejection never succeeds
        (td.LogNormal, (0, 0.1, 0, 1.5, 0)),  # and here seldom
        (td.Normal, (2, 1, 0, inf, 0)),
    ],
)
def test_draws_follow_the_masses_and_quantiles_invert_the_cdf(delay, windows, device):
    law = PrimaryCensored(delay(*doubles([1.5, 1.2], 0.5, device=device)), *windows)
    draws = law.sample((30, 100)).flatten(0, 1)
    assert law.support.check(draws).all()
    edges = draws.unique()[:, None]
    seen, mass = (draws[:, None] == edges).sum(0), law.log_prob(edges).exp()
    for counts, chances in zip(seen.T.cpu(), mass.T.cpu(), strict=True):
        is_common = chances * len(draws) > 5
        rest = len(draws) - counts[is_common].sum(), 1 - chances[is_common].sum()
        assert stats.binomtest(int(rest[0]), len(draws), max(float(rest[1]), 0)).pvalue > 1e-4
        expected = chances[is_common] / chances[is_common].sum() * counts[is_common].sum()
        assert stats.chisquare(counts[is_common], expected).pvalue > 1e-4
    cdf = law.cdf(edges)
    assert torch.equal(law.icdf(cdf)[mass > 1e-12], edges.expand_as(cdf)[mass > 1e-12])
    torch.testing.assert_close(cdf - law.cdf(edges - windows[1]), mass)
    assert torch.equal(law.cdf(edges + windows[1] / 2), cdf)


def test_a_finite_range_has_its_bins_and_moments(device):
    """Uniform(0, 4) plus Uniform(0, 1), with the days 1 to 3 kept, is uniform on them."""
    law = PrimaryCensored(td.Uniform(*doubles(0.0, 4.0, device=device)), L=1, D=4).expand((2,))
    assert law.enumerate_support().tolist() == [[1, 1], [2, 2], [3, 3]]
    assert law.icdf(torch.tensor([0.0, 1.0], device=device)).tolist() == [1, 3]
    assert_near(
        torch.stack([law.mean, law.variance, law.entropy()]), [[2] * 2, [2 / 3] * 2, [math.log(3)] * 2]
    )
    assert PrimaryCensored(td.LogNormal(*doubles(math.log(5), 0.01, device=device)), 0.1, 2, D=20).mode == 4
    with pytest.raises(NotImplementedError, match="finite D"):
        PrimaryCensored(law.delay).enumerate_support()


def test_shapes_and_dtypes(device):
    delay = td.Gamma(torch.full((3,), 2.0, device=device), 1.0)
    law = PrimaryCensored(delay, D=torch.tensor([[5], [9]], device=device))
    for shape, each in (((2, 3), law), ((4, 2, 3), law.expand((4, 2, 3)))):
        draws = each.sample((7,))
        assert each.batch_shape == each.D.shape == each.mean.shape == shape
        for result in (draws, each.log_prob(draws), each.cdf(draws), each.icdf(torch.rand_like(draws))):
            assert (result.shape, result.dtype) == ((7, *shape), torch.float32)
        assert each.log_prob(torch.tensor(2, device=device)).shape == each.sample().shape == shape
        assert each.sample((0,)).shape == (0, *shape)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"pwindow": -1}, "pwindow"),
        ({"swindow": 0}, "swindow"),
        ({"L": 3, "D": 3}, "L to be below D"),
        ({"growth_rate": 1e3}, "growth_rate"),
    ],
)
def test_validation_names_the_argument(fault, message, device):
    delay = td.Exponential(torch.tensor(1.0, device=device))
    for given in (fault, {name: torch.tensor([x], device=device) for name, x in fault.items()}):
        with pytest.raises(ValueError, match=message):
            PrimaryCensored(delay, **given)
    with pytest.raises(ValueError, match="support"):
        PrimaryCensored(delay, D=5).log_prob(torch.tensor(5, device=device))
    with pytest.raises(ValueError, match="continuous"):
        PrimaryCensored(td.Poisson(delay.rate))


@pytest.mark.parametrize("wrap", [lambda x: x, WithoutKernel], ids=["kernel", "quadrature"])
def test_the_class_compiles_and_maps(wrap, device):
    def log_prob(rate):
        law = PrimaryCensored(wrap(td.Exponential(rate, validate_args=False)))
        return law.log_prob(torch.tensor(3, device=device))

    (rate,) = doubles([0.5, 2.0], device=device)
    expected = (rate.neg().expm1().square() / rate).log() - 2 * rate
    torch.compiler.reset()
    torch.testing.assert_close(
        torch.compile(log_prob, fullgraph=wrap is not WithoutKernel, backend="aot_eager")(rate), expected
    )
    torch.testing.assert_close(torch.func.vmap(log_prob)(rate), expected)
    slopes = torch.func.jacfwd(log_prob)(rate).diagonal()
    torch.testing.assert_close(slopes, 2 / rate.expm1() - 1 / rate - 2)


def test_nuts_finds_the_delay_in_pyro(device):
    pyro = pytest.importorskip("pyro")
    from torchstan import pyro as ours

    mu, sigma = doubles(1.5, 0.5, device=device)
    delays = (torch.rand(2000, device=device) + (mu + sigma * torch.randn(2000, device=device)).exp()).floor()

    def model():
        delay = pyro.distributions.LogNormal(pyro.sample("mu", pyro.distributions.Normal(mu * 0, 1.5)), sigma)
        with pyro.plate("cases", int((delays < 6).sum())):
            pyro.sample("delay", ours.PrimaryCensored(delay, D=6), obs=delays[delays < 6])

    run = pyro.infer.MCMC(pyro.infer.NUTS(model), 40, 40, disable_progbar=True)
    run.run()
    assert run.get_samples()["mu"].mean().item() == pytest.approx(1.5, abs=0.08)


def test_the_example_recovers_the_truth_only_with_truncation(tmp_path):
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/outbreak_delays.py"))
    reports = example["simulate"]()
    right, wrong = (example["fit"](reports, truncated) for truncated in (True, False))
    assert right == pytest.approx(example["TRUTH"], abs=0.05)
    assert wrong[0] < example["TRUTH"][0] - 0.15
    pytest.importorskip("matplotlib")
    example["main"](str(tmp_path / "fits.png"))
    assert (tmp_path / "fits.png").stat().st_size > 0


@pytest.mark.parametrize("batch", [(), (1, 1, 1)], ids=str)
@pytest.mark.parametrize("rows", [0, 50_000])
def test_repeated_rows_of_another_delay_share_their_quadrature(rows, batch, device):
    """Integrating each row would take tens of gigabytes."""

    class Other(torch.distributions.Exponential):
        def log_prob(self, value):
            return self.rate.log() - self.rate * value

    rate = torch.full(batch, 0.5, dtype=torch.float64, device=device, requires_grad=True)
    d = torch.randint(1, 6, (2, rows), device=device).double()
    D = torch.randint(6, 9, (rows,), device=device).double()
    ours = PrimaryCensored(Other(rate), D=D).log_prob(d)
    edge = rate.expm1() / rate  # P(total > t) = edge e^(-rate t) from t = 1 on
    exact = (edge * (-rate * d).exp() * -(-rate).expm1() / (1 - edge * (-rate * D).exp())).log()
    torch.testing.assert_close(ours, exact)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), rate) for x in (ours, exact)))
