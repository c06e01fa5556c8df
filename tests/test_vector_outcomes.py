"""The Dirichlet-multinomial and the multivariate t: digits, shapes and faults."""

import contextlib
import math

import mpmath
import pytest
import torch

from torchstan._engine import mahalanobis
from torchstan.distributions import MultivariateStudentT
from torchstan.functional import dirichlet_multinomial_lpmf, multi_student_t_cholesky_lpdf, student_t_lpdf

from .composites import DIRICHLET_MULTINOMIAL, GLM, MULTI_STUDENT_TS
from .exact import score
from .table import Draw, both_dtypes, each

inf, nan = math.inf, math.nan
both_student_ts = each(MULTI_STUDENT_TS)


def exact_dirichlet_multinomial(ns, alpha):
    """The value and the gradient, and the scale of each as in exact.py."""
    ns, alpha = [mpmath.mpf(n) for n in ns], [mpmath.mpf(a) for a in alpha]
    trials, total, lgamma = sum(ns), sum(alpha), mpmath.loggamma
    value = lgamma(trials + 1) + lgamma(total) - lgamma(total + trials)
    value += sum(lgamma(a + n) - lgamma(a) - lgamma(n + 1) for n, a in zip(ns, alpha, strict=True))
    first, second = (
        [mpmath.psi(k, a + n) - mpmath.psi(k, a) for n, a in zip([*ns, trials], [*alpha, total], strict=True)]
        for k in (0, 1)
    )
    gradient = [own - first[-1] for own in first[:-1]]
    scales = [1 + abs(value) + sum(abs(a * g) for a, g in zip(alpha, gradient, strict=True))]
    scales += [
        1 / a + abs(g) + abs(a * (h - second[-1])) + abs((total - a) * second[-1])
        for a, g, h in zip(alpha, gradient, second, strict=False)
    ]
    return [value, *gradient], scales


def draw_row(draw, categories):
    alpha = [draw.positive() for _ in range(categories)]
    trials = draw.count()
    return [draw.near(trials * a / sum(alpha), trials * a / sum(alpha)) for a in alpha], alpha


@both_dtypes
@pytest.mark.parametrize("decades", [(-0.5, 1.3), (-9, 18), (5, 7), (-40, 36)], ids=str)
@pytest.mark.parametrize("copies", [1, 8], ids=["few", "abreast"])
def test_dirichlet_multinomial_keeps_its_digits_by_both_routes(copies, decades, dtype, backend_device):
    draw = Draw(3, *decades)
    rows = [draw_row(draw, 5) for _ in range(8)] + [([10**6, 1, 0, 0, 2], [1e6, 0.3, 0.1, 1e-3, 0.7])]
    ns = torch.tensor([n for n, _ in rows * copies], dtype=torch.float64, device=backend_device)
    alpha = torch.tensor(
        [a for _, a in rows * copies], dtype=dtype, device=backend_device, requires_grad=True
    )
    fused = dirichlet_multinomial_lpmf(ns, alpha)
    general, pull_back = torch.func.vjp(lambda a: dirichlet_multinomial_lpmf(ns, a), alpha)
    routes = (
        (fused, *torch.autograd.grad(fused.sum(), alpha)),
        (general, *pull_back(torch.ones_like(general))),
    )
    for i in range(len(rows)):
        with mpmath.workdps(130):
            results, scales = exact_dirichlet_multinomial(ns[i].tolist(), alpha[i].tolist())
        for value, gradient in routes:
            for got, result, scale in zip(
                [value[i].item(), *gradient[i].tolist()], results, scales, strict=True
            ):
                assert score(got, result, scale, dtype) <= 20, rows[i]


@pytest.mark.parametrize("categories", [1, 2, 17, 100, 700])
@pytest.mark.parametrize("shared", [None, 0, 1])
def test_dirichlet_multinomial_of_any_length_with_shared_rows(categories, shared, backend_device):
    arguments = DIRICHLET_MULTINOMIAL.sample((3, 23), backend_device, categories=categories)
    if shared is not None:
        arguments[shared] = arguments[shared][0, 0]
    alpha, weights = (
        arguments[1].requires_grad_(),
        torch.rand(3, 23, dtype=torch.float64, device=backend_device),
    )
    ours, textbook = dirichlet_multinomial_lpmf(*arguments), DIRICHLET_MULTINOMIAL.textbook(*arguments)
    torch.testing.assert_close(
        (ours, torch.autograd.grad(ours, alpha, weights)),
        (textbook, torch.autograd.grad(textbook, alpha, weights)),
    )


@pytest.mark.parametrize("propto", [False, True])
def test_dirichlet_multinomial_at_its_edges_by_both_routes(propto, backend_device):
    ns = torch.tensor(
        [[0, 0, 0], [2, -1, 4], [1, 1, inf], [1, 2, nan], [1, 2, 3], [0, 0, 0], [1, 2, 3]],
        device=backend_device,
    )
    alpha = torch.ones_like(ns)
    alpha[4, 2], alpha[5, 0] = -0.5, 0

    def lpmf(alpha):
        return dirichlet_multinomial_lpmf(ns, alpha, propto=propto)

    general, pull_back = torch.func.vjp(lpmf, alpha)
    fused = lpmf(alpha.requires_grad_())
    torch.testing.assert_close(fused, general, equal_nan=True)
    assert fused[:3].tolist() == [0, -inf, -inf]
    assert fused[3:6].isnan().all()
    for (gradient,) in (torch.autograd.grad(fused.sum(), alpha), pull_back(torch.ones_like(general))):
        assert not gradient[:3].any()
        assert gradient[3:6].isnan().all()


@pytest.mark.parametrize(
    ("ns", "alpha", "message"),
    [
        ((2,), (3,), r"ns must have shape \(\.\.\., 3\)"),
        ((), (), "alpha must have shape"),
        ((2, 3), (4, 3), r"alpha has shape \(4, 3\)"),
    ],
)
def test_dirichlet_multinomial_names_a_wrong_shape(ns, alpha, message):
    with pytest.raises(ValueError, match=message):
        dirichlet_multinomial_lpmf(torch.ones(ns), torch.ones(alpha))


@each([DIRICHLET_MULTINOMIAL, *MULTI_STUDENT_TS])
def test_an_empty_batch(op, device):
    arguments = op.sample((0,), device)
    assert op.function(*arguments).shape == (0,)
    assert op.function(*arguments, reduction="sum") == 0


@both_student_ts
@pytest.mark.parametrize(
    ("batch", "matrices"),
    [((), ()), ((4, 3), ()), ((4, 3), (3,)), ((4, 3), (4, 1)), ((3,), (2, 1, 1)), ((2, 4, 3), (2, 1, 3))],
    ids=str,
)
def test_multivariate_t_with_any_sharing_of_matrices(op, batch, matrices, device):
    arguments = op.sample(batch, device, requires_grad=True, size=5, matrices=matrices)
    ours, textbook = op.function(*arguments), op.textbook(*arguments)
    torch.testing.assert_close(
        (ours, torch.autograd.grad(ours.sum(), arguments)),
        (textbook, torch.autograd.grad(textbook.sum(), arguments)),
    )


@both_student_ts
@pytest.mark.parametrize("batch", [(1500,), (50, 30)], ids=str)
def test_multivariate_t_of_many_rows_under_shared_parameters(op, batch, device):
    leaves = tuple(op.sample(batch, device, requires_grad=True, size=3))
    weights, vector = torch.rand_like(leaves[1]), tuple(map(torch.rand_like, leaves))

    def derivatives(function):
        value = function(*leaves)
        gradient = torch.autograd.grad(value, leaves, weights)
        return (
            value,
            gradient,
            torch.autograd.functional.vhp(lambda *x: (function(*x) * weights).sum(), leaves, vector),
        )

    torch.testing.assert_close(derivatives(op.function), derivatives(op.textbook), rtol=1e-6, atol=1e-6)
    assert torch.equal(op.function(*leaves), op.function(*(x.detach() for x in leaves)))


@both_student_ts
def test_a_shared_matrix_is_factorised_and_solved_once(op):
    """By torch, as under a transform. The CPU's own kernel groups the rows by their factor."""
    y, *parameters = op.sample((7, 50), size=4)
    with torch.profiler.profile(record_shapes=True) as record:
        mahalanobis.radial_terms(y, *parameters[1:], op.by_factor)
    calls = [
        (event.name, event.input_shapes[0])
        for event in record.events()
        if event.name in ("aten::linalg_cholesky_ex", "aten::linalg_solve_triangular")
    ]
    assert calls == [("aten::linalg_cholesky_ex", [4, 4])] * (not op.by_factor) + [
        ("aten::linalg_solve_triangular", [4, 4])
    ]


@both_dtypes
@pytest.mark.parametrize("nu", [1e-8, 3.0, 1e6, 1e15])
def test_multivariate_t_keeps_its_digits_in_nu(nu, dtype, backend_device):
    y, leaf = (
        torch.tensor([1.0, -2.0, 3.0], dtype=dtype, device=backend_device),
        torch.tensor(nu, dtype=dtype, requires_grad=True),
    )

    def exact(nu):
        constant = mpmath.loggamma((nu + 3) / 2) - mpmath.loggamma(nu / 2) - 1.5 * mpmath.log(nu * mpmath.pi)
        return constant - (nu + 3) / 2 * mpmath.log1p(14 / nu)

    value = multi_student_t_cholesky_lpdf(y, leaf, y * 0, torch.eye(3).to(y))
    with mpmath.workdps(80):
        at = mpmath.mpf(leaf.item())
        expected = [float(exact(at)), float(mpmath.diff(exact, at, h=at * 1e-20))]
    assert [value.item(), torch.autograd.grad(value, leaf)[0].item()] == pytest.approx(
        expected, rel=20 * torch.finfo(dtype).eps, abs=0
    )


@both_student_ts
@both_dtypes
def test_a_distance_whose_square_overflows(op, dtype, device):
    y = torch.tensor([torch.finfo(dtype).max ** 0.8], dtype=dtype, device=device, requires_grad=True)
    cauchy = op.function(y, 1.0, y.new_zeros(1), y.new_ones(1, 1))
    assert cauchy.item() == pytest.approx(-math.log(math.pi) - 2 * math.log(y.item()))
    assert torch.autograd.grad(cauchy, y)[0].item() == pytest.approx(-2 / y.item(), abs=0, rel=1e-6)


@both_student_ts
def test_multivariate_normal_limit(op, device):
    y, _, mu, matrix = op.sample((5,), device, size=3)
    normal = torch.distributions.MultivariateNormal(
        mu, **{"scale_tril" if op.by_factor else "covariance_matrix": matrix}
    )
    torch.testing.assert_close(op.function(y, inf, mu, matrix), normal.log_prob(y))


@both_student_ts
@pytest.mark.parametrize("bad", [-1.0, 0.0, nan, inf])
def test_an_invalid_matrix_is_nan_alone_and_can_be_masked(op, bad, device):
    arguments = op.sample((3,), device, requires_grad=True, matrices=(3,))
    expected = op.textbook(*arguments)[::2]
    expected = expected, torch.autograd.grad(expected.sum(), arguments)
    arguments[3].detach()[1, 1, 1] = bad
    value = op.function(*arguments)
    assert value[1].isnan()
    assert torch.autograd.grad(value.sum(), arguments[3], retain_graph=True)[0][1, 1].isnan().all()
    torch.testing.assert_close((value[::2], torch.autograd.grad(value[::2].sum(), arguments)), expected)


@pytest.mark.parametrize(
    ("place", "entry", "is_valid"),
    [
        ((2, 0), -1e300, True),
        ((1, 1), 5e-324, True),
        ((2, 0), inf, False),
        ((2, 1), math.nan, False),
        ((1, 1), inf, False),
        ((1, 1), 0.0, False),
        ((0, 2), 1e-300, False),
    ],
    ids=str,
)
def test_the_class_takes_just_the_cholesky_factors(place, entry, is_valid, backend_device):
    factor = torch.eye(3, dtype=torch.float64, device=backend_device).repeat(4, 1, 1)
    factor[2][place] = entry
    with contextlib.nullcontext() if is_valid else pytest.raises(ValueError, match="scale_tril"):
        assert MultivariateStudentT(3.0, factor[0, 0], factor, validate_args=True).batch_shape == (4,)


@both_student_ts
def test_an_infinite_outcome_is_flat_and_an_infinite_centre_invalid(op, device):
    y, nu, mu, matrix = arguments = op.sample((), device, requires_grad=True)
    assert op.function(y, nu, mu * inf, matrix).isnan()
    y.detach()[0] = -inf
    value = op.function(*arguments)
    assert value == -inf
    assert not any(gradient.any() for gradient in torch.autograd.grad(value, arguments))


@both_student_ts
@pytest.mark.parametrize(
    ("position", "shape", "message"),
    [
        (0, (3,), "y must have shape"),
        (1, (4,), "nu has shape"),
        (2, (), "mu must have shape"),
        (3, (2, 3), r"must have shape \(\.\.\., K, K\)"),
    ],
)
def test_multivariate_t_names_a_wrong_shape(op, position, shape, message):
    arguments = op.sample((5,))
    arguments[position] = torch.ones(shape)
    with pytest.raises(ValueError, match=message):
        op.function(*arguments)


@both_student_ts
def test_the_largest_finite_outcomes_are_scored_and_can_be_masked(op, device):
    largest, variance = torch.finfo(torch.float32).max, 1e-4
    y, mu = torch.tensor([[0.01], [largest]], device=device), torch.tensor([[0.0], [-largest]], device=device)
    scale = torch.tensor([[variance**0.5]], device=device, requires_grad=True)
    ours = op.function(y, 3.0, mu, scale if op.by_factor else scale**2)
    expected = student_t_lpdf(y[:, 0], 3.0, mu[:, 0], scale[0])
    torch.testing.assert_close(ours, expected)
    for row in (0, 1):
        torch.testing.assert_close(
            *(torch.autograd.grad(x[row], scale, retain_graph=True) for x in (ours, expected)),
            rtol=1e-5,
            atol=1e-4,
        )


@both_student_ts
def test_an_expanded_matrix_is_not_copied(op):
    y, nu, mu, matrix = op.sample((500,), size=20)
    with torch.profiler.profile(profile_memory=True) as record:
        value = op.function(y, nu, mu, matrix.expand(3, 500, 20, 20))
    assert max(event.self_cpu_memory_usage for event in record.events()) <= y.nbytes
    torch.testing.assert_close(value, op.textbook(y, nu, mu, matrix).expand(3, 500))


@each([GLM, *MULTI_STUDENT_TS])
def test_autocast_leaves_the_gradients_of_matrix_products_exact(op, device):
    arguments = op.sample((50,), device, torch.float32)

    def gradient():
        return torch.func.grad(lambda x: op.function(*arguments[:3], x, *arguments[4:]).sum())(arguments[3])

    expected = gradient()
    with torch.autocast(device.type):
        torch.testing.assert_close(gradient(), expected, rtol=1e-5, atol=1e-5)
