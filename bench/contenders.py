"""Each way to compute a problem's value and gradient, as a function that returns the value."""

import functools
from collections.abc import Callable
from typing import Any, SupportsFloat

import torch
from torch import Tensor
from torch.distributions import Distribution

from .problem import JAX, JNP, Problem
from .stan import stan_math

Run = Callable[[], SupportsFloat]
Contender = Callable[[Problem], Run | None]


def _torch_run(
    form: Callable[..., Tensor] | None, problem: Problem, validate: bool = False, compiled: bool = False
) -> Run | None:
    if form is None:
        return None
    arguments, parameters = problem.arguments, problem.parameters

    def total(*arguments: Tensor) -> Tensor:
        terms = form(*arguments)
        return terms.sum() if terms.ndim else terms

    torch.compiler.reset()
    function = torch.compile(total, fullgraph=True, dynamic=False) if compiled else total
    total(*arguments)  # any import happens outside the graph
    Distribution.set_default_validate_args(validate)  # not every class passes the argument on to its parts

    def run() -> Tensor:
        value = function(*arguments)
        if parameters:
            torch.autograd.grad(value, parameters)
        return value.detach()

    return run


def _summed(problem: Problem) -> Callable[..., Tensor] | None:
    return functools.partial(problem.function, reduction="sum") if problem.reduces else None


def _jax(problem: Problem) -> Run | None:
    if (form := problem.with_jax) is None:
        return None
    JAX.config.update("jax_enable_x64", problem.arguments[-1].dtype is torch.float64)

    def total(parameters: Any, data: Any) -> Any:
        return form(*data, *parameters).sum()

    function = JAX.jit(JAX.value_and_grad(total))
    arguments = [
        [JNP.array(x.detach().numpy()) for x in group] for group in (problem.parameters, problem.data)
    ]
    return lambda: JAX.block_until_ready(function(*arguments))[0]


def _scipy(problem: Problem) -> Run | None:
    if (form := problem.with_scipy) is None:
        return None
    arrays = [x.numpy() for x in problem.data]
    return lambda: form(*arrays).sum()


OURS: dict[str, Contender] = {
    "summed": lambda problem: _torch_run(_summed(problem), problem),
    "function": lambda problem: _torch_run(problem.function, problem),
    "class": lambda problem: _torch_run(problem.with_class, problem, validate=True),
    "compiled": lambda problem: _torch_run(_summed(problem) or problem.function, problem, compiled=True),
}

PEERS: dict[str, Contender] = {
    "torch": lambda problem: _torch_run(problem.with_torch, problem),
    "torch validating": lambda problem: _torch_run(problem.with_torch, problem, validate=True),
    "torch.compile": lambda problem: _torch_run(problem.with_torch, problem, compiled=True),
    "JAX": _jax,
    "SciPy": _scipy,
    "Stan": lambda problem: stan_math(problem.with_stan, problem) if problem.with_stan else None,
}
