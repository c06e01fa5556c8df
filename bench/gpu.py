"""Times a summed float32 log density and its gradients on a GPU, beside torch, torch.compile and JAX.

python -m bench.gpu
"""

import argparse
import functools
import math
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.distributions import NegativeBinomial, StudentT

from .contenders import OURS, PEERS, Run
from .families import entries
from .problem import JAX, JNP, Case, Form, Problem, Unavailable
from .tables import figure, show

# The problems are drawn on the CPU at up to this size, and repeated on the device.
DRAWN_SIZE = 10**6


def _by_log_mean(n: Tensor, eta: Tensor, phi: Tensor) -> Any:
    return NegativeBinomial(phi, logits=eta - phi.log()).log_prob(n)


def _by_mean(n: Tensor, mu: Tensor, phi: Tensor) -> Any:
    return _by_log_mean(n, mu.log(), phi)


def _zero_inflated(n: Tensor, mu: Tensor, phi: Tensor, gate: Tensor) -> Tensor:
    plain = _by_mean(n, mu, phi)
    return torch.where(n == 0, torch.logaddexp(gate, plain), plain) - torch.nn.functional.softplus(gate)


def _log_ways(n: Tensor, shape: Tensor) -> Tensor:
    return (n + shape).lgamma() - shape.lgamma() - (n + 1).lgamma()


# The entries that are timed, each by torch alone: the table's own forms need Pyro.
WITH_TORCH: dict[str, Form] = {
    "neg_binomial_2_lpmf": _by_mean,
    "neg_binomial_2_log_lpmf": _by_log_mean,
    "neg_binomial_2_lpmf cells x genes": _by_mean,
    "zero_inflated_neg_binomial_2_lpmf": _zero_inflated,
    "beta_binomial_lpmf": lambda n, m, a, b: _log_ways(n, a) + _log_ways(m - n, b) - _log_ways(m, a + b),
    "student_t_lpdf": lambda y, nu, mu, sigma: StudentT(nu, mu, sigma).log_prob(y),
    "dirichlet_multinomial_lpmf K=10": lambda ns, a: (
        _log_ways(ns, a).sum(-1) - _log_ways(ns.sum(-1), a.sum(-1))
    ),
    "neg_binomial_2_log_glm_lpmf K=20": lambda y, x, alpha, beta, phi: _by_log_mean(y, alpha + x @ beta, phi),
}


@dataclass
class Result:
    total: float
    seconds: float
    extra_bytes: float  # at the peak, beyond the arguments


def build(name: str, size: int, device: torch.device) -> Problem:
    entry = entries()[name]
    case = entry.settle(Case(precision="float32", size=min(size, DRAWN_SIZE)))
    assert case is not None
    problem = entry.problem(case)
    outcome = problem.data[0]
    times = max(round(size / max(x.numel() for x in problem.arguments)), 1)

    def enlarged(x: Tensor) -> Tensor:
        is_by_row = x.ndim >= outcome.ndim and len(x) == len(outcome)
        return torch.cat([x.detach().to(device)] * times) if is_by_row else x.detach().to(device)

    return replace(problem.map(enlarged), with_torch=WITH_TORCH[name])


def median_seconds(run: Run, device: torch.device, calls: int = 5, rounds: int = 5) -> float:
    """Each round queues several calls, so that their launches overlap the device's work as in training."""
    times = []
    for _ in range(1 + rounds):
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        torch.get_device_module(device).synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def copy_bandwidth(size: int, device: torch.device) -> float:
    """Bytes read and written in a second."""
    source = torch.rand(4 * size, device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / median_seconds(lambda: target.copy_(source), device)


def extra_bytes(run: Run, device: torch.device) -> float:
    if device.type != "cuda":
        return math.nan
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return torch.cuda.max_memory_allocated() - before


def with_torch(name: str, problem: Problem, device: torch.device) -> Result:
    torch.compiler.reset()
    run = (OURS | PEERS)[name](problem, "gradient")
    assert run is not None
    return Result(float(run()), median_seconds(run, device), extra_bytes(run, device))


def with_jax(problem: Problem, device: torch.device) -> Result:
    form = problem.with_jax
    assert form is not None
    if (JAX.default_backend() == "cpu") != (device.type == "cpu"):
        raise Unavailable(f"JAX does not run on {device}")
    arguments = [
        [JNP.asarray(x.detach().cpu().numpy()) for x in group] for group in (problem.parameters, problem.data)
    ]
    function = JAX.jit(JAX.value_and_grad(lambda parameters, data: form(*data, *parameters).sum()))
    compiled = function.lower(*arguments).compile()
    memory = compiled.memory_analysis()

    def run() -> Any:
        return JAX.block_until_ready(compiled(*arguments))[0]

    return Result(
        float(run()), median_seconds(run, device), memory.temp_size_in_bytes + memory.output_size_in_bytes
    )


CONTENDERS: dict[str, Callable[[Problem, torch.device], Result]] = {
    **{
        name: functools.partial(with_torch, name) for name in ("summed", "function", "torch", "torch.compile")
    },
    "JAX": with_jax,
}


def measure(problem: Problem, device: torch.device, names: list[str]) -> dict[str, Result]:
    results = {}
    for name in names:
        try:
            results[name] = CONTENDERS[name](problem, device)
        except Exception as error:
            if name in OURS:
                raise
            print(f"{name} is left out: {type(error).__name__}: {str(error)[:200]}", flush=True)
        torch.cuda.empty_cache()
    return results


def lines(name: str, problem: Problem, results: dict[str, Result], bandwidth: float) -> Iterator[list[str]]:
    """The share counts only the least traffic: each argument read once, and each gradient written once."""
    least = sum(x.nbytes for x in problem.arguments + problem.parameters)
    fastest_peer = min((result.seconds for key, result in results.items() if key in PEERS), default=math.nan)
    eager_bytes = results["torch"].extra_bytes if "torch" in results else math.nan
    for contender, result in results.items():
        if not math.isclose(result.total, results["summed"].total, rel_tol=1e-3):
            if contender in OURS:
                raise SystemExit(
                    f"{name}: {contender} gives {result.total}, and not {results['summed'].total}"
                )
            contender += " (another total)"
        yield [
            name,
            contender,
            figure(result.seconds * 1e3),
            f"{fastest_peer / result.seconds:.2f}",
            f"{least / result.seconds / bandwidth:.0%}",
            figure(result.extra_bytes / 1e6),
            f"{result.extra_bytes / eager_bytes:.2f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=float, default=1e8, help="elements of the largest tensor")
    parser.add_argument("--only", default="", help="a regular expression for the entries' names")
    parser.add_argument("--peers", nargs="*", choices=[*CONTENDERS][2:], default=[*CONTENDERS][2:])
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu tries out this script")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU for itself
    size, device = int(options.size), options.device
    bandwidth = copy_bandwidth(size, device)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "The CPU"
    print(
        f"{where}, torch {torch.__version__}, {size:.0e} elements. A copy moves {bandwidth / 1e9:.0f} GB/s."
    )

    def table() -> Iterator[list[str]]:
        for name in filter(re.compile(options.only).search, WITH_TORCH):
            problem = build(name, size, device)
            results = measure(problem, device, ["summed", "function", *options.peers])
            yield from lines(name, problem, results, bandwidth)

    header = ["work", "by", "ms", "speed over the fastest peer", "share of a copy's bandwidth", "extra MB"]
    show([*header, "over torch's"], table())


if __name__ == "__main__":
    main()
