"""The matrix transforms and LKJ densities: accuracy, Jacobians, edges and layouts."""

import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from torchstan import _C, functional

from .correlations import (
    DENSITIES,
    MAPS,
    MATRIX_OPS,
    both_orders,
    exact_unconstrained,
    log_constant,
    places,
    starts,
    stick_breaking,
    value_and_gradients,
)
from .table import MPMATH, both_dtypes, each

CONSTRAIN = {True: functional.cholesky_corr_constrain, False: functional.corr_matrix_constrain}
FREE = {True: functional.cholesky_corr_free, False: functional.corr_matrix_free}
LPDF = {True: functional.lkj_corr_cholesky_lpdf, False: functional.lkj_corr_lpdf}
UNCONSTRAINED = {
    True: functional.lkj_corr_cholesky_unconstrained_lpdf,
    False: functional.lkj_corr_unconstrained_lpdf,
}
both_routes = pytest.mark.parametrize("general", [False, True], ids=["fused", "general"])


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


@both_dtypes
@both_orders
@pytest.mark.parametrize(
    "y",
    [doubles([15, 12, -0.5, 9, 2, -14]), starts(40), starts(5, radius=1e-9)],
    ids=["tails", "start", "tiny"],
)
def test_constrain_against_mpmath(y, by_rows, dtype, backend_device):
    y = y.float().to(backend_device, dtype)
    with mpmath.workdps(120):
        rows, log_jacobian = stick_breaking(mpmath, [mpmath.mpf(x) for x in y.tolist()], by_rows)
        if not by_rows:
            rows = [[mpmath.fdot(a, b) for b in rows] for a in rows]
    value, ours = CONSTRAIN[by_rows](y)
    tolerance = 32 * torch.finfo(dtype).eps
    expected = doubles([[float(x) for x in row] for row in rows])
    assert_close(value.cpu().double(), expected, rtol=tolerance, atol=0 if by_rows else tolerance)
    assert ours.item() == pytest.approx(float(log_jacobian), rel=tolerance, abs=0)
    assert by_rows or (torch.equal(value, value.mT) and (value.diagonal() == 1).all())


@both_dtypes
@each(MATRIX_OPS)
@pytest.mark.parametrize("size", [2, 7, 19])
def test_values_and_gradients_against_the_textbook(op, size, dtype, backend_device):
    arguments = op.sample((3,), backend_device, dtype, size=size)
    expected = value_and_gradients(op.textbook, [x.double() for x in arguments])
    for ours, textbook in zip(value_and_gradients(op.function, arguments), expected, strict=True):
        assert ours.dtype == dtype
        tolerance = (1e-11 if dtype == torch.float64 else 2e-6) * (1 + textbook.abs().max().item())
        assert_close(ours.double(), textbook, rtol=0, atol=tolerance)


@both_orders
@pytest.mark.parametrize("size", [2, 3, 6])
def test_the_log_jacobian_is_that_of_the_autodiff_jacobian(by_rows, size, device):
    y = starts(size, device=device, radius=1.0)
    rows, columns = zip(*places(size, True), strict=True)
    jacobian = torch.autograd.functional.jacobian(lambda y: CONSTRAIN[by_rows](y)[0][rows, columns], y)
    assert_close(CONSTRAIN[by_rows](y)[1], jacobian.slogdet()[1], rtol=1e-12, atol=0)


@both_dtypes
@both_orders
@both_routes
@pytest.mark.parametrize("eta", [2.0**-60, 0.125, 1.0, 2.5, 2.0**50])
def test_the_unconstrained_density_against_mpmath(eta, general, by_rows, dtype, device):
    y = (starts(6, radius=30.0) / max(eta, 1) ** 0.5).float().to(device, dtype)
    with mpmath.workdps(80):
        exact = exact_unconstrained(y.tolist(), eta, by_rows)
    ours = value_and_gradients(UNCONSTRAINED[by_rows], [y, y.new_tensor(eta)], general)
    for got, expected in zip(ours, exact, strict=True):
        assert_close(got.cpu().double(), doubles(expected), rtol=16 * torch.finfo(dtype).eps, atol=0)


@both_orders
@both_routes
@pytest.mark.parametrize("eta", [1e-300, 1e-8, 1.0, 1e15, 1e300])
def test_the_constant_and_its_slope_at_any_eta(eta, general, by_rows, backend_device):
    with mpmath.workdps(700):
        at, step = mpmath.mpf(eta), mpmath.mpf(eta) / 10**30
        value, above = (log_constant(MPMATH, x, 4) for x in (at, at + step))
        expected = float(value), float((above - value) / step)
    arguments = torch.eye(4, dtype=torch.float64), doubles(eta)
    ours = value_and_gradients(LPDF[by_rows], [x.to(backend_device) for x in arguments], general)
    assert (ours[0].item(), ours[2].item()) == pytest.approx(expected, rel=1e-14, abs=0)


@both_routes
def test_a_huge_eta_sees_a_correlation_that_the_factor_rounds_away(general, device):
    r, eta = 2.0**-30, 2.0**62
    with mpmath.workdps(80):
        exact = log_constant(MPMATH, mpmath.mpf(eta), 2) + (eta - 1) * mpmath.log1p(-(r**2))
    arguments = doubles([[1, r], [r, 1]]).to(device), doubles(eta).to(device)
    ours = value_and_gradients(functional.lkj_corr_lpdf, arguments, general)[0]
    assert ours.item() == pytest.approx(float(exact), rel=1e-14)


@both_routes
@pytest.mark.parametrize(("dtype", "radius"), [(torch.float64, 220.0), (torch.float32, 25.0)])
def test_the_inverse_survives_a_row_whose_squares_underflow(dtype, radius, general, backend_device):
    y = radius * torch.tensor([1, -1, 0.5, 1, -1, 1], dtype=dtype, device=backend_device)
    factor = functional.cholesky_corr_constrain(y)[0]
    assert factor[-1, -1] ** 2 == 0
    assert_close(value_and_gradients(functional.cholesky_corr_free, [factor], general)[0], y)


@both_orders
@given(data=st.data(), size=st.integers(1, 9))
def test_free_undoes_constrain(by_rows, data, size):
    radius, length = 40 if by_rows else 1, size * (size - 1) // 2
    y = doubles(data.draw(st.lists(st.floats(-radius, radius), min_size=length, max_size=length)))
    assert_close(FREE[by_rows](CONSTRAIN[by_rows](y)[0]), y, rtol=1e-13, atol=1e-200 if by_rows else 1e-9)


@each(MATRIX_OPS)
@given(data=st.data())
def test_both_routes_agree_on_which_results_are_nan_or_infinite(op, data):
    arguments = op.sample((2,))
    for _ in range(2):
        flat = data.draw(st.sampled_from(arguments))[0].view(-1)
        wild = data.draw(st.sampled_from([math.nan, math.inf, -math.inf, 0.0, -1.0, 30.0, 1e-20]))
        flat[data.draw(st.integers(0, len(flat) - 1))] = wild
    fused, general = (value_and_gradients(op.function, arguments, route) for route in (False, True))
    assert_close(fused[0], general[0], equal_nan=True)
    assert_close(fused[0][1], op.textbook(*[x[1] for x in arguments]))


@each(MATRIX_OPS)
@both_routes
def test_nan_stays_in_its_matrix_and_can_be_masked(op, general, backend_device):
    clean = op.sample((2,), backend_device)
    keep = doubles([0, 1]) if op.is_density else doubles([[0], [1]])
    expected = value_and_gradients(op.textbook, clean, weights=keep)
    for position in range(len(clean)):
        arguments = [x.clone() for x in clean]
        arguments[position][0].view(-1)[-1] = math.nan
        value, *gradients = value_and_gradients(op.function, arguments, general, keep)
        assert value[0].isnan().all()
        assert_close((value[1], *gradients), (expected[0][1], *expected[1:]))
        unmasked = value_and_gradients(op.function, arguments, general)[1 + position]
        assert unmasked[0].isnan().any()
        assert unmasked[1].isfinite().all()


@each(DENSITIES)
@both_routes
def test_an_invalid_eta_is_nan(op, general, backend_device):
    arguments = op.sample((4,), backend_device)
    arguments[-1] = doubles([0, -1, math.inf, 1]).to(backend_device)
    value, *gradients = value_and_gradients(op.function, arguments, general)
    assert value.isnan().tolist() == gradients[-1].isnan().tolist() == [True, True, True, False]


@each(DENSITIES)
@both_routes
@pytest.mark.parametrize("eta", [0.5, 1.0, 3.0])
def test_outside_the_support_is_minus_infinity_and_flat(op, eta, general, backend_device):
    arguments = op.sample((3,), backend_device)
    outcome = arguments[0]
    arguments[-1].fill_(eta)
    if op.kinds[0] == "y":
        outcome[:, 1] = doubles([math.inf, -math.inf, math.inf])
    else:
        outcome[:, 1, 1] = doubles([0, -1, 1e-9 if op.kinds[0] != "F" else math.inf])
    value, *gradients = value_and_gradients(op.function, arguments, general)
    assert (value == -math.inf).all()
    assert not any(gradient.any() for gradient in gradients)


@both_orders
@both_routes
def test_what_is_no_factor_or_correlation_matrix_has_no_coordinates(by_rows, general, backend_device):
    matrix = doubles([[1, 2], [2, 0]]).to(backend_device)
    assert value_and_gradients(FREE[by_rows], [matrix], general)[0].isnan().all()


@both_orders
@both_routes
def test_one_by_one(by_rows, general, backend_device):
    y, eta = torch.zeros(2, 0, device=backend_device), torch.tensor(0.5, device=backend_device)
    ones = y.new_ones(2, 1, 1)
    assert_close(value_and_gradients(lambda y: CONSTRAIN[by_rows](y)[0], [y], general), (ones, y))
    assert CONSTRAIN[by_rows](y)[1].tolist() == [0, 0]
    assert_close(value_and_gradients(FREE[by_rows], [ones], general), (y, 0 * ones))
    for density, outcome in ((UNCONSTRAINED[by_rows], y), (LPDF[by_rows], ones)):
        value, _, slope = value_and_gradients(density, [outcome, eta], general)
        assert (value.tolist(), slope.item()) == ([0, 0], 0)


@each(MATRIX_OPS)
@both_routes
def test_an_empty_batch(op, general, backend_device):
    arguments = [x[:0] for x in op.sample((1,), backend_device)]
    value, *gradients = value_and_gradients(op.function, arguments, general)
    assert len(value) == 0
    assert [g.shape for g in gradients] == [x.shape for x in arguments]
    assert not op.is_density or op.function(*arguments, reduction="sum").item() == 0


@each(MATRIX_OPS)
def test_bad_arguments_are_named(op):
    first, *others = op.sample((2,))
    name = {"y": "y", "F": "L", "C": "Omega", "S": "Sigma"}[op.kinds[0]]
    expected = r"y must have shape \(\.\.\., K\(K-1\)/2\)" if name == "y" else f"{name} must be square"
    for wrong in (
        first[..., :2],
        first.sum(),
        0.5,
        *([] if name == "y" else [first[0, 0], first[:, :0, :0]]),
    ):
        with pytest.raises(ValueError, match=expected):
            op.function(wrong, *others)
    for wrong in (first.cdouble(), first.tolist()):
        with pytest.raises(TypeError, match=f"^{name} must"):
            op.function(wrong, *others)
    if op.is_density:
        with pytest.raises(ValueError, match=r"eta has shape \(3,\)"):
            op.function(first, *others[:-1], torch.ones(3))
        with pytest.raises(ValueError, match="eta is on meta"):
            op.function(first, *others[:-1], torch.ones(2, device="meta"))
        with pytest.raises(ValueError, match="reduction must be"):
            op.function(first, *others, reduction="mean")


def test_the_binding_refuses_what_it_could_not_read():
    y, dtypes = torch.zeros(3), (torch.float32, torch.float32)
    for op, arguments, size in [
        ("factor_by_rows", (y,), 4),
        ("factor_by_rows", (y,), -2),
        ("factor_by_rows", (0.0,), 3),
        ("factor_by_rows_reverse", (y, torch.zeros(2, 2), 0.0, 0.0), 3),
        ("scale_rows", (torch.zeros(3, 3), 1.0), 3),
        ("tanh", (y,), 3),
    ]:
        with pytest.raises(ValueError, match=r"does not fit|must have from|unknown op"):
            _C.evaluate_matrices(op, arguments, size, 0, *dtypes)


@each(MATRIX_OPS)
def test_layouts_change_no_bit(op, backend_device):
    arguments = op.sample((2, 3), backend_device, size=5)
    expected = value_and_gradients(op.function, arguments)
    reverse = [list(range(x.ndim))[::-1] for x in arguments]
    transposed = [
        x.permute(dims).contiguous().permute(dims) for x, dims in zip(arguments, reverse, strict=True)
    ]
    spaced = [torch.stack([x, x], -1)[..., 1] for x in arguments]
    exactly = {} if op.name == "lkj_cov_lpdf" else {"rtol": 0, "atol": 0}  # torch adds up its terms
    for layout in (transposed, spaced):
        assert_close(value_and_gradients(op.function, layout), expected, **exactly)
    expanded = [x[:1].expand(x.shape) for x in arguments]
    assert_close(op.function(*expanded), expected[0][:1].expand(expected[0].shape), **exactly)


@each(MATRIX_OPS)
def test_an_unaligned_tensor(op):
    first, *others = op.sample((2,))
    memory = bytearray(b"." + first.numpy().tobytes())
    unaligned = torch.frombuffer(memory, dtype=first.dtype, offset=1).view(first.shape)
    assert torch.equal(op.function(unaligned, *others), op.function(first, *others))


@each(DENSITIES)
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_eta_broadcasts_against_the_batch(op, reduction, backend_device):
    arguments = op.sample((3,), backend_device)
    arguments[-1] = doubles([[0.5], [4.0]]).to(backend_device)
    ours = value_and_gradients(lambda *x: op.function(*x, reduction=reduction, propto=True), arguments)
    finish = torch.sum if reduction == "sum" else torch.clone
    assert_close(ours, value_and_gradients(lambda *x: finish(op.textbook(*x)), arguments))
    assert_close(op.function(*arguments[:-1], 4), op.textbook(*arguments)[1])


@each(MATRIX_OPS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_wider(op, dtype, backend_device):
    arguments = op.sample((2,), backend_device, dtype)
    weights = torch.ones(())
    expected = value_and_gradients(op.function, [x.float() for x in arguments], weights=weights)
    assert_close(
        value_and_gradients(op.function, arguments, weights=weights), [x.to(dtype) for x in expected]
    )
    with torch.autocast(backend_device.type, dtype):
        assert_close(op.function(*arguments), expected[0])


def test_integer_arguments_give_the_default_dtype():
    assert_close(functional.corr_matrix_constrain(torch.zeros(3, dtype=torch.int8))[0], torch.eye(3))
    assert_close(functional.lkj_corr_lpdf(torch.eye(2, dtype=torch.int64), 1), torch.tensor(-math.log(2)))


@each([MAPS[0], MAPS[2], DENSITIES[0], DENSITIES[3]])
def test_threads_change_no_bit(op, set_threads):
    arguments, options = op.sample((701,), size=6), {"reduction": "sum"} if op.is_density else {}
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append(value_and_gradients(lambda *x: op.function(*x, **options), arguments))
    assert_close(*results, rtol=0, atol=0)
