"""Special functions. Where a peer has none of the name, it gets the plain formula."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchstan import special

from ..problem import JAX_SPECIAL, JNP, SCIPY_SPECIAL, Case, Entry, Form, Peer, Problem, Stan

NUMPY = Peer("numpy")


def log_beta(library: Any, a: Any, b: Any) -> Any:
    """A library is torch.special, or its like in JAX or SciPy."""
    return library.gammaln(a) + library.gammaln(b) - library.gammaln(a + b)


def _counts(case: Case) -> Tensor:
    """Real ones, which no layout shares."""
    return 0.5 * 100 ** torch.rand(case.batch, dtype=case.dtype)


def _gamma_ratio(
    function: Callable[..., Tensor],
    arguments: Callable[[Case], tuple[Tensor, ...]],
    formula: Callable[..., Any],
) -> Entry:
    name = function.__name__

    def build(case: Case) -> Problem:
        return Problem(
            (),
            arguments(case),
            function,
            with_torch=lambda *given: formula(torch.special, *given),
            with_jax=lambda *given: formula(JAX_SPECIAL, *given),
            with_scipy=lambda *given: formula(SCIPY_SPECIAL, *given),
            with_stan=Stan("special.cpp", name)
            if name in ("lbeta", "lchoose", "log_rising_factorial")
            else None,
        )

    return Entry(name, build)


def _choices(case: Case) -> tuple[Tensor, Tensor]:
    n = case.shape(1, 200)
    return n, n * torch.rand(case.batch, dtype=case.dtype)


def _hyperbolic(function: Callable[..., Tensor], formula: Callable[..., Any]) -> Entry:
    def build(case: Case) -> Problem:
        return Problem(
            (),
            (case.normal() * (100 if case.shapes == "extreme" else 1),),
            function,
            with_torch=lambda x: formula(torch, x),
            with_jax=lambda x: formula(JNP, x),
        )

    return Entry(function.__name__, build, layouts=("element",))


def _named(library: Any, name: str, log: Form) -> Form:
    def form(*given: Any) -> Any:
        value = getattr(library, name)(*given)
        return log(value) if log else value

    return form


def _incomplete(function: Callable[..., Tensor], theirs: str) -> Entry:
    """torch has no derivative in a shape, and JAX only the gamma function's first."""
    name = function.__name__
    is_log, is_gamma = name.startswith("log"), "gamma" in name

    def build(case: Case) -> Problem:
        shapes = (case.shape(),) if is_gamma else (case.shape(), case.shape())
        wide = [shape.double() for shape in shapes]
        law = (
            torch.distributions.Gamma(wide[0], 1) if is_gamma else torch.distributions.Beta(wide[0], wide[1])
        )
        x = law.sample(case.shared).to(case.dtype)
        problem = Problem((), (*shapes, x), function)
        problem.with_scipy = _named(SCIPY_SPECIAL, theirs, (lambda p: NUMPY.log(p)) if is_log else None)
        if is_gamma and case.task == "value":
            problem.with_torch = _named(torch.special, theirs, torch.log if is_log else None)
        if is_gamma and case.task != "hessian" and case.shapes == "everyday":
            problem.with_jax = _named(JAX_SPECIAL, theirs, (lambda p: JNP.log(p)) if is_log else None)
        if name == "gamma_p":
            problem.with_stan = Stan("special.cpp", name)
        return problem

    return Entry(name, build, loop_size=10**4)


def entries() -> Iterator[Entry]:
    def shape_and_count(case: Case) -> tuple[Tensor, ...]:
        return case.shape(), _counts(case)

    yield _gamma_ratio(special.digamma_diff, shape_and_count, lambda s, x, d: s.digamma(x + d) - s.digamma(x))
    yield _gamma_ratio(special.lbeta, shape_and_count, log_beta)
    yield _gamma_ratio(
        special.lchoose, _choices, lambda s, n, k: s.gammaln(n + 1) - s.gammaln(k + 1) - s.gammaln(n - k + 1)
    )
    yield _gamma_ratio(
        special.log_rising_factorial, shape_and_count, lambda s, x, n: s.gammaln(x + n) - s.gammaln(x)
    )
    yield _gamma_ratio(
        special.log_beta_ratio,
        lambda case: (case.shape(), case.shape(), _counts(case), _counts(case)),
        lambda s, a, b, n, m: log_beta(s, a + n, b + m) - log_beta(s, a, b),
    )
    yield _hyperbolic(special.tanh, lambda library, x: library.tanh(x))
    yield _hyperbolic(special.log_cosh, lambda library, x: library.log(library.cosh(x)))
    for name, theirs in (
        ("gamma_p", "gammainc"),
        ("gamma_q", "gammaincc"),
        ("inc_beta", "betainc"),
        ("inc_beta_complement", "betaincc"),
    ):
        yield _incomplete(getattr(special, name), theirs)
        yield _incomplete(getattr(special, f"log_{name}"), theirs)
