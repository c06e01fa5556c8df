"""Model with Pyro, ArviZ, matplotlib and torch.distributed."""

import math
import os
import runpy
import subprocess
import sys

import pytest
import torch
from scipy import stats
from torch import distributed

from torchstan import Model
from torchstan.model.importance import smooth

from .test_examples import ROOT
from .test_model import binomial

pytestmark = pytest.mark.filterwarnings("ignore:Pareto k", "ignore::FutureWarning:arviz")


@pytest.fixture(scope="module")
def fit():
    return binomial().laplace(20_000, seed=1)


@pytest.mark.parametrize(("count", "spread"), [(3600, 0.3), (3600, 3.0), (100, 1.0), (30, 10.0)])
def test_smoothing_agrees_with_arviz(count, spread):
    """At these counts the tail's length is whole. ArviZ 0.23 rounds it up, as we do, and 1.x down."""
    arviz = pytest.importorskip("arviz")
    log_ratios = torch.randn(count, dtype=torch.float64) * spread - 500
    if arviz.__version__.startswith("0."):
        expected, expected_k = arviz.psislw(log_ratios.numpy().copy())
    else:  # which takes log likelihoods, the negatives of the log ratios
        expected, expected_k = pytest.importorskip("arviz_stats.base").array_stats.psislw(-log_ratios.numpy())
    smoothed, k = smooth(log_ratios)
    assert k == pytest.approx(float(expected_k), abs=1e-9)
    torch.testing.assert_close(smoothed.log_softmax(0), torch.from_numpy(expected))


def test_the_summary_is_of_the_corrected_posterior(fit):
    header, row, _, footer = repr(fit.summary()).splitlines()
    exact = stats.beta(10, 2)
    assert header.split() == ["mode", "mean", "sd", "5%", "50%", "95%"]
    assert row.split()[0] == "theta"
    assert [float(cell) for cell in row.split()[1:]] == pytest.approx(
        [5 / 6, exact.mean(), exact.std(), *exact.ppf([0.05, 0.5, 0.95])], abs=0.005
    )
    assert footer.startswith("20000 draws")


def test_arviz_gets_one_chain_of_all_the_draws(fit):
    pytest.importorskip("arviz")
    theta = fit.to_arviz(seed=0).posterior["theta"]
    assert dict(theta.sizes) == {"chain": 1, "draw": 20_000}
    assert float(theta.mean()) == pytest.approx(10 / 12, abs=0.005)
    assert (fit.to_arviz(resampled=False).posterior["theta"].values[0] == fit.draws["theta"].numpy()).all()


def test_the_plot_has_each_marginal_and_the_weights(fit):
    pytest.importorskip("matplotlib").use("agg")
    assert [axes.get_xlabel() for axes in fit.plot().axes] == ["theta", "weight over the mean weight"]


def test_the_jacobian_example(tmp_path, capsys):
    pytest.importorskip("matplotlib").use("agg")
    runpy.run_path(str(ROOT / "examples/jacobian.py"))["main"](tmp_path / "picture.png")
    means = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:5]]
    assert [means[0], *means[2:]] == pytest.approx([0.809, 0.833, 0.833], abs=0.005)
    assert (tmp_path / "picture.png").stat().st_size > 10_000


def test_a_pyro_model_with_plates_and_float32_data():
    pyro = pytest.importorskip("pyro")
    x, y = torch.randn(30, 2), torch.randn(30)

    def regression(x, *, y):
        with pyro.plate("columns", 2):
            beta = pyro.sample("beta", pyro.distributions.Normal(0.0, 1.0))
        mean = pyro.deterministic("mean", x @ beta)
        with pyro.plate("rows", len(y)):
            pyro.sample("y", pyro.distributions.Normal(mean, 1.0), obs=y)

    state = torch.get_rng_state()
    fit = Model.from_pyro(regression, x, y=y).laplace(200, seed=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() == torch.float32
    x, y = x.double(), y.double()
    covariance = (x.T @ x + torch.eye(2)).inverse()
    torch.testing.assert_close((fit.mode.values["beta"], fit.covariance), (covariance @ x.T @ y, covariance))
    assert fit.log_evidence == pytest.approx(stats.multivariate_normal(cov=x @ x.T + torch.eye(30)).logpdf(y))


def test_pyros_own_lkj_prior_integrates_to_one():
    pyro = pytest.importorskip("pyro")
    fit = Model.from_pyro(lambda: pyro.sample("R", pyro.distributions.LKJ(4, 6.0))).laplace(1000, seed=0)
    assert fit.log_evidence == pytest.approx(0, abs=0.05)


def test_pyro_models_that_have_no_fixed_continuous_density_are_refused():
    pyro = pytest.importorskip("pyro")
    laws = pyro.distributions

    def subsampled():
        with pyro.plate("rows", 10, subsample_size=3):
            pyro.sample("z", laws.Normal(0.0, 1.0))

    for model, message in [
        (lambda: pyro.sample("z", laws.Bernoulli(0.5)), "site z is discrete"),
        (subsampled, "plate rows draws a subsample"),
        (
            lambda: pyro.sample(
                "y", laws.Poisson(pyro.sample("z", laws.Exponential(1.0))), obs=torch.tensor(-1.0)
            ),
            "site 'y'",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            Model.from_pyro(model)


def test_a_pyro_support_that_depends_on_another_site():
    pyro = pytest.importorskip("pyro")

    def model():
        top = pyro.sample("top", pyro.distributions.Gamma(5.0, 1.0))
        with pyro.plate("rows", 2):
            pyro.sample("z", pyro.distributions.Uniform(0.0, top))

    fit = Model.from_pyro(model).laplace(seed=0)
    assert (fit.draws["z"] < fit.draws["top"][:, None]).all()
    assert (fit.weights @ fit.draws["z"]).tolist() == pytest.approx([2.5, 2.5], abs=0.15)
    assert fit.log_evidence == pytest.approx(0, abs=0.05)


def test_a_pyro_model_rejects_a_point_that_makes_its_data_impossible():
    """Unvalidated, torch's Pareto has a finite density below its scale."""
    pyro = pytest.importorskip("pyro")

    def model(y):
        scale = pyro.sample("scale", pyro.distributions.LogNormal(0.0, 1.0))
        pyro.sample("y", pyro.distributions.Pareto(scale, 0.5), obs=y)

    fit = Model.from_pyro(model, torch.tensor(3.0)).laplace(300, seed=0)
    is_impossible = fit.draws["scale"] > 3
    assert is_impossible.any()
    assert torch.equal(fit.log_p == -math.inf, is_impossible)


@pytest.mark.parametrize("side", [-1, 1], ids=["comes", "goes"])
def test_a_pyro_site_that_is_not_always_there_is_refused(side):
    pyro = pytest.importorskip("pyro")

    def model():
        if side * (pyro.sample("x", pyro.distributions.Normal(3.0, 1.0)) - 1) < 0:
            pyro.sample("extra", pyro.distributions.Normal(0.0, 1.0))

    with pytest.raises(ValueError, match="site extra comes and goes"):
        Model.from_pyro(model).optimize(seed=0)


SHARDED = """
import sys, torch
from torch import distributed
from sharded_fit import build
distributed.init_process_group("gloo")
model = build(distributed.get_rank(), distributed.get_world_size())
u = torch.full((11,), 0.01, dtype=torch.float64)
fit = model.laplace(200, seed=0)
results = [model.log_prob(u), *model.log_prob_grad(u), model.hessian(u), fit.covariance, fit.log_p]
torch.save((results, model.laplace(20).log_p), f"{sys.argv[1]}/{distributed.get_rank()}.pt")
distributed.destroy_process_group()
"""


@pytest.mark.skipif(not distributed.is_available(), reason="torch was built without torch.distributed")
def test_two_shards_give_the_result_of_one_process(tmp_path, monkeypatch):
    (tmp_path / "fit.py").write_text(SHARDED)
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "examples", *sys.path])),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    launch = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, tmp_path / "fit.py", tmp_path],
        env=environment,
        check=True,
        timeout=300,
    )

    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples/sharded_fit.py"))
    _, y, x = example["load"]()
    whole = Model(
        lambda **values: (
            example["log_prior"](**values)
            + example["neg_binomial_2_log_glm_lpmf"](y, x, **values, reduction="sum")
        ),
        example["PARAMETERS"],
    )
    u, fit = torch.full((11,), 0.01, dtype=torch.float64), whole.laplace(200, seed=0)
    (first, unseeded), (second, also_unseeded) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(
        first, [whole.log_prob(u), *whole.log_prob_grad(u), whole.hessian(u), fit.covariance, fit.log_p]
    )
    torch.testing.assert_close((first, unseeded), (second, also_unseeded), rtol=0, atol=0)
    assert math.isfinite(unseeded.sum())
