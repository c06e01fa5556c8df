"""Model against posteriors that are known exactly, and what it says where there is no answer."""

import math
import runpy
import warnings

import numpy as np
import pytest
import torch
from torch.distributions import Dirichlet, MultivariateNormal, Normal, constraints

from torchstan import Model
from torchstan.distributions import LKJ, LKJCholesky
from torchstan.functional import (
    lkj_corr_cholesky_unconstrained_lpdf,
    multi_student_t_cholesky_lpdf,
    neg_binomial_2_log_glm_lpmf,
    zero_inflated_neg_binomial_2_lpmf,
)

from .test_examples import DOCTOR_VISITS, ROOT

REAL, POSITIVE = constraints.real, constraints.positive
pytestmark = pytest.mark.filterwarnings("ignore:Pareto k")


def binomial(successes=9, device=None):
    def log_density(theta):
        return (
            math.log(math.comb(10, successes)) + successes * theta.log() + (10 - successes) * (-theta).log1p()
        )

    return Model(log_density, {"theta": constraints.unit_interval}, device=device)


@pytest.fixture(scope="module")
def doctor_visits():
    return runpy.run_path(str(ROOT / "examples/doctor_visits.py"))["load"]()[1:]


@pytest.mark.parametrize(("jacobian", "mode", "hessian"), [(False, 0.9, -0.9), (True, 5 / 6, -5 / 3)])
def test_the_binomial_mode_and_hessian(jacobian, mode, hessian, device):
    model = binomial(device=device)
    found = model.optimize(jacobian, seed=0)
    assert found.values["theta"].item() == pytest.approx(mode, rel=1e-12)
    assert model.hessian(found.unconstrained, jacobian).item() == pytest.approx(hessian, rel=1e-11)
    assert found.log_prob == model.log_prob(found.unconstrained, jacobian)
    assert model.laplace(10, jacobian, found).covariance.item() == pytest.approx(-1 / hessian)


def test_the_defaults_are_stans():
    assert not binomial().optimize().jacobian
    assert binomial().laplace(10).mode.jacobian


@pytest.mark.parametrize("jacobian", [False, True])
def test_resampling_finds_the_beta_posterior(jacobian, device):
    fit = binomial(device=device).laplace(100_000, jacobian, seed=1)
    if jacobian:
        assert fit.draws["theta"].mean().item() == pytest.approx(0.809, abs=0.002)
    assert fit.resample(100_000, seed=1)["theta"].mean().item() == pytest.approx(10 / 12, abs=0.002)
    assert fit.log_evidence == pytest.approx(-math.log(11), abs=0.01)
    theta = fit.draws["theta"]
    torch.testing.assert_close(fit.log_p, math.log(10) + 10 * theta.log() + 2 * (-theta).log1p())
    torch.testing.assert_close(
        fit.log_q, Normal(fit.mode.unconstrained, fit.covariance[0].sqrt()).log_prob(theta.logit())
    )


def test_a_normal_target_is_matched_exactly_whatever_its_scales():
    scales = torch.tensor([1e-6, 1.0, 1e6], dtype=torch.float64)
    covariance = (0.9 + 0.1 * torch.eye(3).double()) * scales * scales[:, None]
    law = MultivariateNormal(3 * scales, covariance)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = Model(lambda x: law.log_prob(x) + 2, {"x": (REAL, (3,))}).laplace(500, seed=0)
    torch.testing.assert_close(
        (fit.mode.values["x"], fit.covariance), (law.mean, covariance), rtol=1e-9, atol=0
    )
    assert (fit.ess, fit.log_evidence, fit.pareto_k) == pytest.approx((500, 2, -math.inf))


def test_constraints_round_trip_and_the_jacobian_is_that_of_the_map():
    bounds = constraints.interval(torch.tensor([-1.0, 0.0]), 3.0)
    model = Model(
        lambda **_: 0.0, {"s": POSITIVE, "w": (constraints.simplex, (3,)), "b": bounds, "m": (REAL, (2, 2))}
    )
    u = torch.randn(model.size, dtype=torch.float64)

    def free_entries(u):
        values = model.constrain(u)
        return torch.cat([values["s"][None], values["w"][:2], values["b"], values["m"].flatten()])

    torch.testing.assert_close(model.unconstrain(model.constrain(u)), u)
    torch.testing.assert_close(model.unconstrain(model.constrain(u.expand(4, -1))), u.expand(4, -1))
    torch.testing.assert_close(model.log_prob(u), torch.func.jacrev(free_entries)(u).slogdet()[1])
    assert [x.tolist() for x in model.log_prob_grad(u, jacobian=False)] == [0, [0] * 9]


def test_a_dirichlet_mode():
    alpha = torch.tensor([3.0, 5.0, 12.0], dtype=torch.float64)
    model = Model(lambda w: Dirichlet(alpha).log_prob(w), {"w": (constraints.simplex, (3,))})
    torch.testing.assert_close(model.optimize().values["w"], (alpha - 1) / 17)
    torch.testing.assert_close(model.optimize(jacobian=True).values["w"], alpha / 20)


@pytest.mark.parametrize("spread", [0, 4])
def test_the_doctor_visits_fit_with_columns_of_any_scale(doctor_visits, spread):
    y, x = doctor_visits
    scales = torch.logspace(-spread, spread, 9, dtype=torch.float64)
    model = Model(
        lambda alpha, beta, phi: neg_binomial_2_log_glm_lpmf(
            y, x * scales, alpha, beta, phi, reduction="sum"
        ),
        {"alpha": REAL, "beta": (REAL, (9,)), "phi": POSITIVE},
    )
    mode = model.optimize(seed=0)
    units = torch.nn.functional.pad(scales, (1, 1), value=1)
    errors = model.laplace(10, False, mode).covariance.diagonal().sqrt()
    assert mode.log_prob.item() == pytest.approx(-10850.291360, abs=1e-6)
    expected = torch.tensor(list(DOCTOR_VISITS.values()), dtype=torch.float64).T
    torch.testing.assert_close(torch.stack([mode.unconstrained, errors]) * units, expected, rtol=0, atol=1e-6)


def test_the_quarterly_growth_fit():
    """Against an EM iteration and SciPy's multivariate t."""
    growth = torch.from_numpy(
        np.loadtxt(ROOT / "examples/data/us_quarterly_growth.csv", delimiter=",", skiprows=1)[:, 2:]
    )
    model = Model(
        lambda nu, mu, s, L: multi_student_t_cholesky_lpdf(growth, nu, mu, s[:, None] * L, reduction="sum"),
        {"nu": POSITIVE, "mu": (REAL, (6,)), "s": (POSITIVE, (6,)), "L": (constraints.corr_cholesky, (6, 6))},
    )
    mode = model.optimize(seed=0)
    nu, mu, s, L = mode.values.values()
    found = [
        mode.log_prob,
        nu,
        mu[2],
        s[2],
        L[2] @ L[0],
        model.laplace(10, False, mode).covariance[0, 0].sqrt(),
    ]
    assert [x.item() for x in found[:5]] == pytest.approx(
        [-1685.193924, 5.505707, 1.238503, 3.704040, 0.800777], abs=1e-6
    )
    assert found[5].item() == pytest.approx(0.1765, abs=1e-4)


@pytest.mark.parametrize("law", [LKJCholesky(4, 6.0), LKJ(4, 6.0)], ids=repr)
def test_an_lkj_prior_integrates_to_one(law):
    fit = Model(lambda R: law.log_prob(R), {"R": (law.support, (4, 4))}).laplace(seed=0)
    assert fit.log_evidence == pytest.approx(0, abs=0.03)
    assert "R[3, 2]" in fit.summary()


def test_torchs_correlation_constraint_gets_our_transform():
    model = Model(lambda L: LKJCholesky(64).log_prob(L), {"L": (constraints.corr_cholesky, (64, 64))})
    u = torch.rand(model.size, dtype=torch.float64) * 4 - 2
    torch.testing.assert_close(model.log_prob(u), lkj_corr_cholesky_unconstrained_lpdf(u, 1.0))


@pytest.mark.parametrize("unit", [1e-9, 1e5])
def test_a_peak_far_from_the_start_and_of_any_width(unit):
    data = (torch.randn(100, dtype=torch.float64) + 1e4) * unit
    model = Model(lambda mu, sigma: Normal(mu, sigma).log_prob(data).sum(), {"mu": REAL, "sigma": POSITIVE})
    found = torch.stack(list(model.optimize(seed=0).values.values()))
    torch.testing.assert_close(found, torch.stack([data.mean(), data.std(correction=0)]), rtol=1e-8, atol=0)


def test_a_density_in_float32():
    data = torch.randn(1000) * 2 + 5
    mode = Model(
        lambda mu, sigma: Normal(mu, sigma).log_prob(data).sum(), {"mu": REAL, "sigma": POSITIVE}
    ).optimize(seed=0)
    assert [x.item() for x in mode.values.values()] == pytest.approx(
        [data.mean().item(), data.std(correction=0).item()], rel=1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_float32_data_under_a_float64_prior(seed):
    """Scalar parameters take the data's dtype, and the prior then hides that the sum is that coarse."""
    data = torch.randn(10_000) * 2 + 5
    model = Model(lambda mu, s: Normal(mu, s).log_prob(data).sum() - s.log(), {"mu": REAL, "s": POSITIVE})
    fit = model.laplace(100, seed=seed)
    assert [x.item() for x in fit.mode.values.values()] == pytest.approx(
        [data.mean().item(), data.std(correction=0).item()], rel=1e-4
    )
    assert fit.covariance[0, 0].item() == pytest.approx(data.var().item() / len(data), rel=1e-3)


@pytest.mark.parametrize(
    "weak",
    [lambda w: rosenbrock(w - 1) / 10, lambda w: 0.3 * (w - (w - 2).exp()).sum()],
    ids=["a valley", "a gentle slope"],
)
def test_weak_parameters_beside_a_total_whose_rounding_hides_them(weak):
    data = torch.randn(1000) * 2 + 5
    model = Model(
        lambda mu, w: 1000 * Normal(mu, 2.0).log_prob(data).sum() + weak(w), {"mu": REAL, "w": (REAL, (2,))}
    )
    for seed in range(3):
        assert model.optimize(seed=seed).values["w"].tolist() == pytest.approx([2, 2], abs=1e-3)


MANY = 2500  # too many for a dense Hessian


@pytest.mark.parametrize("spread", [0, 4])
def test_many_correlated_parameters_of_any_scales(spread):
    scales = torch.logspace(-spread, spread, MANY, dtype=torch.float64)[torch.randperm(MANY)]
    centre = torch.linspace(-3, 3, MANY, dtype=torch.float64)

    def log_density(x):
        z = x / scales - centre
        return -z.square().add(1).sqrt().sum() - 10 * z.diff().square().sum() - z.square().sum()

    mode = Model(log_density, {"x": (REAL, (MANY,))}).optimize(seed=0, max_iterations=100)
    torch.testing.assert_close(mode.values["x"] / scales, centre, rtol=0, atol=1e-9)


def test_among_many_parameters_a_saddle_is_left_and_a_boundary_named():
    many = {"x": (REAL, (MANY,))}
    saddle = Model(lambda x, b: -x.square().sum() - (b * b - 4) ** 2, many | {"b": REAL})
    assert saddle.optimize(init={"b": 0.0}, seed=0).values["b"].abs().item() == pytest.approx(2)
    with pytest.raises(RuntimeError, match="boundary or at infinity, along b"):
        Model(lambda x, b: -(x - 1).cosh().sum() - b, many | {"b": POSITIVE}).optimize(seed=0)


def test_optimize_needs_no_second_derivatives():
    points = torch.tensor([[0.0, 1.0], [4.0, 3.0], [2.0, 8.0]], dtype=torch.float64)
    model = Model(lambda x: -torch.cdist(x, points).square().sum(), {"x": (REAL, (1, 2))})
    torch.testing.assert_close(model.optimize(seed=0).values["x"][0], points.mean(0), rtol=1e-6, atol=0)


@pytest.mark.parametrize("branches", [False, True])
def test_a_bound_that_is_another_parameter(branches):
    """top is Gamma(5, 1) and each z is uniform below it, so E z = 5 / 2."""

    def below_top(earlier):
        return constraints.interval(0.0, earlier["top"] if not branches or earlier["top"] > 0 else 1.0)

    model = Model(lambda top, z: 2 * top.log() - top, {"top": POSITIVE, "z": (below_top, (2,))})
    u = torch.randn(2, 4, 3, dtype=torch.float64)
    torch.testing.assert_close(model.constrain(u)["z"], u[..., :1].exp() * u[..., 1:].sigmoid())
    torch.testing.assert_close(model.unconstrain(model.constrain(u)), u)
    assert model.optimize(True, {"top": 2.0}).values["z"].tolist() == pytest.approx([2.5, 2.5])
    assert model.laplace(1000, seed=0).log_evidence == pytest.approx(math.lgamma(5), abs=0.08)


def test_bounds_that_have_crossed_give_no_value():
    model = Model(lambda a, z: z, {"a": REAL, "z": lambda earlier: constraints.interval(earlier["a"], 1.0)})
    assert model.log_prob(torch.tensor([2.0, 0.0])).isnan()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_derivatives_where_the_caller_switched_them_off(mode):
    with mode():
        assert binomial().log_prob_grad(torch.zeros(1))[1].item() == pytest.approx(4)
        assert binomial().laplace(10).covariance.item() == pytest.approx(0.6)


def test_a_covariance_matrix():
    scale = torch.tensor([[2.0, 0.5], [0.5, 1.0]], dtype=torch.float64)
    law = torch.distributions.Wishart(torch.tensor(30.0).double(), scale)
    model = Model(lambda S: law.log_prob(S), {"S": (constraints.positive_definite, (2, 2))})
    torch.testing.assert_close(model.optimize(seed=0).values["S"], 27 * scale)
    assert model.laplace(1000, seed=0).log_evidence == pytest.approx(0, abs=0.03)


def test_init_picks_the_mode_and_a_saddle_is_left():
    model = Model(lambda x, y: -((x * x - 4) ** 2) - y * y, {"x": REAL, "y": REAL})
    assert model.optimize(init={"x": -1.0}).values["x"].item() == pytest.approx(-2)
    assert model.optimize(init=torch.tensor([1.0, 5.0])).values["x"].item() == pytest.approx(2)
    assert model.optimize(init={"x": 0.0, "y": 0.0}).values["x"].abs().item() == pytest.approx(2)


def test_draws_go_one_at_a_time_where_vmap_cannot_and_rejections_weigh_nothing():
    def branching(x):
        if x < -1:
            raise ValueError("rejected")
        return -x * x / 2

    for log_density in (branching, lambda x: -x * x / 2 + 0 * Normal(0, x + 1).scale):
        fit = Model(log_density, {"x": REAL}).laplace(2000, seed=0)
        assert torch.equal(fit.log_p == -math.inf, fit.draws["x"] < -1)
        assert fit.log_evidence == pytest.approx(math.log(0.8413 * math.sqrt(2 * math.pi)), abs=0.03)
        assert fit.resample(500)["x"].min() >= -1


def test_batches_of_draws_have_bounded_memory():
    data = torch.zeros(100_000, dtype=torch.float64)
    model = Model(lambda x: -(data - x).square().mean(), {"x": REAL})
    mode = model.optimize(jacobian=True)
    with torch.profiler.profile(profile_memory=True) as record:
        model.laplace(400, mode=mode)
    assert 10 * data.nbytes < max(event.self_cpu_memory_usage for event in record.events()) < 50 * data.nbytes


def test_a_seed_fixes_the_result_and_leaves_torchs_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (binomial().laplace(100, seed=seed) for seed in (3, 3, None))
    assert torch.equal(first.log_p, again.log_p)
    assert torch.equal(first.resample(9, seed=4)["theta"], again.resample(9, seed=4)["theta"])
    assert not torch.equal(first.log_p, other.log_p)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_heavy_tail_warns():
    with pytest.warns(UserWarning, match=r"Pareto k is .* above 0\.7"):
        fit = Model(lambda x: -(x * x).log1p().sum(), {"x": (REAL, (20,))}).laplace(seed=0)
    assert "do not trust" in fit.summary()


SEPARATED = torch.tensor([[1.0, -2.0], [1.0, -1.0], [-1.0, -1.5], [-1.0, -4.0]], dtype=torch.float64)
NO_MAXIMUM = {
    "all successes": (binomial(10), "theta"),
    "a scale of zero": (
        Model(lambda mu, s: Normal(mu, s).log_prob(torch.ones(())), {"mu": REAL, "s": POSITIVE}),
        "s",
    ),
    "a line": (Model(lambda a, b: b - a * a, {"a": REAL, "b": REAL}), "b"),
    "a slow approach": (Model(lambda a, b: b.atan() - a * a, {"a": REAL, "b": REAL}), "b"),
    "a density that falls from zero": (Model(lambda a, b: -b - a * a, {"a": REAL, "b": POSITIVE}), "b"),
    "a curved way out": (
        Model(lambda s, z: -z * z / 2 - (s * z - 0.5) ** 2 - s * s, {"s": POSITIVE, "z": REAL}),
        "s",
    ),
    "separation": (Model(lambda b: -(SEPARATED @ b).exp().log1p().sum(), {"b": (REAL, (2,))}), r"b\["),
}


@pytest.mark.parametrize("case", NO_MAXIMUM)
@pytest.mark.parametrize("seed", range(3))
def test_a_maximum_at_infinity_or_on_a_boundary_is_named(case, seed):
    model, name = NO_MAXIMUM[case]
    with pytest.raises(RuntimeError, match=f"boundary or at infinity, along {name}.*add a prior"):
        model.optimize(seed=seed)


def test_a_gate_that_the_data_closes_is_named(doctor_visits):
    y, x = doctor_visits
    model = Model(
        lambda alpha, beta, phi, gate: zero_inflated_neg_binomial_2_lpmf(
            y, (alpha + x @ beta).exp(), phi, gate, reduction="sum"
        ),
        {"alpha": REAL, "beta": (REAL, (9,)), "phi": POSITIVE, "gate": REAL},
    )
    with pytest.raises(RuntimeError, match="at infinity, along gate:"):
        model.optimize(seed=0)


@pytest.mark.parametrize(
    ("log_density", "names"),
    [
        (lambda a, b, c: -((a + b - 1) ** 2) - c * c, "a, b"),
        (lambda a, b, c: -((a * c - 2) ** 2) - b * b, "a, c"),
        (lambda a, b, c: -a * a - c * c, "b"),
    ],
)
def test_a_flat_direction_is_named(log_density, names):
    with pytest.raises(RuntimeError, match=rf"not negative definite.* flat along {names}\. Add a prior"):
        Model(log_density, dict.fromkeys("abc", REAL)).laplace(seed=0)


def rosenbrock(x):
    return -100 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: Model(rosenbrock, {"x": (REAL, (2,))}).optimize(max_iterations=2, seed=0),
            RuntimeError,
            "did not converge",
        ),
        (
            lambda: Model(lambda x: -x.abs() + x / 2, {"x": REAL}).optimize(seed=0),
            RuntimeError,
            "did not converge",
        ),
        (
            lambda: Model(lambda x: x * math.nan, {"x": REAL}).optimize(),
            RuntimeError,
            "no start with a finite",
        ),
        (
            lambda: Model(lambda x: Normal(x, -1.0).mean, {"x": REAL}).optimize(),
            RuntimeError,
            "model said: Expected parameter scale",
        ),
        (
            lambda: Model(lambda x: -x * x, {"x": (REAL, (3,))}).optimize(),
            ValueError,
            r"scalar tensor, not shape \(3,\): sum",
        ),
        (
            lambda: Model(lambda x: -(x * x).item(), {"x": REAL}).optimize(),
            ValueError,
            "not built from its parameters by torch",
        ),
        (lambda: Model(lambda n: n, {"n": constraints.boolean}), ValueError, "n is discrete"),
        (lambda: Model(lambda w: w, {"w": constraints.simplex}), ValueError, "w needs a shape"),
        (lambda: Model(lambda: 0, {}), ValueError, "no free parameter"),
        (lambda: Model(abs, {"x": REAL}, shard_log_likelihood=abs), RuntimeError, "start with torchrun"),
        (
            lambda: binomial().laplace(mode=binomial().optimize()),
            ValueError,
            r"found with jacobian=False.*optimize\(jacobian=True\)",
        ),
        (lambda: binomial().laplace(mode=binomial(2).optimize(True)), ValueError, "not a mode of this model"),
        (lambda: binomial().optimize(init={"theta": 2.0}), ValueError, "theta must satisfy"),
        (lambda: binomial().optimize(init={"p": 0.5}), ValueError, r"parameters are \['theta'\]"),
        (lambda: binomial().log_prob(torch.zeros(2)), ValueError, "u must have shape"),
    ],
)
def test_a_refusal_says_what_to_do(call, error, message):
    with pytest.raises(error, match=message):
        call()
