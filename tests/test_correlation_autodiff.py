"""The correlation functions go through the autodiff tests that every elementwise op passes."""

import pytest
import torch
from torch import func

from torchstan import functional, special

from . import test_autodiff as shared
from .correlations import DENSITIES, MAPS, MATRIX_OPS, starts
from .table import Op, each
from .test_autodiff import Case, assert_close, fresh_compiler, value_and_gradient, weighted  # noqa: F401


def corr_constrain(y):
    z, log_jacobian = functional.corr_constrain(y)
    return z * (1 + log_jacobian)


ELEMENTWISE = [
    Op(
        corr_constrain,
        lambda m, y: m.tanh(y) * (1 + m.log(1 - m.tanh(y) ** 2)),
        lambda d: (d.uniform(-2, 2),),
        "f",
    ),
    Op(special.log_cosh, lambda m, x: m.log(m.cosh(x)), lambda d: (d.uniform(-2, 2),), "f"),
    Op(special.tanh, lambda m, x: m.tanh(x), lambda d: (d.uniform(-2, 2),), "f"),
    Op(functional.corr_free, lambda m, z: m.atanh(z), lambda d: (d.uniform(-0.6, 0.6),), "f"),
]
SUMMED = [op for op in DENSITIES if op.name in ("lkj_corr_lpdf", "lkj_corr_cholesky_unconstrained_lpdf")]


@pytest.fixture(
    params=[*((op, False) for op in [*ELEMENTWISE, *MATRIX_OPS]), *((op, True) for op in SUMMED)],
    ids=lambda p: p[0].name + "-sum" * p[1],
)
def case(request, device):
    op, total = request.param
    return Case(op, device, total, shape=(2,))


test_gradcheck = shared.test_gradcheck_in_both_modes_and_to_second_order
test_subsets_of_gradients = shared.test_any_subset_of_gradients_and_the_same_value_to_the_bit
test_nested_jacobians = shared.test_every_nesting_of_jacobians
test_torch_func = shared.test_grad_vjp_jvp_and_linearize
test_functionalize = shared.test_functionalize
test_vmap = shared.test_vmap_over_each_argument_alone_and_with_gradients
test_autograd_functional = shared.test_autograd_functional
test_zero_incoming_gradient = shared.test_second_derivatives_where_the_incoming_gradient_is_zero
test_backward_twice = shared.test_backward_twice_gives_the_same_gradients
test_checkpointing = shared.test_checkpointing
test_compile = shared.test_compile_as_one_graph
test_compile_around_torch_func = shared.test_compile_around_torch_func
test_trace = shared.test_a_trace_follows_new_inputs
test_export = shared.test_export


@each([op for op in MATRIX_OPS if op.name != "lkj_cov_lpdf"])
def test_an_argument_changed_in_place_is_noticed(op, device):
    shared.test_an_argument_changed_in_place_is_noticed(op, device)


@pytest.mark.usefixtures("fresh_compiler")
def test_inductor_with_dynamic_sizes(device):
    def total(y, eta):
        factor, log_jacobian = functional.cholesky_corr_constrain(y)
        return weighted(functional.lkj_corr_cholesky_lpdf(factor, eta) + log_jacobian)

    compiled = torch.compile(total, fullgraph=True, dynamic=True)
    for size, batch, eta in ((3, 4, 0.5), (3, 7, 2.5), (5, 2, 1.0)):
        y = starts(size, batch, device=device).requires_grad_()
        ours, textbook = compiled(y, eta), weighted(DENSITIES[3].textbook(y, eta))
        assert_close(ours, textbook)
        assert_close(torch.autograd.grad(ours, y), torch.autograd.grad(textbook, y))


@each(MAPS)
def test_third_derivatives_of_the_maps_are_right(op, device):
    (x,) = op.sample((), device)
    direction = torch.rand_like(x)

    def third(f):
        return func.jacfwd(func.jacrev(func.jacfwd(lambda t: f(x + t * direction))))(x.new_zeros(()))

    assert_close(third(op.function), third(op.textbook))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_the_operators_pass_opcheck(dtype, device):
    operators = torch.ops.torchstan
    names = "factor_by_rows", "factor_by_columns", "free_by_rows", "free_by_columns"
    checks = {"test_utils": ("test_schema", "test_faketensor")}
    for name, op in zip(names, MAPS, strict=True):
        (x,) = op.sample((2,), device, dtype)
        torch.library.opcheck(operators.evaluate_map, (name, x, dtype), **checks)
        torch.library.opcheck(
            operators.pull_back, (name, x, *operators.evaluate_map(name, x, dtype)), **checks
        )
    for op in DENSITIES:
        for total in (False, True) if op.name != "lkj_cov_lpdf" else ():
            arguments = op.name, op.sample((2,), device, dtype), 0b11, dtype, total
            torch.library.opcheck(operators.evaluate, arguments, **checks)
