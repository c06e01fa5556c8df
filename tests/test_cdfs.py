"""The distribution functions against mpmath, at their edges, and however torch differentiates them."""

import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func

from torchstan import functional, special

from .cdf_table import LAWS, OPS
from .exact import computed, exact, worst_scores
from .table import Draw, both_dtypes, each
from .test_edges import value_and_gradients

inf, nan = math.inf, math.nan
LIMITS = {"value": 256, "gradient": 256, "Hessian": 1e5}  # in eps; see exact.score
every_law = pytest.mark.parametrize("law", LAWS, ids=lambda law: law.name)
every_log_tail = each([OPS[law.name, 2] for law in LAWS])


def assert_accurate(op, points, dtype, device):
    for (order, limit), (score, point) in zip(
        LIMITS.items(), worst_scores(op, points, dtype, device), strict=True
    ):
        assert score <= limit, f"the {order} at {point}"


@each(list(OPS.values()))
@both_dtypes
@pytest.mark.parametrize("decades", [(-0.5, 1.3), (-8, 18)], ids=["everyday", "wide"])
def test_keeps_its_digits(op, dtype, decades, backend_device):
    draw = Draw(1, *decades)
    points = [tuple(torch.tensor(op.draw(draw), dtype=torch.float32).tolist()) for _ in range(4)]
    assert_accurate(op, points, dtype, backend_device)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("gamma", (1e-8, 0.7)),  # the series, with a complement of 4e-9
        ("gamma", (1500.0, 1530.0)),  # quadrature
        ("gamma", (3.0, 1e-200)),  # Wide numbers
        ("beta", (2.0, 3.0, 0.3)),  # whole shapes end the fraction, but not its derivative
        ("beta", (2500.0, 3500.0, 0.41)),
        ("beta", (1e-60, 1e60, 1e-61)),
        ("beta_binomial", (3.0, 10.0, 1.0, 1.0)),
        ("beta_binomial", (4.0, 1e6, 0.5, 1e5)),
        ("beta_neg_binomial", (30.0, 1e-8, 6e5, 4e12)),  # the integral, over a long plateau
        ("beta_neg_binomial", (3.0, 1e17, 1e19, 1e17)),  # the geometric remainder
        ("student_t", (1.5, 4.0, 1.5, 2.0)),  # the centre
        ("student_t", (-1e200, 0.5, 0.0, 1.0)),
    ],
)
@pytest.mark.parametrize("form", [1, 2], ids=["lcdf", "lccdf"])
def test_each_method(name, point, form, backend_device):
    assert_accurate(OPS[name, form], [point], torch.float64, backend_device)


@pytest.mark.parametrize("phi", [1e8, 1e16])
@pytest.mark.parametrize("n", [3, 30])
def test_gradient_in_a_huge_precision_has_relative_accuracy(n, phi, device):
    expected = float(exact(OPS["neg_binomial_2", 1], (n, 9.5, phi)).results[2])
    got = value_and_gradients(functional.neg_binomial_2_lcdf, (n,), (9.5, phi), device)[2]
    assert got == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("octaves", [90, 104, 130, 600])
def test_a_shape_so_large_that_the_law_is_a_few_roundings_wide(octaves, backend_device):
    shape = torch.tensor(1.5 * 2.0**octaves, dtype=torch.float64, device=backend_device)
    x = shape + 2.0 ** (octaves - 52) * torch.arange(-6, 1, dtype=torch.float64, device=backend_device)
    normal = torch.special.log_ndtr((x - shape) / shape.sqrt())
    torch.testing.assert_close(special.log_gamma_p(shape, x), normal, rtol=1e-12, atol=0)


def test_a_gradient_outlives_its_probability(device):
    assert value_and_gradients(special.gamma_p, (), (9.0, 1e-37), device)[2] == pytest.approx(
        1e-296 / math.factorial(8), rel=1e-12, abs=0
    )


def test_infinite_shapes_are_the_poisson_and_the_normal(backend_device):
    poisson = float(mpmath.gammainc(8, 5, regularized=True)), -math.exp(-5) * 5**7 / math.factorial(7), 0
    got = value_and_gradients(functional.neg_binomial_2_cdf, (7,), (5.0, inf), backend_device)
    assert got == pytest.approx(poisson, rel=1e-13, abs=0)
    for y in (-50.0, -1.0, 0.0, 0.5, 9.0):
        with mpmath.workdps(50):
            normal = float(mpmath.log(mpmath.ncdf(y))), float(mpmath.npdf(y) / mpmath.ncdf(y)), 0
        got = value_and_gradients(functional.student_t_lcdf, (), (y, inf, 0.0, 1.0), backend_device)
        assert got[:3] == pytest.approx(normal, rel=1e-13, abs=0)


@pytest.mark.parametrize(
    ("function", "counts", "reals", "expected"),
    [
        (functional.beta_binomial_cdf, (-1, 5), (2.0, 3.0), [0, 0, 0]),
        (functional.beta_binomial_cdf, (0, 0), (2.0, 3.0), [1, 0, 0]),
        (functional.beta_binomial_lccdf, (5, 5), (2.0, 3.0), [-inf, 0, 0]),
        (functional.beta_neg_binomial_lcdf, (inf,), (1.0, 2.0, 3.0), [0, 0, 0, 0]),
        (functional.neg_binomial_lcdf, (-0.5,), (2.0, 3.0), [-inf, 0, 0]),
        (functional.neg_binomial_cdf, (0,), (2.0, inf), [1, 0, 0]),
        (functional.neg_binomial_2_lcdf, (0,), (0.0, 3.0), [0, -1, 0]),
        (functional.neg_binomial_2_cdf, (1,), (0.0, inf), [1, 0, 0]),
        (functional.yule_simon_cdf, (0.9,), (2.0,), [0, 0]),
        (functional.student_t_cdf, (), (inf, 2.0, 0.0, 1.0), [1, 0, 0, 0, 0]),
        (special.gamma_p, (), (1.0, 0.0), [0, 0, 1]),
        (special.gamma_q, (), (0.5, 0.0), [1, 0, -inf]),
        (special.gamma_q, (), (0.5, inf), [0, 0, 0]),
        (special.inc_beta, (), (3.0, 1.0, 1.0), [1, 0, 0, 3]),
        (special.inc_beta_complement, (), (1.0, 4.0, 0.0), [1, 0, 0, -4]),
    ],
)
def test_edges(function, counts, reals, expected, backend_device):
    assert value_and_gradients(function, counts, reals, backend_device) == expected


@every_log_tail
def test_an_invalid_element_is_nan_and_leaves_its_neighbours_alone(op, backend_device):
    expected = torch.tensor(computed(op, op.sample((20,), backend_device)), dtype=torch.float64)
    for position, kind in enumerate(op.kinds):
        for bad in [nan, -1.0][: 1 + (kind in "pu")]:
            arguments = op.sample((20,), backend_device)
            arguments[position][9] = bad
            got, others = torch.tensor(computed(op, arguments), dtype=torch.float64), torch.arange(20) != 9
            assert got[9].isnan().all()
            assert torch.equal(got[others], expected[others])


@every_log_tail
@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_every_route_through_autograd(op, device):
    arguments = op.sample((3,), device)
    counts, reals = arguments[: op.counts], torch.stack(arguments[op.counts :], -1)
    points = zip(*(x.tolist() for x in arguments), strict=True)
    rows = torch.tensor(
        [[float(x) for x in exact(op, p).results] for p in points], dtype=torch.float64, device=device
    )
    value, gradient, hessian = rows.split([1, reals.shape[1], reals.shape[1] ** 2], -1)

    def function(reals, *counts):
        return op.function(*counts, *reals.unbind(-1))

    for first in (func.jacfwd, func.jacrev):
        torch.testing.assert_close(func.vmap(first(function))(reals, *counts), gradient)
        for second in (func.jacfwd, func.jacrev):
            torch.testing.assert_close(func.vmap(second(first(function)))(reals, *counts).flatten(1), hessian)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for route in (function, compiled, torch.jit.trace(function, (reals * 1.001, *counts))):
        leaf = reals.clone().requires_grad_()
        got = route(leaf, *counts)
        assert torch.equal(got, function(reals, *counts))
        torch.testing.assert_close(got, value[:, 0])
        torch.testing.assert_close(torch.autograd.grad(got.sum(), leaf)[0], gradient)
    if op.is_density:
        torch.testing.assert_close(op.function(*arguments, reduction="sum"), value.sum())


def test_a_refusal_names_the_callers_arguments():
    with pytest.raises(ValueError, match=r"x has shape \(3,\).*the shape of a$"):
        special.gamma_p(torch.ones(2), torch.ones(3))


shapes = st.floats(-8, 18).map(lambda decades: 10**decades)


@pytest.mark.parametrize("law", [law for law in LAWS if law.kinds[0] == "c"], ids=lambda law: law.name)
@given(n=st.integers(1, 10**6), spare=st.integers(2, 10**6), data=st.data())
def test_tails_are_monotone_sum_to_one_and_differ_by_the_mass(law, n, spare, data):
    rest = [n + spare if kind == "c" else data.draw(shapes) for kind in law.kinds[1:]]
    counts = torch.tensor([n, n + 1], dtype=torch.float64)
    cdf, lower, upper = (function(counts, *rest) for function in law.functions)
    log_mass = getattr(functional, f"{law.name}_lpmf")(counts[1], *rest)

    torch.testing.assert_close(cdf + upper.exp(), torch.ones_like(cdf), rtol=0, atol=1e-14)
    assert torch.equal(law.functions[0](counts + 0.75, *rest), cdf)
    for less, more in (lower, upper.flip(0)):
        assert less <= more * (1 - 1e-11) <= 0
        torch.testing.assert_close(torch.logaddexp(less, log_mass), more, rtol=1e-11, atol=1e-11)


@every_law
@given(data=st.data())
def test_any_numbers_give_a_probability_or_nan(law, data):
    point = [data.draw(st.one_of(st.floats(), st.floats().map(abs))) for _ in law.kinds]
    cdf = law.functions[0](*(torch.tensor(x, dtype=torch.float64) for x in point))
    assert cdf.isnan() or 0 <= cdf <= 1
