"""The LKJ classes against exact laws."""

import math

import pytest
import torch
from scipy import integrate, special, stats
from torch.distributions import biject_to
from torch.testing import assert_close

from torchstan.distributions import LKJ, LKJCholesky, LKJCovariance

from .correlations import lkj_corr, lkj_corr_cholesky, lkj_cov
from .table import both_dtypes


def covariance_law(size, eta, **options):
    mu = torch.linspace(-0.5, 0.5, size).to(eta if isinstance(eta, torch.Tensor) else torch.float32)
    return LKJCovariance(mu, 0.25, eta, **options)


every_law = pytest.mark.parametrize("law", [LKJCholesky, LKJ, covariance_law])


def double(x, **options):
    return torch.tensor(x, dtype=torch.float64, **options)


def correlations(law, draws):
    matrix = draws @ draws.mT if law is LKJCholesky else draws
    scale = matrix.diagonal(0, -2, -1).sqrt()
    return matrix / scale[..., None] / scale[..., None, :]


def assert_mean(draws, expected):
    error = (draws.mean(0) - expected).abs()
    assert (error <= 4.5 * draws.std(0) / math.sqrt(len(draws)) + 1e-14).all()


@every_law
@pytest.mark.parametrize(("size", "eta"), [(2, 0.3), (3, 1.0), (5, 1e-3), (5, 1.0), (12, 7.0), (4, 1e9)])
def test_every_correlation_has_its_beta_law(law, size, eta, device):
    draws = correlations(law, law(size, double(eta, device=device)).sample((8000,))).cpu()
    shape = eta - 1 + size / 2
    for i, j in torch.tril_indices(size, size, -1).T.tolist():
        assert stats.kstest((draws[:, i, j] + 1) / 2, stats.beta(shape, shape).cdf).pvalue > 1e-5


def test_the_sampler_keeps_its_spread_at_both_ends_of_eta():
    draws = LKJ(3, double(1e200)).sample((4000,))[:, 2, 1]
    assert stats.kstest(draws * math.sqrt(2e200), stats.norm.cdf).pvalue > 1e-4
    prior = LKJ(2, double(1e-12))
    y = biject_to(prior.support).inv(prior.sample((4000,)))[:, 0]
    assert stats.kstest(2e-12 * y, stats.laplace.cdf).pvalue > 1e-4  # the limit of sech(y)^(2 eta)


@every_law
@both_dtypes
@pytest.mark.parametrize(("size", "eta"), [(1, 1.0), (5, 1e-6), (200, 0.5)])
def test_a_draw_is_valid_and_has_a_finite_density(law, size, eta, dtype, device):
    prior = law(size, torch.tensor(eta, dtype=dtype, device=device))
    draws = prior.sample((3,))
    assert (draws.shape, draws.dtype) == ((3, size, size), dtype)
    assert prior.log_prob(draws).dtype == dtype
    assert prior.log_prob(draws).isfinite().all()


@every_law
@pytest.mark.parametrize("eta", [0.2, 3.0])
def test_reparameterised_gradients_are_unbiased(law, eta):
    etas = torch.full((20000,), eta, dtype=torch.float64, requires_grad=True)
    squares = correlations(law, law(4, etas).rsample())[:, 3, 2] ** 2
    assert_mean(torch.autograd.grad(squares.sum(), etas)[0], -2 / (2 * eta + 3) ** 2)


def test_the_scales_are_lognormal_and_reparameterised():
    mu, sigma = double([-1, 2], requires_grad=True), double([0.5, 0.1], requires_grad=True)
    logs = LKJCovariance(mu, sigma).rsample((4000,)).diagonal(0, -2, -1).log() / 2
    noise = ((logs - mu) / sigma).detach()
    assert stats.kstest(noise.flatten(), stats.norm.cdf).pvalue > 1e-4
    assert_close(
        torch.autograd.grad(logs.mean(0).sum(), (mu, sigma)), (torch.ones(2).double(), noise.mean(0))
    )


@every_law
def test_moments_and_entropy_are_those_of_the_draws(law):
    prior = law(3, double([0.8, 4.0]))
    draws = prior.sample((40000,))
    assert_mean(draws, prior.mean)
    assert_mean(-prior.log_prob(draws), prior.entropy())
    if law is not LKJCholesky:
        assert_mean((draws - prior.mean) ** 2, prior.variance)


def test_the_uniform_law_has_the_entropy_of_its_volume():
    assert LKJ(3, double(1.0)).entropy().item() == pytest.approx(math.log(math.pi**2 / 2), rel=1e-14)


@pytest.mark.parametrize("law", [LKJCholesky, LKJ])
def test_the_mode(law):
    mode = law(3, torch.tensor([0.5, 1.0, 2.0])).mode
    assert mode[:2].isnan().all()
    assert torch.equal(mode[2], torch.eye(3))


@every_law
def test_log_prob_of_a_plain_matrix_and_of_a_remembered_one(law, device):
    eta = double([0.7, 3.0], device=device)
    prior = law(4, eta)
    draws = law(4, eta + 2).sample((5,))
    if law is covariance_law:
        log_jacobian = 4 * math.log(2) + 2 * draws.diagonal(0, -2, -1).log().sum(-1)
        expected = lkj_cov(draws, prior.mu, prior.sigma, eta) - log_jacobian
    else:
        expected = (lkj_corr if law is LKJ else lkj_corr_cholesky)(draws, eta)
    assert_close(prior.log_prob(draws), expected, rtol=1e-12, atol=1e-12)
    assert_close(prior.log_prob(draws.clone()), expected, rtol=1e-12, atol=1e-12)


@every_law
def test_a_draw_gets_the_gradient_of_its_density(law):
    prior = law(3, double(2.5, requires_grad=True))
    draw = prior.rsample()
    plain = draw.detach().clone().requires_grad_()
    assert_close(*(torch.autograd.grad(prior.log_prob(value), value) for value in (draw, plain)))


def test_the_covariance_density_integrates_to_one():
    prior = LKJCovariance(double([0.0, 0.3]), double([0.2, 0.3]), 2.0)
    nodes, weights = (double(x) for x in special.roots_legendre(40))
    first, second, r = torch.meshgrid((3 * nodes).exp(), (4 * nodes + 0.6).exp(), nodes, indexing="ij")
    scale = (first * second).sqrt()
    matrices = torch.stack([first, r * scale, r * scale, second], -1).unflatten(-1, (2, 2))
    integrand = prior.log_prob(matrices).exp() * (3 * first) * (4 * second) * scale
    assert torch.einsum("ijk,i,j,k", integrand, *[weights] * 3).item() == pytest.approx(1, abs=1e-8)
    single = LKJCovariance(double([0.3]), 0.5)
    assert integrate.quad(lambda v: single.log_prob(double([[v]])).exp(), 0, math.inf)[0] == pytest.approx(1)


@every_law
def test_expand(law):
    prior = law(3, torch.tensor([1.0, 2.0]))
    wide = prior.expand((4, 2))
    assert type(wide) is type(prior)
    assert (wide.dim, wide.concentration.shape, wide.mean.shape) == (3, (4, 2), (4, 2, 3, 3))
    draws = wide.sample((5,))
    assert draws.shape == (5, 4, 2, 3, 3)
    assert not torch.equal(draws[:, 0], draws[:, 1])
    for value in (draws[0, 0, 0], torch.eye(3)):
        assert torch.equal(wide.log_prob(value), prior.log_prob(value).expand(4, 2))


@every_law
def test_an_empty_batch(law):
    prior = law(3, torch.ones(0))
    assert prior.log_prob(prior.sample((2,))).shape == (2, 0)


@every_law
def test_validation(law):
    with pytest.raises(ValueError, match="parameter concentration"):
        law(3, 0.0)
    with pytest.raises(ValueError, match="dim must be at least 1"):
        law(0, 1.0)
    for wrong in (torch.eye(4), law(4, 1.0).sample()):
        with pytest.raises(ValueError, match=r"must end in the event shape \(3, 3\)"):
            law(3, 1.0).log_prob(wrong)
    with pytest.raises(ValueError, match="must broadcast"):
        law(3, torch.ones(2)).log_prob(law(3, 1.0).sample((3,)))
    with pytest.raises(ValueError, match="within the support"):
        law(3, 1.0).log_prob(-torch.eye(3))
    assert law(3, 1.0, validate_args=False).log_prob(-torch.eye(3)) == -math.inf


def test_the_covariance_law_checks_its_vectors():
    with pytest.raises(ValueError, match="both are scalars"):
        LKJCovariance(0.0, 1.0)
    with pytest.raises(ValueError, match="sigma has shape"):
        LKJCovariance(torch.zeros(2), torch.ones(3))
    with pytest.raises(ValueError, match="parameter sigma"):
        LKJCovariance(torch.zeros(2), torch.zeros(2))


def test_expand_keeps_the_dimension_under_compile():
    def score(mu):
        return LKJCovariance(mu, 1.0).expand((2,)).log_prob(torch.eye(3))

    torch.compiler.reset()
    assert torch.equal(
        torch.compile(score, backend="eager", fullgraph=True)(torch.zeros(3)), score(torch.zeros(3))
    )


def test_a_covariance_whose_scale_is_tiny_or_widely_spread(device):
    one = torch.ones(1, dtype=torch.float64, device=device)
    assert LKJCovariance(-800 * one, 20.0).variance.item() == pytest.approx(1, rel=1e-12)
    variance = (1e-250 * one[None]).requires_grad_()
    LKJCovariance(0 * one, 1.0).log_prob(variance).backward()  # its log is normal with the deviation 2
    assert variance.grad.item() == pytest.approx((250 * math.log(10) / 4 - 1) * 1e250, rel=1e-13)
