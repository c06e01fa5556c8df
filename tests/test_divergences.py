"""kl_divergence against sums and integrals of the textbook densities."""

import math

import mpmath
import pytest
import torch
from scipy import integrate, stats
from torch.distributions import MultivariateNormal, Normal, kl_divergence

from torchstan.distributions import (
    GammaPoisson,
    MultivariateStudentT,
    NegativeBinomial,
    NegativeBinomial2,
    StudentT,
)

from .laws import Law


def summed(p, q):
    ours, theirs = p.textbook(p.outcomes), q.textbook(p.outcomes)
    return torch.where(ours == -math.inf, 0, ours.exp() * (ours - theirs)).sum(0)


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("by mean", "mu"),
        ("by log mean", "log_mu"),
        ("by rate", "rate"),
        ("by probs", "probs"),
        ("by logits", "logits"),
    ],
)
def test_negative_binomials_that_share_their_shape(name, changed, device):
    p, q = Law(name, device), Law(name, device)
    leaves = [x.requires_grad_() for x in p.parameters.values()]
    q.parameters = p.parameters | {changed: p.parameters[changed] * 0.3}
    ours, expected = kl_divergence(p.build(), q.build()), summed(p, q)
    torch.testing.assert_close(ours, expected)
    gradients = [torch.autograd.grad(x.sum(), leaves, retain_graph=True) for x in (ours, expected)]
    torch.testing.assert_close(*gradients)


def test_negative_binomials_across_classes_and_at_their_limits():
    assert kl_divergence(GammaPoisson(2.0, 0.5), NegativeBinomial2(4.0, 2.0)).item() == pytest.approx(
        0, abs=1e-7
    )
    assert kl_divergence(
        NegativeBinomial2(2.0, math.inf), NegativeBinomial2(5.0, math.inf)
    ).item() == pytest.approx(2 * math.log(0.4) + 3)
    assert kl_divergence(NegativeBinomial2(0.0, 2.0), NegativeBinomial2(2.0, 2.0)).item() == pytest.approx(
        2 * math.log(2)
    )
    assert kl_divergence(NegativeBinomial2(2.0, 2.0), NegativeBinomial2(0.0, 2.0)) == math.inf
    assert kl_divergence(NegativeBinomial(0.0, 0.3), NegativeBinomial(0.0, 0.6)) == 0


def test_other_shapes_have_no_closed_form():
    phi = torch.tensor(2.0, requires_grad=True)
    for other in (3.0, phi.clone()):
        with pytest.raises(NotImplementedError, match="share their shape"):
            kl_divergence(NegativeBinomial2(1.0, phi), NegativeBinomial2(1.0, other))


@pytest.mark.parametrize("trials", [11, 12, 20])
def test_beta_binomials(trials, device):
    p, q = Law("beta-binomial", device), Law("beta-binomial", device)
    q.parameters |= {"concentration1": q.parameters["concentration1"] + 1, "total_count": q.outcomes[trials]}
    expected = (
        summed(p, q) if trials >= 12 else torch.full((2, 3), math.inf, dtype=torch.float64, device=device)
    )
    torch.testing.assert_close(kl_divergence(p.build(), q.build()), expected)


def test_student_from_normal():
    p, q = stats.t(5, 1, 2), stats.norm(-1, 3)
    expected = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -math.inf, math.inf)[0]
    one = torch.ones(1, 1, dtype=torch.float64)
    assert kl_divergence(StudentT(5.0, one, 2.0), Normal(-one, 3.0)).item() == pytest.approx(expected)
    assert kl_divergence(
        MultivariateStudentT(5.0, one[0], 2 * one), MultivariateNormal(-one[0], 9 * one)
    ).item() == pytest.approx(expected)
    assert kl_divergence(StudentT(2.0), Normal(0.0, 1.0)) == math.inf


def test_the_normal_limit_in_several_dimensions():
    loc, factor = torch.tensor([1.0, -1.0]), torch.tensor([[2.0, 0.0], [1.0, 0.5]])
    q = MultivariateNormal(loc * 0, torch.tensor([[3.0, 1.0], [1.0, 2.0]]))
    expected = kl_divergence(MultivariateNormal(loc, scale_tril=factor), q)
    torch.testing.assert_close(kl_divergence(MultivariateStudentT(math.inf, loc, factor), q), expected)


@pytest.mark.parametrize("phi", [1e-3, 2.0, 1e12])
@pytest.mark.parametrize(
    ("log_mu", "other"), [(40, 41), (800, 801), (23, 23.001), (-50, 3), (3, -50), (1, 900), (2, -900)]
)
def test_negative_binomials_of_any_means(log_mu, other, phi):
    with mpmath.workdps(500):
        mu, nu = mpmath.exp(log_mu), mpmath.exp(other)
        exact = mu * mpmath.log(mu / nu) - (mu + phi) * mpmath.log((mu + phi) / (nu + phi))
    p, q = (NegativeBinomial2(log_mu=torch.tensor(x, dtype=torch.float64), phi=phi) for x in (log_mu, other))
    assert kl_divergence(p, q).item() == pytest.approx(float(exact), rel=1e-11)


def leaves(device, *values):
    return [torch.tensor(x, dtype=torch.float64, device=device, requires_grad=True) for x in values]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (0.0, 2.0, [-math.inf, 0.6, math.log(5 / 3) - 0.4]),  # phi log(1 + mu' / phi), and mu log mu
        (0.0, 0.0, [math.inf, 1, 0]),
        (2.0, 0.0, [0, 0, 0]),
    ],
)
def test_gradients_at_a_mean_of_zero(ours, theirs, expected, device):
    mu, other, phi = inputs = leaves(device, ours, theirs, 3.0)
    divergence = kl_divergence(NegativeBinomial2(mu, phi), NegativeBinomial2(other, phi))
    masked = torch.autograd.grad(divergence, inputs, torch.zeros_like(divergence), retain_graph=True)
    assert [g.item() for g in masked] == [0, 0, 0]
    assert [g.item() for g in torch.autograd.grad(divergence, inputs)] == pytest.approx(expected)


def test_gradients_of_the_other_point_masses(device):
    def gradients(build, *values):
        ours, theirs, shape = inputs = leaves(device, *values)
        return [
            g.item()
            for g in torch.autograd.grad(kl_divergence(build(ours, shape), build(theirs, shape)), inputs)
        ]

    def by_probs(probs, shape):
        return NegativeBinomial(shape, probs)

    assert gradients(by_probs, 0.0, 0.5, 3.0) == pytest.approx([-math.inf, 6, math.log(2)])
    geometric = math.log(0.75 / 0.5) + math.log(0.25 / 0.5) / 3
    assert gradients(by_probs, 0.25, 0.5, 0.0) == pytest.approx([0, 0, geometric])
    assert gradients(
        lambda x, phi: NegativeBinomial2(log_mu=x, phi=phi), -math.inf, 0.0, 1.0
    ) == pytest.approx([0, 0.5, math.log(2) - 0.5])
    assert gradients(lambda rate, shape: GammaPoisson(shape, rate), math.inf, 1.0, 3.0) == pytest.approx(
        [0, -1.5, math.log(2)]
    )
    assert gradients(NegativeBinomial2, 2.0, 5.0, math.inf) == pytest.approx([math.log(0.4), 0.6, 0])
