"""The classes: shapes, validation, moments, and torch's machinery around them."""

import copy
import math
import pickle

import pytest
import torch
from torch.distributions import Categorical, Distribution, Independent, MixtureSameFamily

from torchstan.distributions import BetaBinomial, NegativeBinomial2, NegativeBinomial2LogGLM

from .table import TORCH, beta_binomial, neg_binomial_2, neg_binomial_2_log

inf, nan = math.inf, math.nan

# Each law with parameters that make a batch of shape (2, 3), and its textbook log mass.
LAWS = {
    "beta-binomial": (
        BetaBinomial,
        {"concentration1": [[0.5], [4.0]], "concentration0": [0.7, 2.0, 9.0], "total_count": 12.0},
        lambda n, a, b, trials: torch.where(n > trials, -inf, beta_binomial(TORCH, n, trials, a, b)),
    ),
    "by mean": (
        NegativeBinomial2,
        {"mu": [[0.5], [6.3]], "phi": [0.7, 2.0, 9.0]},
        lambda *x: neg_binomial_2(TORCH, *x),
    ),
    "by log mean": (
        NegativeBinomial2,
        {"log_mu": [[-0.5], [2.0]], "phi": [0.7, 2.0, 9.0]},
        lambda *x: neg_binomial_2_log(TORCH, *x),
    ),
    "regression": (
        NegativeBinomial2LogGLM,
        {"x": [[1.0], [0.0], [-2.0]], "alpha": 1.0, "beta": [[0.3], [-0.4]], "phi": [0.7, 2.0, 9.0]},
        lambda n, x, alpha, beta, phi: neg_binomial_2_log(TORCH, n, alpha + beta @ x.T, phi),
    ),
}


class Law:
    def __init__(self, name, device):
        self.type, given, self.formula = LAWS[name]
        self.parameters = {
            key: torch.tensor(x, dtype=torch.float64, device=device) for key, x in given.items()
        }
        self.counts = torch.arange(700.0, dtype=torch.float64, device=device).view(-1, 1, 1)

    def build(self, **changes):
        return self.type(**self.parameters | changes)

    def textbook(self, n):
        return self.formula(n, *self.parameters.values())


@pytest.fixture(params=LAWS)
def law(request, device):
    return Law(request.param, device)


def test_log_prob_and_its_gradients(law):
    leaves = [x.requires_grad_() for name, x in law.parameters.items() if name != "total_count"]
    ours, textbook = law.build().log_prob(law.counts[:9]), law.textbook(law.counts[:9])
    torch.testing.assert_close(ours, textbook)
    torch.testing.assert_close(
        torch.autograd.grad(ours.sum(), leaves), torch.autograd.grad(textbook.sum(), leaves)
    )


def test_moments_are_those_of_the_mass(law):
    distribution, mass = law.build(), law.textbook(law.counts).exp()
    mean = (mass * law.counts).sum(0)
    torch.testing.assert_close(distribution.mean, mean)
    torch.testing.assert_close(distribution.variance, (mass * (law.counts - mean) ** 2).sum(0))
    torch.testing.assert_close(law.textbook(distribution.mode).exp(), mass.amax(0))


def test_shapes_attributes_and_expand(law):
    distribution = law.build()
    expanded = distribution.expand((4, 2, 3))
    assert (distribution.batch_shape, distribution.event_shape) == ((2, 3), ())
    assert distribution.sample((5,)).shape == (5, 2, 3)
    assert distribution.sample().dtype == torch.float64
    for name in law.parameters.keys() - {"x", "beta"}:
        assert torch.equal(getattr(expanded, name), law.parameters[name].expand(4, 2, 3))
    assert type(expanded) is law.type
    assert expanded.mean.shape == expanded.sample().shape == (4, 2, 3)
    torch.testing.assert_close(expanded.log_prob(law.counts[2]), law.textbook(law.counts[2]).expand(4, 2, 3))
    assert repr(distribution).startswith(law.type.__name__ + "(")
    with pytest.raises(ValueError, match="cannot expand"):
        distribution.expand((3,))


def test_pickling_and_copying(law):
    for twin in (pickle.loads(pickle.dumps(law.build())), copy.deepcopy(law.build())):
        torch.testing.assert_close(twin.log_prob(law.counts[2]), law.textbook(law.counts[2]))


def test_inside_independent_and_a_mixture(law):
    n = law.counts[3]
    torch.testing.assert_close(Independent(law.build(), 1).log_prob(n.expand(2, 3)), law.textbook(n).sum(-1))
    mixture = MixtureSameFamily(Categorical(n.new_ones(2, 3)), law.build())
    torch.testing.assert_close(mixture.log_prob(n[0]), law.textbook(n).logsumexp(-1) - math.log(3))


def test_built_and_scored_inside_compile_vmap_and_a_trace(law):
    name, n = list(law.parameters)[1], law.counts[3]

    def score(parameter):
        return law.build(**{name: parameter}).expand((1, 2, 3)).log_prob(n)[0]

    torch.compiler.reset()
    given, expected = law.parameters[name], law.textbook(n)
    torch.testing.assert_close(torch.vmap(score)(given[None])[0], expected)
    with pytest.warns(torch.jit.TracerWarning):  # of validation, as with torch's classes
        traced = torch.jit.trace(score, given * 2)
    torch.testing.assert_close(traced(given), expected)
    with pytest.raises(ValueError, match=name):
        torch.vmap(score)(given[None] * nan)
    torch.testing.assert_close(torch.compile(score, fullgraph=True, backend="aot_eager")(given), expected)


def test_an_invalid_parameter_is_named(law):
    for name, good in law.parameters.items():
        invalid = [nan] + [inf] * (name != "phi") + [-1.0] * (name not in ("x", "alpha", "beta", "log_mu"))
        for bad in invalid:
            with pytest.raises(ValueError, match=f"parameter {name} "):
                law.build(**{name: torch.full_like(good, bad)})
        assert law.build(**{name: good * nan}, validate_args=False).log_prob(law.counts[1]).isnan().all()


@pytest.mark.parametrize("bad", [-1.0, 0.5, nan, inf])
def test_an_outcome_outside_the_support_is_refused(law, bad):
    with pytest.raises(ValueError, match="within the support"):
        law.build().log_prob(law.counts[0] + bad)


def test_a_value_of_the_wrong_shape_or_type_is_refused(law):
    with pytest.raises(ValueError, match=r"value has shape \(4,\)"):
        law.build().log_prob(law.counts.flatten()[:4])
    with pytest.raises(ValueError, match="must be a Tensor"):
        law.build().log_prob(1)


def test_validation_follows_torchs_default(monkeypatch):
    monkeypatch.setattr(Distribution, "_validate_args", False)
    assert NegativeBinomial2(-1.0, 1.0).log_prob(torch.tensor(1)).isnan()
    with pytest.raises(ValueError, match="parameter mu"):
        NegativeBinomial2(-1.0, 1.0, validate_args=True)


def test_validation_is_exact_at_any_size_and_position(backend_device):
    trials = torch.full((10_000,), 2**40, device=backend_device)
    distribution = BetaBinomial(1e-300, 1.0, trials)
    assert distribution.log_prob(trials).isfinite().all()
    for position in (0, 5_000, 9_999):
        with pytest.raises(ValueError, match="within the support"):
            distribution.log_prob(trials + (torch.arange(10_000, device=backend_device) == position))
    with pytest.raises(ValueError, match="total_count"):
        BetaBinomial(1.0, 1.0, 2.5)


def test_the_limits_are_valid():
    poisson, n = NegativeBinomial2(3.5, inf), torch.arange(5.0)
    torch.testing.assert_close(poisson.log_prob(n), torch.distributions.Poisson(3.5).log_prob(n))
    assert (poisson.mean, poisson.variance, poisson.mode) == (3.5, 3.5, 3)
    for point_mass in (
        NegativeBinomial2(0.0, 2.0),
        NegativeBinomial2(log_mu=-inf, phi=2.0),
        BetaBinomial(2.0, 3.0, 0),
    ):
        assert point_mass.log_prob(n[0]) == point_mass.mean == point_mass.variance == point_mass.mode == 0
        assert not point_mass.sample((100,)).any()


def test_exactly_one_mean_is_given():
    for arguments in ({"phi": 1.0}, {"mu": 1.0, "log_mu": 0.0, "phi": 1.0}):
        with pytest.raises(ValueError, match="Either mu or log_mu"):
            NegativeBinomial2(**arguments)
    assert NegativeBinomial2(math.e, 1.0).log_mu.item() == pytest.approx(1)
    assert NegativeBinomial2(log_mu=1.0, phi=1.0).mu.item() == pytest.approx(math.e)


def test_beta_binomial_support_and_entropy(device):
    law = Law("beta-binomial", device)
    distribution = law.build()
    assert torch.equal(distribution.enumerate_support(), law.counts[:13].expand(13, 2, 3))
    assert distribution.enumerate_support(expand=False).shape == (13, 1, 1)
    torch.testing.assert_close(
        distribution.entropy(), torch.special.entr(law.textbook(law.counts).exp()).sum(0)
    )

    trials = torch.tensor([0, 1, 9], device=device)
    uniform = BetaBinomial(1.0, 1.0, trials)
    torch.testing.assert_close(uniform.entropy(), trials.log1p())
    with pytest.raises(NotImplementedError, match="same total_count"):
        uniform.enumerate_support()
