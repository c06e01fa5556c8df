"""The CUDA kernels against the CPU's, and what a training loop on a GPU asks of them.

A test of `cuda_kernels` runs their code on the host too. Only one of `gpu` needs the real thing.
"""

import itertools
import math
import re

import pytest
import torch
from torch.distributions import Distribution
from torch.profiler import profile

from bench import gpu as benchmark
from bench.families import entries
from bench.problem import Case
from torchstan import backends
from torchstan.distributions import LKJCholesky, StudentT
from torchstan.functional import (
    lkj_corr_cholesky_unconstrained_lpdf,
    neg_binomial_2_log_lpmf,
    neg_binomial_2_lpmf,
)
from torchstan.transforms import CorrCholeskyTransform

from .composites import DIRICHLET_MULTINOMIAL, GLM
from .table import OPS, both_dtypes, every_op

NEG_BINOMIAL = next(op for op in OPS if op.function is neg_binomial_2_lpmf)


@pytest.fixture(autouse=True)
def _poisoned_memory(request):
    """On the host, torch fills new outputs and workspace with NaN or all ones, so a read of them shows."""
    torch.use_deterministic_algorithms(
        "cuda_on_host" in request.node.name and "32_bits" not in request.node.name
    )
    yield
    torch.use_deterministic_algorithms(False)


def value_and_gradients(function, arguments, counts=1, weights=None, **options):
    leaves = [x.detach().requires_grad_() for x in arguments[counts:]]
    value = function(*arguments[:counts], *leaves, **options)
    weights = torch.ones_like(value) if weights is None else weights.to(value)
    return [value.detach(), *torch.autograd.grad(value, leaves, weights)]


def on_the_cpu(function, arguments, *others, **options):
    before = backends.instruction_set()
    backends.set_instruction_set(backends.available_instruction_sets()[0])
    try:
        return value_and_gradients(function, [x.cpu() for x in arguments], *others, **options)
    finally:
        backends.set_instruction_set(before)


def assert_matches_the_cpu(function, arguments, counts=1, reductions=("none", "sum")):
    """Each result to some roundings of its largest entry, since sums may cancel."""
    for reduction in reductions:
        options = {"reduction": reduction}
        weights = torch.rand(function(*arguments, **options).shape) + 0.5
        got = value_and_gradients(function, arguments, counts, weights, **options)
        for ours, theirs in zip(
            got, on_the_cpu(function, arguments, counts, weights, **options), strict=True
        ):
            tolerance = torch.finfo(ours.dtype).eps * (1 if ours.dtype.itemsize == 2 else 100)
            scale = max(theirs.nan_to_num(0, 0, 0).abs().max().item(), 1)
            torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=tolerance * scale, equal_nan=True)


def shifted(tensor, offset):
    """A copy that starts `offset` elements past an aligned address, in a block that ends where it does."""
    return tensor.new_empty(offset + tensor.numel())[offset:].view(tensor.shape).copy_(tensor)


def with_rare_extremes(arguments):
    """Some means that float32 leaves to double, and some that double leaves to Wide numbers."""
    n, mu, phi = arguments
    tiny = 1e-30 if mu.dtype is torch.float32 else 1e-200
    is_extreme = (torch.rand(mu.shape) < 2 / math.sqrt(mu.numel() + 3)).to(mu.device)
    return [n, torch.where(is_extreme, math.log(tiny) * 1.1, mu.log()), phi]


@both_dtypes
@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 7, 127, 129, 1023, 1025, 40_001])
@pytest.mark.parametrize("offsets", [(0, 0, 0), (1, 0, 2), (0, 3, 0)], ids=str)
def test_kernels_on_whole_and_part_packs_at_any_alignment(size, offsets, dtype, cuda_kernels):
    arguments = with_rare_extremes(NEG_BINOMIAL.sample((size,), cuda_kernels, dtype))
    assert_matches_the_cpu(neg_binomial_2_log_lpmf, list(map(shifted, arguments, offsets)))


@both_dtypes
@pytest.mark.parametrize(
    "shapes",
    [
        [(70_001,), (), ()],
        [(300, 8), (300, 8), (8,)],
        [(3001, 7), (3001, 7), (7,)],
        [(3, 2050), (3, 2050), (2050,)],
        [(2050, 3), (2050, 3), (2050, 1)],
        [(300, 301), (301,), (300, 1)],
        [(2, 20_001), (2, 1), ()],
        [(5, 7, 9), (5, 1, 9), (7, 1)],
    ],
    ids=str,
)
def test_kernels_sum_to_any_shape(shapes, dtype, cuda_kernels):
    arguments = [NEG_BINOMIAL.sample(shape, cuda_kernels, dtype, seed=i)[i] for i, shape in enumerate(shapes)]
    assert_matches_the_cpu(neg_binomial_2_log_lpmf, with_rare_extremes(arguments))


@both_dtypes
@every_op
def test_kernels_of_every_op_on_strided_and_broadcast_arguments(op, dtype, cuda_kernels):
    first, *others = op.sample((21,), cuda_kernels, dtype)
    arguments = [torch.stack([first] * 6, -1).T[::2], *(shifted(x, i) for i, x in enumerate(others))]

    def function(*given, reduction):
        return op.function(*given, reduction=reduction) if op.is_density else op.function(*given)

    assert_matches_the_cpu(function, arguments, op.counts)


@pytest.mark.parametrize(
    "counts", [torch.int64, torch.int32, torch.int16, torch.uint8, torch.float64], ids=str
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("columns", [8, 11])
def test_kernels_read_and_write_every_dtype(columns, dtype, counts, cuda_kernels):
    n, mu, phi = NEG_BINOMIAL.sample((37, columns), cuda_kernels)
    assert_matches_the_cpu(neg_binomial_2_lpmf, [n.clamp_max(99).to(counts), mu.to(dtype), phi[0].to(dtype)])


@both_dtypes
@pytest.mark.parametrize("columns", [1, 5, 16, 17, 32, 33, 70])
@pytest.mark.parametrize(("batch", "rows"), [((), 1), ((), 2500), ((3,), 41)], ids=str)
def test_kernels_of_a_regression(batch, rows, columns, dtype, cuda_kernels):
    y, x, alpha, beta, phi = GLM.sample((*batch, rows), cuda_kernels, dtype, columns=columns)
    phi.view(-1)[::19] = 1e30 if dtype is torch.float32 else 1e200
    assert_matches_the_cpu(GLM.function, [y, x, alpha, beta, phi], counts=2)
    assert_matches_the_cpu(GLM.function, [y, x, alpha[..., :1], beta, phi.flatten()[-1]], counts=2)
    assert_matches_the_cpu(
        GLM.function, [y, shifted(x, 1), alpha, beta.reshape(-1, columns)[0], phi], counts=2
    )


def test_a_regression_adds_up_many_rows_without_drift(cuda_kernels):
    y, x, alpha, beta, phi = GLM.sample((1,), cuda_kernels, torch.float32, columns=4)
    one = value_and_gradients(GLM.function, [y, x, alpha, beta, phi], 2, reduction="sum")
    rows = 1_000_003
    many = value_and_gradients(GLM.function, [y, x.expand(rows, -1), alpha, beta, phi], 2, reduction="sum")
    torch.testing.assert_close(many, [rows * result for result in one], rtol=2e-5, atol=0)


@both_dtypes
@pytest.mark.parametrize(("rows", "categories"), [(1, 1), (700, 3), (300, 130), (2, 3001)])
def test_kernels_of_the_dirichlet_multinomial(rows, categories, dtype, cuda_kernels):
    ns, alpha = DIRICHLET_MULTINOMIAL.sample((rows,), cuda_kernels, dtype, categories=categories)
    assert_matches_the_cpu(DIRICHLET_MULTINOMIAL.function, [ns, alpha])
    assert_matches_the_cpu(DIRICHLET_MULTINOMIAL.function, [ns, alpha[0]])


# The ends of what float32 does itself, where a divisor comes nearest to the ends of the normal numbers.
CORNERS = {
    "c": [0, 1, 3, 2**24 - 1],
    "p": [2**-60, 2**-30, 0.7, 2**30, 2**60],
    "o": [0, 2**-30, 0.7, 2**30],
    "u": [2**-30, 0.7, 1 - 2**-24],
    "f": [-100, -41, -20, 0.1, 20, 41, 100],
    "l": [-(2**60), -(2**29), 0, 2**-140, 0.7, 2**29],
}


@every_op
def test_float32_division_holds_at_the_corners_of_the_ordinary_range(op, cuda_kernels):
    points = torch.tensor(list(itertools.product(*map(CORNERS.get, op.kinds))), device=cuda_kernels)
    got = value_and_gradients(op.function, list(points.T), op.counts)
    for ours, theirs in zip(got, on_the_cpu(op.function, list(points.T), op.counts), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=1e-5, atol=1e-5, equal_nan=True)


def test_offsets_past_32_bits(cuda_kernels):
    stride = 2**31 + 4  # only the three elements are touched
    n = torch.empty(2 * stride + 1, dtype=torch.uint8, device=cuda_kernels)[::stride]
    n.copy_(torch.tensor([3, 0, 7]))
    assert torch.equal(neg_binomial_2_lpmf(n, 2.0, 1e30), neg_binomial_2_lpmf(n.contiguous(), 2.0, 1e30))
    assert torch.equal(neg_binomial_2_lpmf(n, 2.0, 3.0), neg_binomial_2_lpmf(n.contiguous(), 2.0, 3.0))


def assert_repeats_itself(repeats, device):
    """On a short stretch of 16-bit numbers, repeated. Its last element is left to the careful kernel."""
    n, mu, phi = NEG_BINOMIAL.sample((1001,), device, torch.float32)
    n, mu, phi = n.clamp_max(255).byte(), mu.bfloat16(), phi[0]
    n[-1], mu[-1] = 0, 1e-30
    value, in_mu, in_phi = value_and_gradients(neg_binomial_2_lpmf, [n, mu, phi])
    total = neg_binomial_2_lpmf(n, mu.float(), phi, reduction="sum")
    long = [n.repeat(repeats), mu.repeat(repeats), phi]
    got = value_and_gradients(neg_binomial_2_lpmf, long, weights=value.new_ones(()).expand_as(long[0]))
    assert (got[0].view(repeats, -1) == value).all()
    assert (got[1].view(repeats, -1) == in_mu).all()
    assert got[2].item() == pytest.approx(repeats * in_phi.item(), rel=1e-6)
    assert neg_binomial_2_lpmf(*long, reduction="sum").item() == pytest.approx(
        repeats * total.item(), rel=2**-8
    )


def test_a_long_walk(cuda_kernels):
    assert_repeats_itself(200, cuda_kernels)


def test_more_than_2_to_the_31_elements(gpu):
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of free GPU memory")
    assert_repeats_itself(2**31 // 1001 + 1000, gpu)
    torch.cuda.empty_cache()


def test_sums_have_the_same_bits_on_every_run(cuda_kernels):
    n, mu, phi = with_rare_extremes(NEG_BINOMIAL.sample((300, 701), cuda_kernels, torch.float32))
    runs = [
        value_and_gradients(neg_binomial_2_log_lpmf, [shifted(n, offset), mu, phi[0]], reduction="sum")
        for offset in (0, 0, 1)
    ]
    torch.testing.assert_close(runs[1:], runs[:1] * 2, rtol=0, atol=0)


def test_forward_keeps_no_partials_for_a_broadcast_or_narrow_parameter(cuda_kernels):
    n, mu, phi = NEG_BINOMIAL.sample((30, 40), cuda_kernels, torch.float32, requires_grad=True)

    def kept(*arguments):
        value = neg_binomial_2_lpmf(*arguments)
        return len(value.grad_fn.saved_tensors) - len(arguments)

    assert kept(n, mu, phi[0]) == 0
    assert kept(n, mu.bfloat16(), phi.bfloat16()) == 0
    assert kept(n, mu, phi) == 2  # these become the gradients


def test_recomputed_gradients_are_masked_and_can_be_taken_again_or_in_batches(cuda_kernels):
    n, mu, phi = NEG_BINOMIAL.sample((6, 5), cuda_kernels, torch.float32)
    expected = value_and_gradients(neg_binomial_2_lpmf, [n[1:], mu[1:], phi[0]])[2]
    mu[0], phi = math.nan, phi[0].requires_grad_()
    value, mask = neg_binomial_2_lpmf(n, mu, phi), mu.isfinite().float()
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(value, phi, mask, retain_graph=True)[0], expected)
    (batch,) = torch.autograd.grad(value, phi, torch.stack([mask, 2 * mask]), is_grads_batched=True)
    torch.testing.assert_close(batch, torch.stack([expected, 2 * expected]))


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_gives_float32_from_narrow_activations(narrow, cuda_kernels):
    n, _, phi = NEG_BINOMIAL.sample((64, 40), cuda_kernels, torch.float32)
    features, weight = (torch.randn(shape).to(cuda_kernels) / 2 for shape in ((64, 8), (8, 40)))
    with torch.autocast(cuda_kernels.type, narrow):
        eta = features @ weight
        got = value_and_gradients(neg_binomial_2_log_lpmf, [n, eta, phi[0]])
    value, in_eta, in_phi = value_and_gradients(neg_binomial_2_log_lpmf, [n, eta.float(), phi[0]])
    assert eta.dtype is narrow
    torch.testing.assert_close(got, [value, in_eta.to(narrow), in_phi], rtol=0, atol=0)


def test_each_overwritten_matrix_is_noticed_on_the_device(cuda_kernels):
    y = torch.randn(3, 6, dtype=torch.float64).to(cuda_kernels)
    y[0] = 400  # the matrix alone has lost this
    transform, law = CorrCholeskyTransform(), LKJCholesky(4, 2.0, validate_args=False)
    factors, expected = transform(y), law.log_prob(transform(y))
    factors.data[1] = factors[2]
    torch.testing.assert_close(law.log_prob(factors), expected[[0, 2, 2]])
    torch.testing.assert_close(transform.inv(factors), y[[0, 2, 2]])
    torch.testing.assert_close(law.log_prob(factors[0]), expected[0])


# Every public function and class, from the benchmark's table. A Model is no part of a training loop.
WORK = {name: entry for name, entry in entries().items() if not name.startswith("Model")}
every_name = pytest.mark.parametrize("name", WORK)
# These call torch's factorisations, whose capture depends on the library that torch picks for them.
FACTORISES = re.compile(r"LKJ |LKJCov|lkj_corr_lpdf|lkj_cov|corr_matrix_free|multi_student_t")


def step_of(name, device):
    """The tensors of an entry, and a function of them that takes its values and gradients by each route."""
    entry = WORK[name]
    case = entry.settle(Case(precision="float32", size=60))
    problem = entry.problem(case).map(lambda x: x.to(device))
    Distribution.set_default_validate_args(False)

    def step(arguments):
        results = []
        for form in filter(None, (problem.function, problem.with_class)):
            leaves = [x.detach().requires_grad_(case.task != "value") for x in arguments[len(problem.data) :]]
            total = form(*arguments[: len(problem.data)], *leaves).sum()
            results += [total.detach(), *(torch.autograd.grad(total, leaves) if case.task != "value" else ())]
        return [] if problem.is_random else results

    return [x.detach() for x in problem.arguments], step


# Each of these reads a tensor on the host, or makes one there from Python's numbers.
WAITS = {"_local_scalar_dense", "equal", "is_nonzero", "nonzero", "_linalg_check_errors", "lift_fresh"}


@every_name
def test_nothing_waits_for_the_device_without_validation(name, cuda_kernels):
    arguments, step = step_of(name, cuda_kernels)
    assert_never_waits(lambda: step(arguments), cuda_kernels)


def test_nothing_waits_for_python_numbers_or_second_derivatives(cuda_kernels):
    x = torch.rand(3, device=cuda_kernels, requires_grad=True)
    Distribution.set_default_validate_args(False)

    def step():
        law = StudentT(4, x, 2.5)
        total = (law.sample() + law.variance + law.expand((2, 3)).log_prob(0.5) + law.log_cdf(x * 2)).sum()
        total = total + lkj_corr_cholesky_unconstrained_lpdf(x, 2.0)
        (gradient,) = torch.autograd.grad(total, x, create_graph=True)
        torch.autograd.grad(gradient.square().sum(), x, allow_unused=True)

    assert_never_waits(step, cuda_kernels)


def assert_never_waits(step, device):
    step()
    if device.type == "cpu":
        with profile() as record:
            step()
        # torch's CPU operators read their own scalars, which its CUDA ones do not.
        calls = [event for event in record.events() if event.name.removeprefix("aten::") in WAITS]
        assert not [event.name for event in calls if is_ours(event)]
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def is_ours(event):
    parent = event.cpu_parent
    if event.name == "aten::_linalg_check_errors" or parent is None or not parent.name.startswith("aten::"):
        return True
    return parent.name in ("aten::item", "aten::index") and is_ours(parent)


@pytest.mark.parametrize("name", [name for name in WORK if not FACTORISES.match(name)])
def test_a_captured_graph_does_the_work_again(name, gpu):
    arguments, step = step_of(name, gpu)
    expected = step(arguments)  # this loads the kernels too
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(arguments)
    for _ in range(2):
        for result in results:
            result.detach()[(0,) * result.ndim].fill_(math.nan)
        graph.replay()
        torch.testing.assert_close(results, expected, equal_nan=True)


@pytest.mark.parametrize("name", [name for name in WORK if not re.search("sample|icdf", name)])
def test_work_waits_its_turn_on_a_side_stream(name, gpu):
    arguments, step = step_of(name, gpu)
    expected = step(arguments)
    late = [torch.zeros_like(x) for x in arguments]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # clock cycles: a kernel on another stream would meet the zeros
        results = step([x.copy_(y) for x, y in zip(late, arguments, strict=True)])
    torch.cuda.synchronize()
    torch.testing.assert_close(results, expected, equal_nan=True)


def test_a_tensors_own_device_is_used_and_the_current_one_is_kept(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert_matches_the_cpu(neg_binomial_2_lpmf, NEG_BINOMIAL.sample((1000,), "cuda:1"))
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("name", benchmark.WITH_TORCH)
def test_the_gpu_benchmark_times_one_thing_by_each_route(name, device, monkeypatch):
    monkeypatch.setattr(benchmark, "DRAWN_SIZE", 4000)
    problem = benchmark.build(name, 12_000, device)
    results = benchmark.measure(problem, device, ["summed", "function", "torch"])
    assert [result.total for result in results.values()] == pytest.approx(
        [results["torch"].total] * 3, rel=1e-4
    )
    assert len(list(benchmark.lines(name, problem, results, 1e9))) == 3
