"""Each way to do a task on a problem, as a function that returns the terms or their sum.

The tasks: ``value`` has grad mode off; ``gradient`` differentiates the sum in every parameter; ``hessian``
goes on to the Hessian times a vector of ones; ``svi`` is one step of a MAP fit; ``nuts`` is the potential
and its gradient, as one leapfrog step takes them.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from .problem import IN_PYRO, JAX, JNP, PYRO, Form, Peer, Problem
from .stan import stan_math

Run = Callable[[], Any]
Contender = Callable[[Problem, str], Run | None]

pyro, autoguide = Peer("pyro"), Peer("pyro.infer.autoguide")


def _with_torch(
    form: Form, problem: Problem, task: str, validate: bool = False, compiled: bool = False
) -> Run | None:
    if form is None or task in IN_PYRO or (compiled and (task == "hessian" or problem.is_random)):
        return None
    arguments, parameters = problem.arguments, problem.parameters
    Distribution.set_default_validate_args(validate)  # not every class passes the argument on to its parts

    def total(*arguments: Tensor) -> Any:
        terms = form(*arguments)
        return terms.sum() if terms.ndim else terms

    function = form if task == "value" else total
    if compiled:
        function(*arguments)  # any import happens outside the graph
        function = torch.compile(function, fullgraph=True, dynamic=False)
    if task == "value":
        return functools.partial(function, *[x.detach() for x in arguments])

    def gradient() -> Any:
        value = function(*arguments)
        torch.autograd.grad(value, parameters)
        return value.detach()

    def hessian() -> Any:
        value = function(*arguments)
        first = torch.autograd.grad(value, parameters, create_graph=True)
        torch.autograd.grad(first, parameters, ones)
        return value.detach()

    ones = [torch.ones_like(x) for x in parameters] if task == "hessian" else []
    return gradient if task == "gradient" else hessian


def _in_pyro(site: Form, problem: Problem, task: str) -> Run | None:
    """The parameters are latent, with flat priors. Validation is on, as it is by default."""
    if site is None or task not in IN_PYRO:
        return None
    values = {f"parameter {i}": x.detach() for i, x in enumerate(problem.parameters)}

    def model() -> None:
        latent = [
            pyro.sample(name, PYRO.ImproperUniform(constraints.real, (), x.shape))
            for name, x in values.items()
        ]
        law, outcome = site(*problem.data, *latent)
        if outcome is None:  # Pyro's LKJ cannot stand in a plate
            pyro.sample("outcome", law.to_event())
            return
        with pyro.plate_stack("data", outcome.shape[: outcome.ndim - law.event_dim]):
            pyro.sample("outcome", law, obs=outcome)

    pyro.enable_validation(True)
    pyro.clear_param_store()
    start = autoguide.init_to_value(values=values, fallback=autoguide.init_to_feasible)
    if task == "svi":
        guide = autoguide.AutoDelta(model, init_loc_fn=start)
        return pyro.infer.SVI(model, guide, pyro.optim.SGD({"lr": 0.0}), pyro.infer.Trace_ELBO()).step  # type: ignore[no-any-return]
    position, potential, *_ = pyro.infer.mcmc.util.initialize_model(
        model, max_plate_nesting=2, init_strategy=start
    )
    return lambda: pyro.ops.integrator.potential_grad(potential, position)[1]


def _summed(problem: Problem) -> Form:
    if problem.function is None or "reduction" not in inspect.signature(problem.function).parameters:
        return None
    return functools.partial(problem.function, reduction="sum")


def _class(problem: Problem, task: str) -> Run | None:
    return _with_torch(problem.with_class, problem, task, validate=True) or _in_pyro(
        problem.site, problem, task
    )


def _compiled(problem: Problem, task: str) -> Run | None:
    form = _summed(problem) or problem.function or problem.with_class
    return _with_torch(form, problem, task, compiled=True)


def _validating(problem: Problem, task: str) -> Run | None:
    eager = _with_torch(problem.with_torch, problem, task, validate=True)
    return eager or _in_pyro(problem.pyro_site, problem, task)


def _jax(problem: Problem, task: str) -> Run | None:
    if (form := problem.with_jax) is None or task in IN_PYRO:
        return None
    JAX.config.update("jax_enable_x64", problem.arguments[-1].dtype is torch.float64)

    def value(parameters: Any, data: Any) -> Any:
        return form(*data, *parameters), None

    gradient = JAX.value_and_grad(lambda *arguments: value(*arguments)[0].sum())

    def hessian(parameters: Any, data: Any) -> Any:
        ones = [JNP.ones_like(x) for x in parameters]
        (total, _), (_, product) = JAX.jvp(lambda at: gradient(at, data), (parameters,), (ones,))
        return total, product

    function = JAX.jit({"value": value, "gradient": gradient, "hessian": hessian}[task])
    arguments = [
        [JNP.array(x.detach().numpy()) for x in group] for group in (problem.parameters, problem.data)
    ]
    return lambda: JAX.block_until_ready(function(*arguments))[0]


def _scipy(problem: Problem, task: str) -> Run | None:
    if problem.with_scipy is None or task != "value":
        return None
    return functools.partial(problem.with_scipy, *[x.detach().numpy() for x in problem.arguments])


def _stan(problem: Problem, task: str) -> Run | None:
    return stan_math(problem.with_stan, problem) if problem.with_stan and task == "gradient" else None


OURS: dict[str, Contender] = {
    "summed": lambda problem, task: _with_torch(_summed(problem), problem, task),
    "function": lambda problem, task: _with_torch(problem.function, problem, task),
    "class": _class,
    "compiled": _compiled,
}

PEERS: dict[str, Contender] = {
    "torch": lambda problem, task: _with_torch(problem.with_torch, problem, task),
    "validating": _validating,
    "torch.compile": lambda problem, task: _with_torch(problem.with_torch, problem, task, compiled=True),
    "JAX": _jax,
    "SciPy": _scipy,
    "Stan": _stan,
}
