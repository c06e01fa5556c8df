"""The classes: shapes, validation, moments, and torch's machinery around them."""

import copy
import math
import pickle

import mpmath
import pytest
import torch
from scipy import stats
from torch.distributions import Categorical, Distribution, Independent, MixtureSameFamily

from torchstan import distributions
from torchstan.distributions import BetaBinomial, NegativeBinomial2, NegativeBinomial2LogGLM

from .laws import COUNT_LAWS, LAWS, Law

inf, nan = math.inf, math.nan


@pytest.fixture(params=LAWS)
def law(request, device):
    return Law(request.param, device)


@pytest.fixture(params=COUNT_LAWS)
def count_law(request, device):
    return Law(request.param, device)


def test_log_prob_and_its_gradients(law):
    leaves = [
        x.requires_grad_() for name, x in law.parameters.items() if not law.type._rules[name].is_discrete
    ]
    ours, textbook = law.build().log_prob(law.outcomes[:9]), law.textbook(law.outcomes[:9])
    torch.testing.assert_close(ours, textbook)
    torch.testing.assert_close(
        torch.autograd.grad(ours.sum(), leaves), torch.autograd.grad(textbook.sum(), leaves)
    )


def test_moments_are_those_of_the_mass(count_law):
    distribution, counts = count_law.build(), count_law.outcomes
    mass = count_law.textbook(counts).exp()
    mean = (mass * counts).sum(0)
    torch.testing.assert_close(distribution.mean, mean)
    torch.testing.assert_close(distribution.variance, (mass * (counts - mean) ** 2).sum(0))
    torch.testing.assert_close(count_law.textbook(distribution.mode).exp(), mass.amax(0))


def test_shapes_attributes_and_expand(law):
    distribution, event = law.build(), law.outcomes.shape[3:]
    expanded = distribution.expand((4, 2, 3))
    assert (distribution.batch_shape, distribution.event_shape) == ((2, 3), event)
    assert distribution.sample((5,)).shape == (5, 2, 3, *event)
    assert distribution.sample().dtype == torch.float64
    assert distribution.support.check(distribution.sample((50,))).all()
    for name, given in law.parameters.items():
        if law.type is not NegativeBinomial2LogGLM or name not in ("x", "beta"):
            own = event * law.type._rules[name].event_dim
            assert torch.equal(getattr(expanded, name), given.expand(4, 2, 3, *own))
    assert type(expanded) is law.type
    assert expanded.mean.shape == expanded.variance.shape == expanded.sample().shape == (4, 2, 3, *event)
    torch.testing.assert_close(
        expanded.log_prob(law.outcomes[2]), law.textbook(law.outcomes[2]).expand(4, 2, 3)
    )
    assert repr(distribution).startswith(law.type.__name__ + "(")
    with pytest.raises(ValueError, match="cannot expand"):
        distribution.expand((3,))


def test_pickling_and_copying(law):
    for twin in (pickle.loads(pickle.dumps(law.build())), copy.deepcopy(law.build())):
        torch.testing.assert_close(twin.log_prob(law.outcomes[2]), law.textbook(law.outcomes[2]))


def test_inside_independent_and_a_mixture(law):
    n = law.outcomes[3]
    torch.testing.assert_close(
        Independent(law.build(), 1).log_prob(n.expand(2, 3, *n.shape[2:])), law.textbook(n).sum(-1)
    )
    mixture = MixtureSameFamily(Categorical(n.new_ones(2, 3)), law.build())
    torch.testing.assert_close(mixture.log_prob(n[0]), law.textbook(n).logsumexp(-1) - math.log(3))


def test_built_and_scored_inside_compile_vmap_and_a_trace(law):
    name, n = next(iter(law.parameters)), law.outcomes[3]

    def score(parameter):
        return law.build(**{name: parameter}).expand((1, 2, 3)).log_prob(n)[0]

    torch.compiler.reset()
    given, expected = law.parameters[name], law.textbook(n)
    torch.testing.assert_close(torch.vmap(score)(given[None])[0], expected)
    with pytest.warns(torch.jit.TracerWarning):  # of validation, as with torch's classes
        traced = torch.jit.trace(score, given * 2, check_trace=False)
    torch.testing.assert_close(traced(given), expected)
    with pytest.raises(ValueError, match=name):
        torch.vmap(score)(given[None] * nan)
    torch.testing.assert_close(torch.compile(score, fullgraph=True, backend="aot_eager")(given), expected)


def test_an_invalid_parameter_is_named(law):
    for name, good in law.parameters.items():
        is_signed = law.type._rules[name].check(-good.abs()).all()
        invalid = [nan] + [inf] * (name not in ("phi", "df", "rate")) + [-1.0] * (not is_signed)
        for bad in invalid:
            with pytest.raises(ValueError, match=f"parameter {name} "):
                law.build(**{name: torch.full_like(good, bad)})
        if (law.type, name) != (
            distributions.DirichletMultinomial,
            "total_count",
        ):  # which log_prob leaves out
            assert (
                law.build(**{name: good * nan}, validate_args=False).log_prob(law.outcomes[1]).isnan().all()
            )


@pytest.mark.parametrize("bad", [-1.0, 0.5, nan, inf])
def test_an_outcome_outside_the_support_is_refused(count_law, bad):
    with pytest.raises(ValueError, match="within the support"):
        count_law.build().log_prob(count_law.outcomes[0] + bad)


def test_a_value_of_the_wrong_shape_or_type_is_refused(law):
    with pytest.raises(ValueError, match=r"value has shape \(4,\)"):
        law.build().log_prob(law.outcomes.flatten()[:4])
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
    assert torch.equal(distribution.enumerate_support(), law.outcomes[:13].expand(13, 2, 3))
    assert distribution.enumerate_support(expand=False).shape == (13, 1, 1)
    torch.testing.assert_close(
        distribution.entropy(), torch.special.entr(law.textbook(law.outcomes).exp()).sum(0)
    )

    trials = torch.tensor([0, 1, 9], device=device)
    uniform = BetaBinomial(1.0, 1.0, trials)
    torch.testing.assert_close(uniform.entropy(), trials.log1p())
    with pytest.raises(NotImplementedError, match="same total_count"):
        uniform.enumerate_support()


def test_moments_that_diverge_are_infinite_or_undefined():
    alpha = torch.tensor([0.5, 1.0, 2.0])
    for heavy in (distributions.YuleSimon(alpha), distributions.BetaNegativeBinomial(1.0, alpha, 2.0)):
        assert heavy.mean.tolist() == [inf, inf, 2]
        assert heavy.variance.tolist() == [inf, inf, inf]


def test_torchs_negative_binomial_with_no_failures_is_a_point_mass():
    total_count, probs = torch.tensor(0.0, requires_grad=True), torch.tensor(0.25, requires_grad=True)
    for law in (
        distributions.NegativeBinomial(total_count, probs),
        distributions.NegativeBinomial(total_count, logits=probs.logit()),
    ):
        log_prob = law.log_prob(torch.arange(2.0))
        assert log_prob.tolist() == [0, -inf]
        gradients = torch.autograd.grad(log_prob[0], (total_count, probs))
        assert [g.item() for g in gradients] == pytest.approx([math.log(0.75), 0])
        assert not law.sample((100,)).any()


def test_dirichlet_multinomial_takes_any_value_up_to_its_total_count():
    law = distributions.DirichletMultinomial(torch.ones(3), torch.tensor([4, 9]))
    torch.testing.assert_close(law.log_prob(torch.tensor([1, 0, 1])), torch.full((2,), -math.log(6)))
    for bad in ([3.0, 0, 2], [-1.0, 0, 2], [nan, 0, 0]):
        with pytest.raises(ValueError, match="within the support"):
            law.log_prob(torch.tensor(bad))


def test_student_t_refuses_nan_and_takes_infinity():
    assert distributions.StudentT(3.0).log_prob(torch.tensor([-inf, inf])).tolist() == [-inf, -inf]
    with pytest.raises(ValueError, match="within the support"):
        distributions.StudentT(3.0).log_prob(torch.tensor(nan))


@pytest.mark.parametrize("df", [0.01, 3.0, 1e15, inf])
def test_student_entropy(df):
    with mpmath.workdps(50):
        nu = mpmath.mpf(min(df, 1e30))
        exact = (nu + 1) / 2 * (mpmath.digamma((nu + 1) / 2) - mpmath.digamma(nu / 2)) + mpmath.log(
            2 * mpmath.sqrt(nu) * mpmath.beta(nu / 2, 0.5)
        )
    scale = torch.tensor([[2.0]], dtype=torch.float64)
    assert distributions.StudentT(df, 0.0, scale).entropy().item() == pytest.approx(float(exact), rel=1e-14)
    assert distributions.MultivariateStudentT(df, scale[0], scale).entropy().item() == pytest.approx(
        float(exact), rel=1e-14
    )


def test_multivariate_student_entropy():
    law = Law("multivariate t by matrix", "cpu")
    df, loc, matrix = law.parameters.values()
    expected = stats.multivariate_t(loc[0], matrix, df[0, 0].item()).entropy()
    assert law.build().entropy()[0, 0].item() == pytest.approx(expected, rel=1e-12)


def test_a_users_subclass_with_parameters_of_its_own():
    class ByMean(distributions.NegativeBinomial):
        arg_constraints = {"mu": torch.distributions.constraints.positive}

        def __init__(self, mu):
            self.mu = mu
            super().__init__(2.0, logits=(mu / 2).log())

        def expand(self, batch_shape, _instance=None):
            new = self._get_checked_instance(ByMean, _instance)
            new.mu = self.mu.expand(batch_shape)
            return super().expand(batch_shape, _instance=new)

    expanded = ByMean(torch.tensor(3.0)).expand((4,))
    torch.testing.assert_close((expanded.mu, expanded.mean), (torch.full((4,), 3.0),) * 2)


def test_an_attribute_of_the_right_shape_is_the_given_tensor():
    loc = torch.zeros(3, requires_grad=True)
    assert distributions.StudentT(3.0, loc).loc is loc


def test_python_numbers_take_the_defaults_of_the_moment_they_are_given():
    with torch.device("meta"):
        law = distributions.StudentT(3.0, validate_args=False)
    assert law.mean.is_meta
    assert distributions.StudentT(3.0, validate_args=False).expand((2,)).log_prob(1.0).shape == (2,)
    torch.compiler.reset()
    assert torch.compile(
        lambda: distributions.StudentT(3.0).rsample((2,)), fullgraph=True, backend="eager"
    )().shape == (2,)


def test_an_infinite_moment_or_draw_can_be_masked():
    shared = torch.tensor(0.01, dtype=torch.float64, requires_grad=True)
    for values in (
        distributions.BetaNegativeBinomial(shared, torch.tensor([1.0, 3.0]), 2.0).mean,
        distributions.StudentT(shared, 0.0, shared).rsample((5000,)),
        distributions.MultivariateStudentT(shared, shared[None], shared[None, None]).rsample((5000,)),
    ):
        assert values.isinf().any()
        assert torch.autograd.grad(values[values.abs() < 10].sum(), shared)[0].isfinite()


def test_moments_of_a_mean_that_overflows():
    log_mu = torch.tensor(800.0)
    assert (
        NegativeBinomial2(log_mu=log_mu, phi=inf).variance
        == NegativeBinomial2(log_mu=log_mu, phi=2.0).mode
        == inf
    )
    assert (
        distributions.ZeroInflatedNegativeBinomial2(log_mu=log_mu, phi=2.0, gate_logits=-inf).variance == inf
    )


def test_moments_whose_factors_leave_the_range(device):
    def number(x):
        return torch.tensor(x, dtype=torch.float64, device=device)

    rare = distributions.ZeroInflatedNegativeBinomial2(log_mu=number(800.0), phi=1.0, gate_logits=1600.0)
    assert (rare.mean.item(), rare.variance.item()) == pytest.approx((0, 2), rel=1e-12, abs=0)
    binomial = BetaBinomial(number(1.5e308), 1.5e308, 10)
    assert (binomial.mean.item(), binomial.variance.item()) == (5, 2.5)
