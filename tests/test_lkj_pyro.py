"""The LKJ classes under Pyro's samplers and guides."""

import functools
import math
import subprocess
import sys
from pathlib import Path

import pyro
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, JitTrace_ELBO, Trace_ELBO, autoguide
from pyro.infer.mcmc.util import initialize_model
from pyro.ops.stats import effective_sample_size
from torch.testing import assert_close

import torchstan
from torchstan import functional
from torchstan.pyro import LKJ, LKJCholesky, LKJCovariance

from .correlations import starts
from .table import both_dtypes

both_laws = pytest.mark.parametrize("law", [LKJCholesky, LKJ])
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def _fresh_pyro():
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    pyro.enable_validation(True)


def prior_only(law, size, eta, dtype=torch.float64):
    pyro.sample("L", law(size, torch.tensor(eta, dtype=dtype)))


def squared_correlations(law, draws):
    matrices, size = draws @ draws.mT if law is LKJCholesky else draws, draws.shape[-1]
    rows, columns = torch.tril_indices(size, size, -1)
    return matrices[..., rows, columns].square().mean(-1)


def assert_recovers_the_prior(law, size, eta, warmup, draws, chains=1, **options):
    kernel = NUTS(functools.partial(prior_only, law, size, eta), **options)
    mcmc = MCMC(
        kernel,
        draws,
        warmup,
        num_chains=chains,
        mp_context="spawn",
        disable_progbar=True,
        disable_validation=False,
    )
    mcmc.run()
    squares = squared_correlations(law, mcmc.get_samples(group_by_chain=True)["L"])
    error = squares.std() / effective_sample_size(squares).sqrt()
    assert abs(squares.mean() - 1 / (2 * eta + size - 1)) < 4 * error
    assert not any(chain["divergences"] for chain in mcmc._diagnostics)


@both_laws
@both_dtypes
def test_the_first_start_is_accepted_at_the_largest_size(law, dtype):
    y = starts(256, dtype=dtype)
    value = torch.distributions.biject_to(law.support)(y)
    start, potential, _, _ = initialize_model(
        prior_only, (law, 256, 1.0, dtype), init_strategy=autoguide.init_to_value(values={"L": value})
    )
    assert torch.equal(start["L"], y)
    density = (
        functional.lkj_corr_unconstrained_lpdf
        if law is LKJ
        else functional.lkj_corr_cholesky_unconstrained_lpdf
    )
    assert_close(-potential(start), density(y, 1.0))
    assert 1.99 < initialize_model(prior_only, (law, 256, 1.0, dtype))[0]["L"].abs().max() <= 2


@both_laws
def test_nuts_recovers_the_prior_at_size_64(law):
    assert_recovers_the_prior(
        law, 64, 1.0, 60, 100, jit_compile=True, adapt_mass_matrix=False, max_tree_depth=6
    )


@both_laws
def test_nuts_recovers_a_prior_near_singular_matrices_without_divergences(law):
    assert_recovers_the_prior(law, 5, 0.1, 200, 300, jit_compile=law is LKJ)


@pytest.mark.filterwarnings("error:.*drawn sequentially")
def test_several_chains_in_spawned_processes(monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "cpu_count", lambda: 3)  # or Pyro runs them one by one
    assert_recovers_the_prior(LKJCholesky, 4, 2.0, 50, 100, chains=2, jit_compile=True)


def covariance_law(size, eta):
    return LKJCovariance(torch.zeros(size), 1.0, eta)


GUIDES = [autoguide.AutoNormal, autoguide.AutoMultivariateNormal, autoguide.AutoDelta]


@pytest.mark.parametrize("law", [LKJCholesky, LKJ, covariance_law])
@pytest.mark.parametrize("guide", GUIDES)
def test_guides_find_the_correlation_of_each_group(law, guide):
    truth = torch.tensor([-0.7, 0.5])
    first, noise = torch.randn(2, 300, 2)
    data = torch.stack([first, truth * first + (1 - truth**2).sqrt() * noise], -1)

    def model():
        with pyro.plate("groups", 2):
            value = pyro.sample("L", law(2, 1.0))
            scale = {"scale_tril" if law is LKJCholesky else "covariance_matrix": value}
            with pyro.plate("rows", len(data)):
                pyro.sample("data", pyro.distributions.MultivariateNormal(torch.zeros(2), **scale), obs=data)

    fitted = guide(model)
    svi = SVI(model, fitted, pyro.optim.ClippedAdam({"lr": 0.08, "lrd": 0.98}), Trace_ELBO())
    for _ in range(120):
        svi.step()
    assert_close(fitted.median()["L"][:, 1, 0], truth, rtol=0, atol=0.15)


@both_laws
@pytest.mark.parametrize("guide", GUIDES)
@pytest.mark.parametrize("elbo", [Trace_ELBO, JitTrace_ELBO])
def test_guides_improve_from_a_start_that_is_singular_to_rounding(law, guide, elbo):
    def model():
        with pyro.plate("groups", 2):
            pyro.sample("L", law(8, 2.0))

    fitted = guide(model, init_loc_fn=autoguide.init_to_uniform(radius=60.0))
    loss = elbo(num_particles=3, vectorize_particles=True, max_plate_nesting=1)
    svi = SVI(model, fitted, pyro.optim.Adam({"lr": 0.5}), loss)
    losses = [svi.step() for _ in range(5)]
    assert math.isfinite(losses[0])
    assert losses[-1] < losses[0]


@both_laws
def test_a_constrained_parameter_climbs_to_the_mode(law):
    prior, y = law(40, 50.0), starts(40, dtype=torch.float32)
    pyro.param("L", torch.distributions.transform_to(prior.support)(y), constraint=prior.support)
    free = pyro.param("L").unconstrained()
    assert torch.equal(free, y)
    optimiser = torch.optim.SGD([free], lr=0.005)
    for _ in range(60):
        optimiser.zero_grad()
        (-prior.log_prob(pyro.param("L"))).backward()
        optimiser.step()
    assert_close(pyro.param("L"), torch.eye(40), rtol=0, atol=1e-4)


def test_pyros_coordinates_are_ours_in_another_order():
    y = starts(5, radius=1.0)
    rows, columns = torch.tril_indices(5, 5, -1)
    theirs = torch.distributions.biject_to(pyro.distributions.constraints.corr_matrix)
    assert_close(torchstan.transforms.CorrMatrixTransform()(y[(columns * 5 + rows).argsort()]), theirs(y))


def test_register_bijectors_lets_pyros_own_class_start():
    script = """
import pyro, torch, torchstan.pyro
from pyro.infer.mcmc.util import initialize_model
from torch.distributions import biject_to, transform_to
from torchstan import transforms

torchstan.pyro.register_bijectors()
for registry in (biject_to, transform_to):
    assert registry(torch.distributions.constraints.corr_cholesky) == transforms.CorrCholeskyTransform()
    assert registry(pyro.distributions.constraints.corr_matrix) == transforms.CorrMatrixTransform()
pyro.set_rng_seed(0)
law = pyro.distributions.LKJCholesky(64, torch.tensor(1.0, dtype=torch.float64))
start, potential, _, _ = initialize_model(lambda: pyro.sample("L", law))
exact = torchstan.functional.lkj_corr_cholesky_unconstrained_lpdf(start["L"], 1.0)
torch.testing.assert_close(-potential(start), exact)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parent.parent)
