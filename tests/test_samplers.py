"""Draws against exact laws from SciPy."""

import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import stats

from torchstan import distributions
from torchstan.distributions import BetaBinomial, NegativeBinomial2, NegativeBinomial2LogGLM

DRAWS = 200_000


def assert_follows(draws, cdf):
    """A chi-squared test over bins that reach far into both tails."""
    draws = np.sort(draws.cpu().double().numpy())
    levels = np.concatenate([[1e-4, 1e-3], np.linspace(0.01, 0.99, 40), [0.999, 0.9999]])
    edges = np.unique(np.quantile(draws[::7], levels, method="lower"))
    edges = edges[edges < draws[-1]]
    observed = np.diff([0, *np.searchsorted(draws, edges, side="right"), len(draws)])
    expected = np.diff([0, *cdf(edges), 1]) * len(draws)
    assert len(edges) > 0
    assert stats.chisquare(observed, expected).pvalue > 1e-4


def double(x, device):
    return torch.tensor(x, dtype=torch.float64, device=device)


@pytest.mark.parametrize(
    ("mu", "phi"), [(0.05, 2.0), (4.0, 0.7), (12.0, 50.0), (3.0, 1e-3), (1e4, 1.0), (1e12, 3.0), (1e9, 1e9)]
)
def test_negative_binomial(mu, phi, device):
    draws = NegativeBinomial2(double(mu, device), phi).sample((DRAWS,))
    assert_follows(draws, stats.nbinom(phi, phi / (mu + phi)).cdf)


@pytest.mark.parametrize("phi", [1e25, math.inf])
@pytest.mark.parametrize("mu", [0.3, 9.9, 10.0, 300.0])
def test_poisson_limit(mu, phi, device):
    assert_follows(NegativeBinomial2(double(mu, device), phi).sample((DRAWS,)), stats.poisson(mu).cdf)


def test_a_mean_beyond_int64_keeps_its_spread(device):
    draws = NegativeBinomial2(double(1e20, device), 1e20).sample((DRAWS,))
    assert_follows(draws, stats.norm(1e20, math.sqrt(2e20)).cdf)


@pytest.mark.parametrize(
    ("trials", "a", "b"),
    [(1, 2.0, 3.0), (12, 0.5, 0.7), (500, 30.0, 4.0), (40, 1e-3, 2e-3), (2000, 1e-3, 5.0)],
)
def test_beta_binomial(trials, a, b, device):
    draws = BetaBinomial(double(a, device), b, trials).sample((DRAWS,))
    assert_follows(draws, stats.betabinom(trials, a, b).cdf)


@pytest.mark.parametrize(("trials", "p"), [(19, 0.5), (20, 0.5), (117, 0.8), (10**6, 1e-5), (10**14, 0.3)])
def test_binomial_limit(trials, p, device):
    draws = BetaBinomial(double(1e30 * p, device), 1e30 * (1 - p), trials).sample((DRAWS,))
    assert_follows(draws, stats.binom(trials, p).cdf)


def test_vanishing_shapes_put_all_mass_at_the_ends(device):
    draws = BetaBinomial(double(1e-320, device), 3e-320, 7).sample((DRAWS,))
    assert draws.unique().tolist() == [0, 7]
    assert_follows(draws, lambda edges: np.full(len(edges), 0.75))


def test_unequal_trials_and_rounding_stay_in_the_support(device):
    trials = torch.tensor([0, 3, 2**24 + 3], device=device)
    draws = BetaBinomial(torch.tensor(1.0, device=device), 1e-3, trials).sample((1000,))
    assert draws.dtype == torch.float32
    assert draws.amax(0).tolist() == [0, 3, 2**24 + 2]


def test_regression(device):
    x, beta = double([[1.0, 2.0], [0.0, -1.0]], device), double([0.5, 0.25], device)
    draws = NegativeBinomial2LogGLM(x, 1.0, beta, 2.0).sample((DRAWS,))
    for column, eta in zip(draws.T, (2.0, 0.75), strict=True):
        assert_follows(column, stats.nbinom(2, 2 / (2 + math.exp(eta))).cdf)


def test_draws_follow_torchs_seed_and_carry_no_gradient(device):
    distribution = NegativeBinomial2(double(30.0, device).requires_grad_(), 2.0)
    torch.manual_seed(5)
    first, second = distribution.sample((50,)), distribution.sample((50,))
    torch.manual_seed(5)
    assert torch.equal(distribution.sample((50,)), first)
    assert not torch.equal(first, second)
    assert not first.requires_grad


def test_sampling_under_vmap(device):
    draws = torch.vmap(lambda mu: NegativeBinomial2(mu, 2.0).sample(), randomness="different")(
        double(3.0, device).expand(DRAWS)
    )
    assert_follows(draws, stats.nbinom(2, 0.4).cdf)


@pytest.mark.parametrize(("shape", "p"), [(1e-3, 1e-3), (3.5, 0.3), (1e8, 0.5)])
def test_the_other_negative_binomials(shape, p, device):
    shape, cdf = double(shape, device), stats.nbinom(shape, p).cdf
    assert_follows(distributions.GammaPoisson(shape, p / (1 - p)).sample((DRAWS,)), cdf)
    assert_follows(distributions.NegativeBinomial(shape, 1 - p).sample((DRAWS,)), cdf)
    assert_follows(distributions.NegativeBinomial(shape, logits=math.log(1 / p - 1)).sample((DRAWS,)), cdf)


def test_zero_inflation(device):
    draws = distributions.ZeroInflatedNegativeBinomial2(
        double(6.0, device), 2.0, gate_logits=math.log(1 / 3)
    ).sample((DRAWS,))
    assert_follows(draws, lambda edges: 0.25 + 0.75 * stats.nbinom(2, 0.25).cdf(edges))


@pytest.mark.parametrize(("r", "alpha", "beta"), [(3, 4.0, 2.5), (50, 30.0, 200.0), (2, 3.0, 1e-3)])
def test_beta_negative_binomial(r, alpha, beta, device):
    draws = distributions.BetaNegativeBinomial(double(r, device), alpha, beta).sample((DRAWS,))
    assert_follows(draws, stats.betanbinom(r, alpha, beta).cdf)


def yule_simon_cdf(alpha, edges):
    with mpmath.workdps(350):
        return [float(1 - n * mpmath.beta(n, mpmath.mpf(alpha) + 1)) for n in map(mpmath.mpf, edges)]


@pytest.mark.parametrize("alpha", [1e-3, 0.3, 2.0, 500.0])
def test_yule_simon(alpha, device):
    """At alpha = 1e-3 half of the draws are beyond any double, and infinite."""
    law = distributions.YuleSimon(double(alpha, device))
    assert_follows(law.sample((DRAWS,)).clamp(max=1e300), lambda edges: yule_simon_cdf(alpha, edges))
    shifted = distributions.BetaNegativeBinomial(double(1.0, device), alpha, 1.0).sample((DRAWS,)) + 1
    assert_follows(shifted.clamp(max=1e300), lambda edges: yule_simon_cdf(alpha, edges))


@pytest.mark.parametrize(
    "concentration", [[2.0, 0.5], [1e-3, 2e-3, 1e-3], [0.3, 5.0, 1.0, 40.0, 2.0, 2.0, 0.1]]
)
def test_dirichlet_multinomial(concentration, device):
    trials = torch.tensor([0, 5, 300], device=device)
    draws = distributions.DirichletMultinomial(double(concentration, device), trials).sample((DRAWS // 4,))
    assert (draws.sum(-1) == trials).all()
    # Any set of categories, here each one and the first with the last, has a beta-binomial count.
    for members in [[k] for k in range(len(concentration))] + [[0, -1]] * (len(concentration) > 2):
        share = sum(concentration[k] for k in members)
        for row in (1, 2):
            assert_follows(
                draws[:, row, members].sum(-1),
                stats.betabinom(trials[row].item(), share, sum(concentration) - share).cdf,
            )


def student_cdf(df, edges):
    if df == math.inf:
        return stats.norm.cdf(edges)
    tails = (
        mpmath.betainc(df / 2, 0.5, 0, df / (df + mpmath.mpf(t) ** 2), regularized=True) / 2 for t in edges
    )
    return [float(tail if t < 0 else 1 - tail) for t, tail in zip(edges, tails, strict=True)]


@pytest.mark.parametrize("df", [1e-3, 0.5, 4.0, 300.0, math.inf])
def test_student_t_alone_and_as_a_projection(df, device):
    def assert_standard(draws):
        assert_follows(draws.clamp(-1e300, 1e300), lambda edges: student_cdf(df, edges))

    assert_standard((distributions.StudentT(double(df, device), 0.5, 2.0).sample((DRAWS,)) - 0.5) / 2)
    factor = double([[2.0, 0.0], [3.0, 4.0]], device)
    draws = distributions.MultivariateStudentT(df, factor[0], factor).sample((DRAWS,))
    assert_standard((draws[:, 0] - 2) / 2)
    assert_standard(draws[:, 1] / 5)


def test_multivariate_student_t_has_the_right_radius(device):
    matrix = double([[4.0, 1.0], [1.0, 2.0]], device)
    draws = distributions.MultivariateStudentT(3.0, matrix[0] * 0, scale_matrix=matrix).sample((DRAWS,))
    assert_follows((draws @ matrix.inverse() * draws).sum(-1) / 2, stats.f(2, 3).cdf)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("df", [0.1, 4.0, math.inf])
def test_multivariate_student_t_along_any_direction(df, dtype, device):
    """Its rows are of very different scales, and a projection on a unit vector has Student's law."""
    scale = double([1e-30, 1, 1e-3, 1, 1], device)
    law = distributions.MultivariateStudentT(df, (0 * scale).to(dtype), scale.diag().to(dtype))
    draws = law.sample((DRAWS,)) / scale
    for direction in double([[1, 0, 0, 0, 0], [0.6, 0, 0, 0, 0.8], [0, 0.5, -0.5, 0.5, 0.5]], device):
        assert_follows(draws.clamp(-1e300, 1e300) @ direction, stats.t(df).cdf)


@pytest.mark.parametrize("is_multivariate", [False, True])
def test_reparameterised_gradients_of_a_moment(is_multivariate, device):
    """E x^2 = loc^2 + scale^2 df / (df - 2)."""
    leaves = df, loc, scale = [double(x, device).requires_grad_() for x in (12.0, 1.0, 2.0)]
    law = (
        distributions.MultivariateStudentT(df, loc[None], scale[None, None])
        if is_multivariate
        else distributions.StudentT(*leaves)
    )
    gradients = torch.autograd.grad(law.rsample((DRAWS,)).square().mean(), leaves)
    assert [g.item() for g in gradients] == pytest.approx([-0.08, 2, 4.8], rel=0.03)


@pytest.mark.parametrize("k", [1e-3, 0.6, 7.0, 1e5, 1e12])
def test_reparameterised_derivatives_of_the_gamma_in_its_shape(k, device):
    """E log G = psi(k), and its derivatives follow. The power keeps the draws in range."""
    shapes = double(k, device).expand(DRAWS).clone().requires_grad_()
    power = max(1 / k, 1)
    logs = distributions.GeneralizedGamma(power, 1.0, shapes).rsample().log() * power
    (first,) = torch.autograd.grad(logs.sum(), shapes, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), shapes)
    for order, draws in enumerate((logs, first, second)):
        assert abs(draws.mean() - float(mpmath.psi(order, k))) < 4 * draws.std() / DRAWS**0.5
