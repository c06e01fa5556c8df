"""Every op against its textbook formula, however torch differentiates, batches, compiles or records it."""

import functools
import itertools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from .composites import COMPOSITES, DIRICHLET_MULTINOMIAL, GLM, MULTI_STUDENT_TS
from .table import OPS, each

every_op = each(OPS + COMPOSITES)
every_mass = each([op for op in OPS + COMPOSITES if op.counts])
# torch's trigamma has nine digits.
assert_close = functools.partial(torch.testing.assert_close, rtol=1e-6, atol=1e-7)


class Case:
    """An op and its textbook formula as functions of the real arguments."""

    def __init__(self, op, device, total=False, shape=(3,)):
        arguments = op.sample(shape, device)
        counts, self.reals = arguments[: op.counts], tuple(arguments[op.counts :])
        self.every = tuple(range(len(self.reals)))
        options = {"reduction": "sum"} if total else {}
        self.ours = lambda *reals: op.function(*counts, *reals, **options)
        self.textbook = lambda *reals: (
            op.textbook(*counts, *reals).sum() if total else op.textbook(*counts, *reals)
        )

    def leaves(self):
        return tuple(x.clone().requires_grad_() for x in self.reals)

    def agree(self, use):
        assert_close(use(self.ours), use(self.textbook))


@pytest.fixture(
    params=[(op, total) for op in OPS + COMPOSITES for total in (False, True)[: 1 + op.is_density]],
    ids=lambda p: p[0].name + "-sum" * p[1],
)
def case(request, device):
    op, total = request.param
    return Case(op, device, total)


def weighted(value):
    return (value * torch.linspace(0.5, 2, value.numel(), device=value.device).reshape(value.shape)).sum()


def value_and_gradient(function, leaves):
    value = function(*leaves)
    return value, torch.autograd.grad(weighted(value), [x for x in leaves if x.requires_grad])


def test_gradcheck_in_both_modes_and_to_second_order(case):
    assert torch.autograd.gradcheck(case.ours, case.leaves(), check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(case.ours, case.leaves(), check_fwd_over_rev=True, fast_mode=True)


def test_any_subset_of_gradients_and_the_same_value_to_the_bit(case):
    plain = case.ours(*case.reals)
    for needs in list(itertools.product([False, True], repeat=len(case.reals)))[1:]:
        leaves = [x.clone().requires_grad_(need) for x, need in zip(case.reals, needs, strict=True)]
        assert torch.equal(case.ours(*leaves), plain)
        case.agree(lambda f, leaves=leaves: value_and_gradient(f, leaves))


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_every_nesting_of_jacobians(case, outer, inner):
    case.agree(lambda f: outer(inner(f, case.every), case.every)(*case.reals))


def test_grad_vjp_jvp_and_linearize(case):
    tangents = tuple(torch.rand_like(x) for x in case.reals)
    case.agree(lambda f: func.grad_and_value(lambda *x: weighted(f(*x)), case.every)(*case.reals))
    case.agree(lambda f: func.vjp(f, *case.reals)[1](f(*case.reals).cos()))
    case.agree(lambda f: func.jvp(f, case.reals, tangents))
    case.agree(lambda f: func.linearize(f, *case.reals)[1](*tangents))


def test_functionalize(case):
    case.agree(
        lambda f: func.functionalize(lambda first, *rest: f(first.clone().mul_(1.5), *rest))(*case.reals)
    )
    case.agree(lambda f: func.grad(func.functionalize(lambda *x: weighted(f(*x))), case.every)(*case.reals))


def test_vmap_over_each_argument_alone_and_with_gradients(case):
    for mapped in case.every:
        dims = tuple(-1 if i == mapped else None for i in case.every)
        reals = list(case.reals)
        reals[mapped] = torch.stack([reals[mapped] * scale for scale in (1.0, 1.01)], -1)
        leaves = [x.clone().requires_grad_() for x in reals]
        case.agree(lambda f, dims=dims, leaves=leaves: value_and_gradient(func.vmap(f, dims), leaves))
        case.agree(
            lambda f, dims=dims, reals=reals: func.vmap(
                func.grad(lambda *inner: f(*inner).sum(), case.every), dims
            )(*reals)
        )


@torch.no_grad()
def test_transforms_with_grad_mode_off(case):
    stacked, tangents = (
        tuple(torch.stack([x, x * 1.01]) for x in case.reals),
        tuple(map(torch.ones_like, case.reals)),
    )
    case.agree(lambda f: func.vmap(f)(*stacked))
    for mapped in case.every:
        case.agree(
            lambda f, i=mapped: func.vmap(lambda x: f(*case.reals[:i], x, *case.reals[i + 1 :]))(stacked[i])
        )
    case.agree(lambda f: func.vmap(func.grad(lambda *x: f(*x).sum(), case.every))(*stacked))
    case.agree(lambda f: func.vmap(lambda *x: func.jvp(f, x, tangents))(*stacked))


@every_mass
def test_vmap_over_counts(op, device):
    first, *others = op.sample((3,), device)
    counts = torch.stack([first, first.clamp(max=1)])
    expected = torch.stack([op.textbook(n, *others) for n in counts])
    assert_close(func.vmap(lambda n: op.function(n, *others))(counts), expected)


def test_autograd_functional(case):
    tools, vector = torch.autograd.functional, tuple(torch.rand_like(x) for x in case.reals)
    case.agree(lambda f: tools.hessian(lambda *x: weighted(f(*x)), case.reals, vectorize=True))
    case.agree(lambda f: tools.hvp(lambda *x: weighted(f(*x)), case.reals, vector))


def test_second_derivatives_where_the_incoming_gradient_is_zero(case):
    # The gradient of (f - f0)^2 vanishes at f0, and its Hessian does not.
    def use(f):
        at_start = f(*case.reals)
        return torch.autograd.functional.hessian(lambda *x: (f(*x) - at_start).square().sum(), case.reals)

    case.agree(use)


@each([op for op in OPS if op.name != "lchoose" and "u" not in op.kinds])
def test_one_tensor_in_two_places(op, device):
    arguments = op.sample((3,), device)
    case = Case(op, device)
    shared = arguments[-1].abs() + 0.5
    case.agree(lambda f: torch.autograd.functional.hessian(lambda x: f(*[x] * len(case.reals)).sum(), shared))


def test_backward_twice_gives_the_same_gradients(case):
    leaves = case.leaves()
    total = case.ours(*leaves).sum() * 3
    first = [gradient.mul_(2) / 2 for gradient in torch.autograd.grad(total, leaves, retain_graph=True)]
    assert_close(list(torch.autograd.grad(total, leaves)), first, rtol=0, atol=0)


@each([*OPS, GLM, DIRICHLET_MULTINOMIAL])
def test_an_argument_changed_in_place_is_noticed(op, device):
    case = Case(op, device)
    inner = [x * 1 for x in case.leaves()]
    value = case.ours(*inner)
    inner[0].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(case, reentrant):
    def use(f):
        leaves = case.leaves()
        weighted(checkpoint(f, *leaves, use_reentrant=reentrant)).backward()
        return [x.grad for x in leaves]

    case.agree(use)


@every_op
def test_third_derivatives_raise_or_are_nan(op, device):
    case = Case(op, device, shape=(1,))

    at = 1 if op in MULTI_STUDENT_TS else len(case.reals) - 1

    def scalar(x):
        return case.ours(*case.reals[:at], x, *case.reals[at + 1 :]).sum()

    with pytest.raises(NotImplementedError, match="third derivatives"):
        func.jacrev(func.jacrev(func.jacrev(scalar)))(case.reals[at])
    assert func.jacfwd(func.jacfwd(func.jacfwd(scalar)))(case.reals[at]).isnan().all()
    assert func.jacfwd(func.jacrev(func.jacrev(scalar)))(case.reals[at]).isnan().all()


@every_mass
def test_derivatives_in_a_count_raise(op, device):
    count, *others = op.sample((3,), device)
    with pytest.raises(NotImplementedError, match="no derivative in the count"):
        op.function(count.clone().requires_grad_(), *others).sum().backward()
    with pytest.raises(NotImplementedError, match="no derivative in the count"):
        func.grad(lambda n: op.function(n, *others).sum())(count)
    with pytest.raises(NotImplementedError, match="no derivative in the count"), forward_ad.dual_level():
        op.function(forward_ad.make_dual(count, torch.ones_like(count)), *others)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


@pytest.mark.usefixtures("fresh_compiler")
def test_compile_as_one_graph(case):
    compiled = torch.compile(case.ours, fullgraph=True, backend="aot_eager")
    assert_close(
        value_and_gradient(compiled, case.leaves()), value_and_gradient(case.textbook, case.leaves())
    )


@pytest.mark.usefixtures("fresh_compiler")
def test_compile_around_torch_func(case):
    def gradient(f):
        return func.grad(lambda *x: weighted(f(*x)), case.every)

    compiled = torch.compile(gradient(case.ours), fullgraph=True, backend="aot_eager")
    assert_close(compiled(*case.reals), gradient(case.textbook)(*case.reals))


@pytest.mark.usefixtures("fresh_compiler")
def test_inductor_with_dynamic_sizes_and_python_numbers(device):
    ops = [GLM, *OPS]

    def total(call, batches, last):
        return sum(
            weighted(call(op)(*arguments[:-1], last)) for op, arguments in zip(ops, batches, strict=True)
        )

    compiled = torch.compile(functools.partial(total, lambda op: op.function), fullgraph=True, dynamic=True)
    for size, last in ((5, 0.25), (8, 0.125)):
        batches = [op.sample((size,), device, requires_grad=True) for op in ops]
        leaves = [x for arguments in batches for x in arguments[:-1] if x.requires_grad]
        ours, textbook = compiled(batches, last), total(lambda op: op.textbook, batches, last)
        assert_close(ours, textbook)
        assert_close(torch.autograd.grad(ours, leaves), torch.autograd.grad(textbook, leaves))


@pytest.mark.usefixtures("fresh_compiler")
def test_inductor_on_vector_outcomes(device):
    ops = [DIRICHLET_MULTINOMIAL, *MULTI_STUDENT_TS]

    def total(call, batches):
        return sum(weighted(call(op)(*arguments)) for op, arguments in zip(ops, batches, strict=True))

    compiled = torch.compile(functools.partial(total, lambda op: op.function), fullgraph=True, dynamic=True)
    for size in (5, 8):
        batches = [op.sample((size,), device, requires_grad=True) for op in ops]
        leaves = [x for arguments in batches for x in arguments if x.requires_grad]
        ours, textbook = compiled(batches), total(lambda op: op.textbook, batches)
        assert_close(
            (ours, torch.autograd.grad(ours, leaves)), (textbook, torch.autograd.grad(textbook, leaves))
        )


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
def test_a_trace_follows_new_inputs(case):
    traced = torch.jit.trace(case.ours, case.reals)
    moved = [(x * 1.01).requires_grad_() for x in case.reals]
    for _ in range(3):  # the executor optimises after two runs
        assert_close(value_and_gradient(traced, moved), value_and_gradient(case.textbook, moved))


def test_export(case):
    class Module(torch.nn.Module):
        def forward(self, *reals):
            return case.ours(*reals)

    program = torch.export.export(Module(), case.reals).run_decompositions()
    moved = [x * 1.01 for x in case.reals]
    assert_close(program.module()(*moved), case.textbook(*moved))


@each([*OPS, GLM, DIRICHLET_MULTINOMIAL])
@pytest.mark.parametrize("total", [False, True])
def test_the_operators_pass_opcheck(op, total, device):
    arguments = op.sample((2, 3), device)
    wanted = (1 << len(arguments)) - (1 << op.counts) - (2 if op is GLM and total else 0)
    torch.library.opcheck(torch.ops.torchstan.evaluate, (op.name, arguments, wanted, torch.float64, total))
    if op in OPS:
        torch.library.opcheck(torch.ops.torchstan.hessian, (op.name, arguments, torch.float64, 1))
