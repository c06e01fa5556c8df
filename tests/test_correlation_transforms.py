"""The transforms and constraints, and what a transform's result remembers."""

import copy
import gc
import io
import itertools
import math
import pickle
import weakref

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func
from torch.autograd import forward_ad
from torch.distributions import Normal, TransformedDistribution, biject_to, transform_to
from torch.testing import assert_close

from torchstan import constraints, functional, transforms
from torchstan.distributions import LKJ, LKJCholesky

from .correlations import exact_unconstrained, free, lkj_corr, lkj_corr_cholesky, starts
from .table import both_dtypes
from .test_autodiff import fresh_compiler  # noqa: F401

both_laws = pytest.mark.parametrize("law", [LKJCholesky, LKJ])
MATRIX_TRANSFORMS = [
    transforms.CorrCholeskyTransform,
    transforms.CorrMatrixTransform,
    transforms.CovMatrixTransform,
]
TEXTBOOK = {LKJCholesky: lkj_corr_cholesky, LKJ: lkj_corr}
UNCONSTRAINED = {
    LKJCholesky: functional.lkj_corr_cholesky_unconstrained_lpdf,
    LKJ: functional.lkj_corr_unconstrained_lpdf,
}


def potential(prior, y, alias=lambda value: value):
    transform = biject_to(prior.support)
    value = alias(transform(y))
    return prior.log_prob(value) + transform.log_abs_det_jacobian(y, value)


def far_starts(*batch, **options):
    """K = 6 in float32, so far out that the last row of the factor underflows."""
    y = starts(6, *batch, dtype=torch.float32, **options)
    return y + 40 * y.sign()


@both_laws
@both_dtypes
@pytest.mark.parametrize(("size", "corner"), [(2, False), (40, False), (256, False), (256, True)])
def test_every_start_has_the_right_density_and_gradient(law, size, corner, dtype, backend_device):
    y = (starts(size) * 64).round() / 64  # few distinct values keep mpmath quick
    y = (2 * y.sign() if corner else y).to(backend_device, dtype).requires_grad_()
    eta = y.new_tensor(1.5, requires_grad=True)
    value = potential(law(size, eta), y)
    with mpmath.workdps(30):
        exact = exact_unconstrained(y.tolist(), 1.5, law is LKJCholesky)
    for ours, expected in zip((value, *torch.autograd.grad(value, (y, eta))), exact, strict=True):
        assert ours.dtype == dtype
        assert_close(ours, ours.new_tensor(expected), rtol=32 * torch.finfo(dtype).eps, atol=0)


@both_laws
@given(size=st.integers(1, 48), seed=st.integers(0, 1000), eta=st.floats(0.01, 100))
def test_the_classes_agree_with_the_unconstrained_densities(law, size, seed, eta):
    y = starts(size, 2, seed=seed, radius=20.0)
    assert_close(potential(law(size, eta), y), UNCONSTRAINED[law](y, eta), rtol=1e-11, atol=1e-11)


ALIASES = {
    "itself": lambda x: x,
    "expanded": lambda x: x.expand(4, *x.shape),
    "indexed": lambda x: x[1],
    "sliced": lambda x: x[::2, 1:],
    "one": lambda x: x[2, 1],
    "flattened": lambda x: x.flatten(0, 1),
    "transposed": lambda x: x.transpose(0, 1).unsqueeze(1),
    "unbound": lambda x: x.unbind()[2],
}


@both_laws
@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_views_and_detached_copies_remember(law, alias, device):
    prior, y = law(6, 0.5), far_starts(3, 2, device=device).requires_grad_()
    transform = biject_to(prior.support)
    expected = alias(UNCONSTRAINED[law](y, 0.5) - transform.log_abs_det_jacobian(y, None))
    ours = prior.log_prob(alias(transform(y)))
    assert_close(ours, expected, rtol=1e-5, atol=0)
    assert_close(torch.autograd.grad(ours.sum(), y), torch.autograd.grad(expected.sum(), y))
    detached = alias(transform(y).detach())
    assert_close(prior.log_prob(detached), expected, rtol=1e-5, atol=0)
    assert not prior.log_prob(detached).requires_grad
    assert torch.equal(transform.inv(detached), alias(y))
    assert prior.support.check(detached).all()


WRITES = {
    "copy_": lambda value, other: value.copy_(other),
    "a view": lambda value, other: value[1].copy_(other[1]),
    "detach": lambda value, other: value.detach().copy_(other),
    "data": lambda value, other: value.data.copy_(other),
    "numpy": lambda value, other: value.detach().numpy().__setitem__(1, other[1].numpy()),
    "data=": lambda value, other: setattr(value, "data", other),
    "set_": lambda value, other: value.detach_().set_(other),
    "transpose_": lambda value, other: value.transpose_(0, 1),
}


@both_laws
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_matrix_changed_in_place_is_scored_as_it_is_now(law, write, mode):
    prior = law(3, 2.5)
    transform = biject_to(prior.support)
    with mode():
        value, other = transform(starts(3, 2, 2).requires_grad_()), transform(starts(3, 2, 2, seed=1))
        before = prior.log_prob(value)
        write(value, other)
        assert not torch.equal(prior.log_prob(value), before)
        assert_close(prior.log_prob(value), TEXTBOOK[law](value, torch.tensor(2.5).double()))
        assert_close(transform(transform.inv(value)), value)


@both_laws
def test_the_smallest_write_is_noticed(law):
    prior = law(6, 2.0)
    for row in range(6):
        for column in range(6):
            value = biject_to(prior.support)(far_starts())
            value.data[row, column] = value[row, column].nextafter(torch.tensor(-9.0))
            with pytest.raises(ValueError, match="within the support"):
                prior.log_prob(value)


@both_dtypes
@pytest.mark.parametrize("write", [torch.neg, torch.flipud], ids=["signs", "swap"])
def test_two_writes_do_not_hide_each_other(write, dtype):
    transform, y = transforms.CorrCholeskyTransform(), starts(13, dtype=dtype, radius=0.3)
    for columns in itertools.combinations(range(12), 2):
        value = transform(y)
        value.data[12, [*columns]] = write(value[12, [*columns]])
        assert_close(transform.inv(value), free(value.double(), by_rows=True).to(dtype))


@both_laws
@pytest.mark.parametrize("write", [lambda y: y.detach().mul_(2), lambda y: y.data.mul_(2)])
def test_an_input_changed_in_place_leaves_the_matrix_as_it_was(law, write):
    prior, y = law(4, 2.5), starts(4).requires_grad_()
    transform = biject_to(prior.support)
    value = transform(y)
    write(y)
    assert_close(prior.log_prob(value), TEXTBOOK[law](value, torch.tensor(2.5).double()))
    assert_close(transform.inv(value), starts(4))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def hooked(value):
    value.register_hook(torch.neg)
    return value


@both_laws
@pytest.mark.parametrize("asked", ["result", "view", "edge"])
def test_one_call_gives_the_gradients_in_the_matrix_and_in_y(law, asked, device):
    prior, y, eta = law(3, 2.5), starts(3, device=device).requires_grad_(), torch.tensor(2.5).double()
    transform = biject_to(prior.support)
    value = transform(y)
    view = value[None]
    target = {"result": value, "view": view, "edge": torch.autograd.graph.get_gradient_edge(value)}[asked]

    in_matrix, in_y = torch.autograd.grad(prior.log_prob(view[0]) + view.sum(), (target, y))

    def textbook(matrix):
        return TEXTBOOK[law](matrix, eta) + matrix.sum()

    assert_close(in_matrix.squeeze(0), func.grad(textbook)(value.detach()))
    assert_close(in_y, func.grad(lambda y: textbook(transform(y)))(y.detach()))


@both_laws
def test_gradients_reach_a_matrix_that_asks_for_them(law):
    prior, y, eta = law(3, 2.5), starts(3).requires_grad_(), torch.tensor(2.5).double()
    transform = biject_to(prior.support)
    leaf, retaining = transform(y).detach().requires_grad_(), transform(y)
    for value in (leaf, retaining):
        score = prior.log_prob(value)
        value.retain_grad()
        score.backward()
        assert_close(value.grad, func.grad(TEXTBOOK[law])(value.detach(), eta))
    value = transform(y)
    for score, textbook in (
        (prior.log_prob, lambda value: TEXTBOOK[law](value, eta)),
        (lambda value: transform.inv(value).sum(), lambda value: free(value, law is LKJCholesky).sum()),
    ):
        (gradient,) = torch.autograd.grad(score(value) + value.sum(), value, create_graph=True)
        assert_close(gradient, func.grad(textbook)(value.detach()) + 1)
    for alias in (Reverse.apply, hooked):
        assert_close(torch.autograd.grad(prior.log_prob(alias(transform(y))), y)[0], -y.grad)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(leaf.detach(), torch.ones(3, 3).double())
        assert_close(forward_ad.unpack_dual(prior.log_prob(dual)).tangent, leaf.grad.sum())


@both_laws
def test_a_write_that_changes_only_the_gradient_is_noticed(law):
    prior, y, one = law(3, 2.5, validate_args=False), starts(3), torch.ones(()).double()

    def scaled(score):
        return lambda y, scale: score(biject_to(prior.support)(y).mul_(scale))

    expected = func.grad(scaled(lambda value: TEXTBOOK[law](value, 2.5 * one)), (0, 1))(y, one)
    assert_close(func.grad(scaled(prior.log_prob), (0, 1))(y, one), expected)
    assert_close(torch.autograd.functional.jacobian(scaled(prior.log_prob), (y, one)), expected)


@both_laws
def test_a_factor_and_a_matrix_are_not_mistaken_for_each_other(law):
    other = LKJ if law is LKJCholesky else LKJCholesky
    with pytest.raises(ValueError, match="within the support"):
        law(3).log_prob(other(3).sample())


@both_laws
def test_the_record_holds_no_graph_or_cycle_and_is_not_saved(law):
    gc.disable()
    try:
        leaf = starts(3).requires_grad_()
        alive, value = weakref.ref(leaf), biject_to(law.support)(leaf * 1)
        storage, kept = weakref.ref(value.untyped_storage()), value.detach()
        file = io.BytesIO()
        torch.save(value, file)
        assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=True), value)
        del leaf, value
        assert alive() is None
        del kept
        assert storage() is None
    finally:
        gc.enable()


@both_laws
def test_torch_func_and_forward_mode_keep_the_memory(law, device):
    prior, y = law(6, 0.5), far_starts(2, device=device)
    for use in (
        lambda f: func.vmap(func.grad_and_value(f))(y),
        lambda f: func.hessian(f)(y[0] / 8),
        lambda f: func.jvp(f, (y,), (y,)),
        lambda f: torch.autograd.functional.hessian(f, y[0] / 8),
        lambda f: torch.autograd.functional.jacobian(f, y[0], strategy="forward-mode", vectorize=True),
    ):
        ours = use(lambda y: potential(law(6, 0.5, validate_args=False), y))
        assert_close(ours, use(lambda y: UNCONSTRAINED[law](y, 0.5)), rtol=1e-5, atol=1e-5)
    assert_close(func.vmap(lambda y: potential(prior, y))(y), UNCONSTRAINED[law](y, 0.5))
    transform = biject_to(prior.support)
    assert torch.equal(func.vmap(lambda y: transform.inv(transform(y)))(y), y)
    value, eta = transform(y[0]), y.new_tensor(0.5)
    in_eta = func.grad(lambda eta: law(6, eta).log_prob(value))(eta)
    assert_close(in_eta, func.grad(lambda eta: UNCONSTRAINED[law](y[0], eta))(eta))


@both_laws
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(
    "record",
    [
        lambda f, y: torch.compile(f, fullgraph=True, backend="aot_eager"),
        lambda f, y: torch.jit.trace(f, y, check_trace=False),
        lambda f, y: func.vmap(f),
    ],
    ids=["compile", "trace", "vmap"],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_recorded_programs_remember_and_notice_writes(law, record, device):
    prior, eta = law(6, 0.5), torch.tensor(0.5, device=device).double()
    y, near = far_starts(2, device=device).requires_grad_(), starts(6, 2, device=device, radius=0.5)
    ours, expected = record(lambda y: potential(prior, y), near.float())(y), UNCONSTRAINED[law](y, 0.5)
    assert_close(ours, expected)
    assert_close(torch.autograd.grad(ours.sum(), y), torch.autograd.grad(expected.sum(), y))

    transform = biject_to(prior.support)
    overwritten = record(lambda y: prior.log_prob(transform(y).copy_(transform(y / 2))), near * 0.1)
    assert_close(overwritten(near), TEXTBOOK[law](transform(near / 2), eta))
    scored = record(prior.log_prob, transform(near * 0.1))
    assert_close(scored(transform(near)), TEXTBOOK[law](transform(near), eta))


@pytest.mark.parametrize("kind", [*MATRIX_TRANSFORMS, transforms.TanhTransform])
def test_the_transform_interface(kind, device):
    transform, x = kind(), starts(4, 5, device=device, radius=1.0)
    value = transform(x)
    assert transform.codomain.check(value.clone()).all()
    assert transform.forward_shape(x.shape) == value.shape
    assert transform.inverse_shape(value.shape) == x.shape
    assert_close(transform.inv(value.clone()), x)
    assert_close(transform.inv.log_abs_det_jacobian(value, x), -transform.log_abs_det_jacobian(x, value))
    assert transform == kind() == pickle.loads(pickle.dumps(transform)) != transform.inv
    cached = transform.with_cache()
    assert cached.inv(cached(x)) is x
    base = Normal(torch.zeros_like(x), 1.0)
    of_base = base.log_prob(x) if kind is transforms.TanhTransform else base.log_prob(x).sum(-1)
    expected = of_base - transform.log_abs_det_jacobian(x, value)
    assert_close(TransformedDistribution(base, transform).log_prob(value), expected)


def test_the_covariance_log_jacobian_is_that_of_the_autodiff_jacobian():
    transform, x = transforms.CovMatrixTransform(), starts(5, radius=1.0)
    rows, columns = torch.tril_indices(4, 4)
    jacobian = torch.autograd.functional.jacobian(lambda x: transform(x)[rows, columns], x)
    assert_close(transform.log_abs_det_jacobian(x, transform(x)), jacobian.slogdet()[1])


def test_the_tanh_log_jacobian_is_finite_where_the_value_is_one():
    x = torch.tensor(50.0)
    transform = transforms.TanhTransform()
    assert transform.log_abs_det_jacobian(x, transform(x)).item() == pytest.approx(math.log(4) - 100)


def test_the_factor_has_torchs_order():
    y = starts(5, radius=1.0)
    assert_close(transforms.CorrCholeskyTransform()(y), torch.distributions.CorrCholeskyTransform()(y))


@pytest.mark.parametrize("kind", MATRIX_TRANSFORMS)
def test_wrong_shapes_are_refused(kind):
    for call in (kind(), lambda x: kind().forward_shape(x.shape)):
        with pytest.raises(ValueError, match=r"must have shape \(\.\.\., K\(K.1\)/2\)"):
            call(torch.zeros(4))
    for call in (kind().inv, lambda x: kind().inverse_shape(x.shape)):
        with pytest.raises(ValueError, match="must be square"):
            call(torch.zeros(2, 3))


@pytest.mark.parametrize("kind", MATRIX_TRANSFORMS)
def test_our_constraints_are_registered_and_survive_copies(kind):
    for constraint in (copy.deepcopy(kind.codomain), pickle.loads(pickle.dumps(kind.codomain))):
        assert biject_to(constraint) == transform_to(constraint) == kind()


def test_torchs_own_constraint_is_left_alone():
    theirs = biject_to(torch.distributions.constraints.corr_cholesky)
    assert type(theirs) is torch.distributions.CorrCholeskyTransform


def test_the_constraints_check_the_entries(backend_device):
    factors = [
        [[1, 0], [0.6, 0.8]],
        [[1, 0], [0.6, -0.8]],
        [[1, 0], [0.6, 0.7]],
        [[1, 1e-9], [0, 1]],
        [[1, 0], [1, 0]],
    ]
    matrices = [
        [[1, 0.5], [0.5, 1]],
        [[1, 0.5], [0.5, 2]],
        [[1, 0.5], [0.4, 1]],
        [[1, 1], [1, 1]],
        [[1, 2], [2, 1]],
    ]
    for constraint, values, valid in (
        (constraints.corr_cholesky, factors, 1),
        (constraints.corr_matrix, matrices, 1),
        (constraints.cov_matrix, matrices, 2),
    ):
        values = torch.tensor([*values, [[1, 0], [math.nan, 1]]], device=backend_device)
        assert constraint.check(values).tolist() == [True] * valid + [False] * (6 - valid)
        assert not constraint.check(values[..., :1]).any()
        assert not constraint.check(biject_to(constraint)(values.new_full((3,), math.nan)))
