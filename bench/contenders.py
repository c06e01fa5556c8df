"""Each way to compute a problem's log likelihood and gradient, as a function that returns the value."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, SupportsFloat

import torch
from torch import Tensor
from torch.distributions import Distribution

from torchstan import distributions, functional

from .stan import stan_math
from .workloads import Problem, Unavailable

Run = Callable[[], SupportsFloat]
LogLikelihood = Callable[..., Tensor]


def _require(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Unavailable(f"{error.name} is not installed (`make bench` installs it)") from error


def _with_gradient(log_likelihood: LogLikelihood, problem: Problem) -> Run:
    arguments, parameters = problem.data + problem.parameters, problem.parameters

    def run() -> Tensor:
        total = log_likelihood(*arguments)
        torch.autograd.grad(total, parameters)
        return total.detach()

    return run


def _compiled(log_likelihood: LogLikelihood, problem: Problem) -> Run:
    torch.compiler.reset()
    return _with_gradient(torch.compile(log_likelihood, fullgraph=True, dynamic=False), problem)


def _our_function(family: str, reduction: str) -> LogLikelihood:
    lpmf = getattr(functional, "neg_binomial_2_log_glm_lpmf" if family == "glm" else f"{family}_lpmf")
    if reduction == "sum":
        return lambda *arguments: lpmf(*arguments, reduction="sum")
    return lambda *arguments: lpmf(*arguments).sum()


_OUR_CLASSES: dict[str, LogLikelihood] = {
    "neg_binomial_2": lambda n, mu, phi: distributions.NegativeBinomial2(mu, phi).log_prob(n).sum(),
    "neg_binomial_2_log": lambda n, eta, phi: (
        distributions.NegativeBinomial2(log_mu=eta, phi=phi).log_prob(n).sum()
    ),
    "beta_binomial": lambda n, trials, a, b: distributions.BetaBinomial(a, b, trials).log_prob(n).sum(),
    "glm": lambda y, *parameters: distributions.NegativeBinomial2LogGLM(*parameters).log_prob(y).sum(),
}


def _our_class(family: str) -> LogLikelihood:
    Distribution.set_default_validate_args(True)
    return _OUR_CLASSES[family]


def _torch_class(family: str, validate: bool) -> LogLikelihood:
    Distribution.set_default_validate_args(validate)  # Pyro's class does not pass the argument on to its Beta
    if family == "beta_binomial":
        pyro_class = _require("pyro.distributions").BetaBinomial
        return lambda n, trials, a, b: pyro_class(a, b, trials).log_prob(n).sum()

    def by_log_mean(n: Tensor, eta: Tensor, phi: Tensor) -> Tensor:
        law = torch.distributions.NegativeBinomial(phi, logits=eta - phi.log())
        return law.log_prob(n).sum()  # type: ignore[no-any-return]

    forms: dict[str, LogLikelihood] = {
        "neg_binomial_2": lambda n, mu, phi: by_log_mean(n, mu.log(), phi),
        "neg_binomial_2_log": by_log_mean,
        "glm": lambda y, x, alpha, beta, phi: by_log_mean(y, alpha + x @ beta, phi),
    }
    return forms[family]


def _jax(problem: Problem) -> Run:
    jax, laws = _require("jax"), _require("numpyro.distributions")
    jax.config.update("jax_enable_x64", problem.parameters[0].dtype is torch.float64)
    exp = jax.numpy.exp
    forms: dict[str, Callable[..., Any]] = {
        "neg_binomial_2": laws.NegativeBinomial2,
        "neg_binomial_2_log": lambda eta, phi: laws.NegativeBinomial2(exp(eta), phi),
        "beta_binomial": lambda trials, a, b: laws.BetaBinomial(a, b, trials),
        "glm": lambda x, alpha, beta, phi: laws.NegativeBinomial2(exp(alpha + x @ beta), phi),
    }

    @jax.jit  # type: ignore[untyped-decorator]
    @jax.value_and_grad  # type: ignore[untyped-decorator]
    def value_and_gradient(parameters: Any, data: Any) -> Any:
        return forms[problem.family](*data[1:], *parameters).log_prob(data[0]).sum()

    arguments = [
        [jax.numpy.array(x.detach().numpy()) for x in group] for group in (problem.parameters, problem.data)
    ]
    return lambda: jax.block_until_ready(value_and_gradient(*arguments))[0]


OURS: dict[str, Callable[[Problem], Run]] = {
    "summed": lambda problem: _with_gradient(_our_function(problem.family, "sum"), problem),
    "function": lambda problem: _with_gradient(_our_function(problem.family, "none"), problem),
    "class": lambda problem: _with_gradient(_our_class(problem.family), problem),
    "compiled": lambda problem: _compiled(_our_function(problem.family, "sum"), problem),
}

PEERS: dict[str, Callable[[Problem], Run]] = {
    "torch": lambda problem: _with_gradient(_torch_class(problem.family, validate=False), problem),
    "torch validating": lambda problem: _with_gradient(_torch_class(problem.family, validate=True), problem),
    "torch.compile": lambda problem: _compiled(_torch_class(problem.family, validate=False), problem),
    "JAX": _jax,
    "Stan": stan_math,
}
