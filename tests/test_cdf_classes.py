"""``cdf``, ``log_cdf``, ``log_survival`` and ``icdf`` of the univariate classes."""

import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstan import distributions as d

from .cdf_table import student_t_cdf
from .table import both_dtypes

COUNTS = {
    "BetaBinomial": lambda x: d.BetaBinomial(x, 3.0, 40),
    "BetaNegativeBinomial": lambda x: d.BetaNegativeBinomial(x, 1.5, 4.0),
    "YuleSimon": d.YuleSimon,
    "NegativeBinomial by probs": lambda x: d.NegativeBinomial(x, 0.8),
    "NegativeBinomial by logits": lambda x: d.NegativeBinomial(3.0, logits=x),
    "GammaPoisson": lambda x: d.GammaPoisson(x, 0.2),
    "NegativeBinomial2": lambda x: d.NegativeBinomial2(log_mu=x, phi=0.7),
    "ZeroInflated": lambda x: d.ZeroInflatedNegativeBinomial2(9.0, x, gate_logits=x - 2),
    "GLM": lambda x: d.NegativeBinomial2LogGLM(x[:, None], 0.5, x[:1], 0.9),
}
every_count = pytest.mark.parametrize("build", COUNTS.values(), ids=COUNTS)


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


@every_count
def test_tails_and_their_gradients_are_sums_of_masses(build, device):
    x = doubles(0.6, 2.5).to(device).requires_grad_()
    law = build(x)
    n = torch.arange(law.support.lower_bound, 20, device=device)[:, None]
    cdf = law.log_prob(n).exp().cumsum(0)
    for got, expected in (
        (law.cdf(n), cdf),
        (law.log_cdf(n), cdf.log()),
        (law.log_survival(n), (-cdf).log1p()),
    ):
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sum(), x, retain_graph=True) for y in (got, expected))
        )
    before = torch.tensor(-1, device=device)
    assert [f(before).tolist() for f in (law.cdf, law.log_cdf, law.log_survival)] == [
        [0, 0],
        [-math.inf] * 2,
        [0, 0],
    ]
    assert law.expand((3, 2)).cdf(n[0]).shape == (3, 2)


@every_count
@both_dtypes
def test_icdf_inverts_cdf(build, dtype, device):
    law = build(torch.tensor([0.6, 2.5], dtype=dtype, device=device))
    least = law.support.lower_bound
    n = torch.arange(least, 20, dtype=dtype, device=device)[:, None].expand(-1, 2)
    cdf = law.cdf(n)
    assert torch.equal(law.icdf(cdf), n)
    assert torch.equal(law.icdf(cdf.nextafter(cdf + 1)), n + 1)
    greatest = 40 if isinstance(law, d.BetaBinomial) else math.inf
    assert law.icdf(doubles(0, 1).to(device)[:, None]).tolist() == [[least] * 2, [greatest] * 2]


@given(p=st.floats(1e-9, 1 - 1e-9), alpha=st.floats(0.05, 50))
def test_icdf_is_the_least_count_that_reaches_p_however_heavy_the_tail(p, alpha):
    law = d.YuleSimon(doubles(alpha))
    n = law.icdf(doubles(p))
    assert law.cdf(torch.minimum(n - 1, n.nextafter(n * 0))) < p <= law.cdf(n)


def test_log_survival_where_the_mean_underflows():
    log_mu = doubles(-2000.0).requires_grad_()
    log_survival = d.NegativeBinomial2(log_mu=log_mu, phi=1.0).log_survival(doubles(2))  # geometric
    assert log_survival.item() == pytest.approx(-6000, rel=1e-14)
    assert torch.autograd.grad(log_survival, log_mu)[0].item() == pytest.approx(3, rel=1e-14)


@pytest.mark.parametrize("log_mu", [720.0, 3900.0, 1e7, 1e300])
@pytest.mark.parametrize("phi", [1e-9, 2.5])
@pytest.mark.parametrize("form", ["log_mu", "logits", "inflated"])
def test_tails_where_the_mean_overflows(form, log_mu, phi, device):
    """With x = phi / (mu + phi) tiny, P(X <= n) is x^phi times C(n + phi, n)."""
    eta, shape = leaves = [doubles(x).to(device).requires_grad_() for x in (log_mu, phi)]
    law = {
        "log_mu": d.NegativeBinomial2(log_mu=eta, phi=shape),
        "logits": d.NegativeBinomial(shape, logits=eta - shape.log()),
        "inflated": d.ZeroInflatedNegativeBinomial2(log_mu=eta, phi=shape, gate_logits=-math.inf),
    }[form]
    expected = shape * (shape.log() - eta) + shape.log1p() + (shape / 2).log1p()
    n = doubles(2).to(device)
    got = law.log_cdf(n)
    results = [(x, *torch.autograd.grad(x, leaves, retain_graph=True)) for x in (got, expected)]
    torch.testing.assert_close(*results, rtol=1e-12, atol=0)
    torch.testing.assert_close(law.cdf(n), expected.exp(), rtol=1e-12, atol=0)
    torch.testing.assert_close(law.log_survival(n), (-expected.expm1()).log(), rtol=1e-9, atol=1e-15)


def test_tails_of_a_huge_total_count_and_of_a_huge_poisson_mean():
    zero = doubles(0)
    assert d.NegativeBinomial(doubles(1e305), 1 - 2.0**-40).log_cdf(zero).item() == pytest.approx(
        -40 * math.log(2) * 1e305, rel=1e-13
    )
    poisson = d.NegativeBinomial2(log_mu=doubles(800, 1e9), phi=math.inf)
    assert (poisson.cdf(zero).tolist(), poisson.log_survival(zero).tolist()) == ([0, 0], [0, 0])


@pytest.mark.parametrize(
    "law", [d.BetaBinomial(1.3, 2.0, 10), d.NegativeBinomial2(5.0, 2.0), d.GammaPoisson(2.0, 0.3)], ids=repr
)
def test_float64_values_beside_python_numbers_stay_float64(law):
    n = torch.arange(10, dtype=torch.float64)
    torch.testing.assert_close(law.cdf(n), law.log_prob(n).exp().cumsum(0), rtol=1e-14, atol=0)
    torch.testing.assert_close(law.icdf(law.cdf(n)), n, rtol=0, atol=0)


def test_a_float64_probability_keeps_its_digits_beside_float32_parameters():
    geometric = d.NegativeBinomial(torch.tensor(1.0), 0.5)
    assert geometric.icdf(1 - 1.5 * doubles(2.0**-41)).item() == 40


@every_count
def test_tails_and_quantiles_under_vmap(build):
    def use(x):
        law = build(x)
        return law.log_cdf(doubles(3)), law.log_survival(doubles(3)), law.icdf(doubles(0.9))

    rows = doubles([0.6, 2.5], [1.0, 2.0])
    expected = [torch.stack(column) for column in zip(*map(use, rows), strict=True)]
    torch.testing.assert_close(list(torch.vmap(use)(rows)), expected)


def test_extra_zeros_keep_the_gradient_at_a_mean_of_zero():
    mu = doubles(0).requires_grad_()
    log_cdf = d.ZeroInflatedNegativeBinomial2(mu, 2.0, gate_logits=0.0).log_cdf(doubles(0))
    assert (log_cdf.item(), torch.autograd.grad(log_cdf, mu)[0].item()) == (0, -0.5)


def test_point_masses_and_refusals():
    for law in (d.NegativeBinomial2(0.0, 2.0), d.NegativeBinomial(0.0, 0.5), d.BetaBinomial(1.0, 1.0, 0)):
        assert law.icdf(doubles(0, 0.5, 1)).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="probability"):
        d.YuleSimon(1.0).icdf(doubles(1.5))
    with pytest.raises(ValueError, match="NaN"):
        d.StudentT(1.0).cdf(doubles(math.nan))
    for law in (d.YuleSimon(1.0, validate_args=False), d.StudentT(1.0, validate_args=False)):
        assert law.icdf(doubles(1.5, -1, math.nan)).isnan().all()


@pytest.mark.parametrize("nu", [0.05, 1.0, 2.5, 40.0, 1e12])
@pytest.mark.parametrize("p", [1e-12, 0.02, 0.4999, 0.7, 1 - 1e-9])
def test_student_quantile(p, nu, device):
    t = d.StudentT(doubles(nu).to(device)).icdf(doubles(p).to(device)).item()
    with mpmath.workdps(60):
        reached = student_t_cdf(mpmath.mpf(t), mpmath.mpf(nu), 0, 1)
        assert abs(reached - p) < 1e-13 * min(p, 1 - p)


def test_student_quantile_at_the_ends_of_the_range():
    cauchy = d.StudentT(doubles(1.0)).icdf(doubles(0, 1e-320, 1e-300, 0.5, 1))
    assert cauchy.tolist() == pytest.approx(
        [-math.inf, -math.inf, -1e300 / math.pi, 0, math.inf], rel=1e-12, abs=0
    )
    p = doubles(1e-300, 0.3, 0.999)
    torch.testing.assert_close(
        d.StudentT(doubles(math.inf)).icdf(p), torch.special.ndtri(p), rtol=1e-13, atol=0
    )


def test_student_quantile_has_two_derivatives_and_batches():
    def quantile(p, *parameters):
        return d.StudentT(*parameters, validate_args=False).icdf(p)

    leaves = [
        x.requires_grad_() for x in (doubles(0.03, 0.5, 0.8), doubles(0.9, 3, 25), doubles(0.3), doubles(1.7))
    ]
    assert torch.autograd.gradcheck(quantile, leaves, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(quantile, leaves, fast_mode=True)
    torch.testing.assert_close(torch.vmap(quantile)(*leaves[:2]), quantile(*leaves[:2]))


@given(p=st.floats(1e-300, 1, exclude_max=True), log_nu=st.floats(-3, 20))
def test_student_quantile_inverts_the_smaller_tail(p, log_nu, backend_device):
    law = d.StudentT(doubles(10**log_nu).to(backend_device))
    t, tail = law.icdf(doubles(p).to(backend_device)), math.log(min(p, 1 - p))
    reached = law.log_survival(t.abs().clamp(max=torch.finfo(t.dtype).max)).item()
    assert reached > tail if t.isinf() else reached == pytest.approx(tail, rel=1e-14, abs=0)
    assert t.sign().item() == (p > 0.5) - (p < 0.5)


@pytest.mark.parametrize("p", [1e-100, 1e-9, 0.3, 0.5 + 2**-20, 0.999])
def test_slopes_of_the_cauchy_quantile(p, backend_device):
    leaf = doubles(p).to(backend_device).requires_grad_()
    (first,) = torch.autograd.grad(d.StudentT(1.0).icdf(leaf), leaf, create_graph=True)
    (second,) = torch.autograd.grad(first, leaf)
    with mpmath.workdps(60):
        slope = mpmath.pi / mpmath.sinpi(p) ** 2
        curvature = -2 * mpmath.pi * slope * mpmath.cospi(p) / mpmath.sinpi(p)
    assert first.item() == pytest.approx(float(slope), rel=1e-12)
    assert second.item() == pytest.approx(float(curvature), rel=1e-12, abs=1e-13)
