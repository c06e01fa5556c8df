"""torchstan.pyro inside Pyro's inference, and as a stand-in for torch's and Pyro's classes."""

import inspect
import pickle

import pytest
import torch

from .laws import LAWS, Law

pyro = pytest.importorskip("pyro")

from pyro import distributions as theirs  # noqa: E402
from pyro import infer, poutine  # noqa: E402

from torchstan import pyro as ours  # noqa: E402

pytest.importorskip("pyro.infer.reparam")
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def _fresh_parameters():
    pyro.clear_param_store()


@pytest.fixture(params=LAWS)
def law(request):
    return Law(request.param, "cpu", ours)


def test_plates_masks_and_to_event(law):
    value, mask = law.outcomes[:4].expand(4, 2, 3, *law.outcomes.shape[3:]), torch.tensor([True, False, True])

    def model():
        with pyro.plate("outer", 4, dim=-3), pyro.plate("rows", 2, dim=-2), pyro.plate("columns", 3, dim=-1):
            pyro.sample("masked", law.build().mask(mask), obs=value)
            assert pyro.sample("drawn", law.build()).shape == value.shape
        with pyro.plate("alone", 4):
            pyro.sample("whole", law.build().to_event(2), obs=value)

    trace = poutine.trace(model).get_trace()
    trace.compute_log_prob()
    torch.testing.assert_close(trace.nodes["masked"]["log_prob"], law.textbook(value) * mask)
    torch.testing.assert_close(trace.nodes["whole"]["log_prob"], law.textbook(value).sum((1, 2)))


def test_pickling_keeps_the_pyro_class(law):
    assert type(pickle.loads(pickle.dumps(law.build()))) is law.type


@pytest.mark.parametrize(
    "name",
    [
        "beta-binomial",
        "by rate",
        "by probs",
        "by logits",
        "Dirichlet-multinomial",
        "t",
        "multivariate t by factor",
    ],
)
def test_changing_the_import_is_the_whole_migration(name):
    law = Law(name, "cpu", ours)
    mine, peer = law.build(), Law(name, "cpu", theirs).build()
    expected = [(p.name, p.default) for p in inspect.signature(type(peer)).parameters.values()]
    got = [(p.name, p.default) for p in inspect.signature(type(mine)).parameters.values()]
    for (our_name, our_default), (their_name, their_default) in zip(
        got[: len(expected)], expected, strict=True
    ):
        assert our_name == their_name
        assert their_default in (our_default, inspect.Parameter.empty)
    for attribute in dir(peer):
        if attribute.startswith("_"):
            continue
        try:
            shown = getattr(peer, attribute)
        except (NotImplementedError, IndexError):
            continue
        own = getattr(mine, attribute)
        if isinstance(shown, (torch.Tensor, torch.Size, bool, int, float)):
            torch.testing.assert_close(own, shown, equal_nan=True, msg=attribute)
    torch.testing.assert_close(mine.log_prob(law.outcomes[:9]), peer.log_prob(law.outcomes[:9]))


@pytest.mark.parametrize("elbo", [infer.TraceEnum_ELBO, infer.JitTraceEnum_ELBO])
def test_enumeration_sums_out_a_beta_binomial(elbo):
    data = torch.tensor([1.0, 7.0])

    def model():
        with pyro.plate("data", 2):
            count = pyro.sample(
                "count",
                ours.BetaBinomial(pyro.param("a", torch.tensor(2.0)), 3.0, 5),
                infer={"enumerate": "parallel"},
            )
            pyro.sample("seen", ours.NegativeBinomial2(count + 0.5, 4.0), obs=data)

    counts = torch.arange(6.0).unsqueeze(-1)
    joint = theirs.BetaBinomial(2.0, 3.0, 5).log_prob(counts) + theirs.GammaPoisson(
        4.0, 4 / (counts + 0.5)
    ).log_prob(data)
    loss = elbo(max_plate_nesting=1).differentiable_loss(model, lambda: None)
    torch.testing.assert_close(loss, -joint.logsumexp(0).sum())


def conjugate_model(counts):
    """Beta(2, 3) on q, and so Beta(2 + the counts' total, 3 + 4 N) after them."""
    q = pyro.sample("q", theirs.Beta(2.0, 3.0))
    with pyro.plate("data", 6):
        pyro.sample("counts", ours.NegativeBinomial(4.0, q), obs=counts)


COUNTS, POSTERIOR = torch.tensor([0.0, 3.0, 1.0, 8.0, 2.0, 4.0]), torch.distributions.Beta(20.0, 27.0)


@pytest.mark.parametrize("jit", [False, True])
def test_nuts(jit):
    mcmc = infer.MCMC(infer.NUTS(conjugate_model, jit_compile=jit), 400, 100, disable_progbar=True)
    mcmc.run(COUNTS)
    draws = mcmc.get_samples()["q"]
    assert draws.mean().item() == pytest.approx(POSTERIOR.mean.item(), abs=0.02)
    assert draws.std().item() == pytest.approx(POSTERIOR.stddev.item(), rel=0.2)


@pytest.mark.parametrize("elbo", [infer.Trace_ELBO, infer.JitTrace_ELBO])
def test_svi_with_a_reparameterised_student_guide(elbo):
    def model():
        pyro.sample("z", ours.StudentT(5.0, 1.5, 0.5))

    def guide():
        scale = pyro.param("scale", torch.tensor(1.0), constraint=theirs.constraints.positive)
        pyro.sample("z", ours.StudentT(5.0, pyro.param("loc", torch.tensor(0.0)), scale))

    svi = infer.SVI(
        model,
        guide,
        pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.98}),
        elbo(64, vectorize_particles=True, max_plate_nesting=0),
    )
    for _ in range(150):
        svi.step()
    assert [pyro.param("loc").item(), pyro.param("scale").item()] == pytest.approx([1.5, 0.5], abs=0.05)


@pytest.mark.parametrize("elbo", [infer.Trace_ELBO, infer.JitTrace_ELBO])
def test_svi_gradients_through_every_class(law, elbo):
    name, given = next(iter(law.parameters.items()))

    def model(value):
        pyro.sample("value", law.build(**{name: pyro.param("free", given.clone())}).to_event(2), obs=value)

    loss = elbo(max_plate_nesting=0)
    for value in law.outcomes[1:3]:
        loss.loss_and_grads(model, lambda value: None, value)
    given.requires_grad_()
    torch.testing.assert_close(
        pyro.param("free").unconstrained().grad,
        torch.autograd.grad(-law.textbook(law.outcomes[1:3]).sum(), given)[0],
    )


@pytest.mark.parametrize("name", LAWS)
def test_forecasting_reshapes_and_cuts_every_class(name):
    from pyro.contrib.forecast.util import prefix_condition, reshape_batch

    law = Law(name, "cpu", ours)
    built, value = law.build().expand((4, 2, 3)), law.outcomes[3]
    expected, cut = law.textbook(value).expand(4, 2, 3), prefix_condition(built, torch.zeros(1, 1))
    torch.testing.assert_close(reshape_batch(built, (4, 1, 6)).log_prob(value[0]), expected.reshape(4, 1, 6))
    torch.testing.assert_close(cut.log_prob(value), expected[..., 1:] if built.event_dim else expected[:, 1:])


def test_forecasting_cuts_a_censored_delay_with_its_windows():
    from pyro.contrib.forecast.util import prefix_condition

    scale, window, days = torch.tensor([[2.0], [3.0], [4.0]]), torch.tensor([1.0, 2.0]), torch.tensor(3.0)
    law = ours.PrimaryCensored(theirs.Weibull(scale, 1.5), pwindow=window)
    torch.testing.assert_close(
        prefix_condition(law, torch.zeros(1, 2)).log_prob(days), law.log_prob(days)[1:]
    )


def test_a_forecaster_with_student_noise():
    from pyro.contrib.forecast import Forecaster, ForecastingModel

    class Level(ForecastingModel):
        def model(self, zero_data, covariates):
            self.predict(
                ours.StudentT(4.0, 0.0, 0.1),
                zero_data + pyro.sample("level", theirs.Normal(1.0, 1.0))[..., None],
            )

    data = 2 + 0.1 * torch.randn(30, 1)
    forecaster = Forecaster(Level(), data, torch.zeros(30, 0), num_steps=150, learning_rate=0.1, log_every=0)
    forecast = forecaster(data, torch.zeros(35, 0), num_samples=200)
    assert forecast.shape == (200, 5, 1)
    assert forecast.median().item() == pytest.approx(2, abs=0.1)


def test_pyros_reparameteriser_takes_our_student_t():
    model = poutine.reparam(
        lambda: pyro.sample("z", ours.StudentT(3.0, 1.0, 2.0)), {"z": infer.reparam.StudentTReparam()}
    )
    assert {"z", "z_gamma"} <= poutine.trace(model).get_trace().nodes.keys()
