"""A distribution in each library's terms, and the entries that follow: density, tails, quantile, sampler."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchstan import distributions, functional

from .problem import DERIVATIVES, IN_PYRO, JAX, Case, Entry, Form, Peer, Problem, Stan

_OURS_IN_PYRO = Peer("torchstan.pyro")
# Each suffix's method in our classes and in SciPy's.
_TAILS = {"cdf": ("cdf", "cdf"), "lcdf": ("log_cdf", "logcdf"), "lccdf": ("log_survival", "logsf")}


def _method(make: Form, name: str) -> Form:
    return make and (lambda value, *arguments: getattr(make(*arguments), name)(value))


def _site(make: Form) -> Form:
    return make and (lambda value, *arguments: (make(*arguments), value))


def _sampler(make: Form, shape: tuple[int, ...]) -> Form:
    def draw(*arguments: Tensor) -> Any:
        law = make(*arguments)  # type: ignore[misc]
        return law.rsample(shape) if law.has_rsample else law.sample(shape)

    return make and draw


@dataclass(frozen=True)
class Law:
    """Every maker of a distribution takes the arguments, in the order of the functions."""

    name: str  # the functions' prefix
    arguments: Callable[[Case], tuple[Tensor, ...]]
    ours: Callable[..., Any]  # takes the module of the classes first
    torch: Form = None  # Pyro's class, which is torch's where that has one
    numpyro: Form = None
    scipy: Form = None
    # Log densities for a library that has no class, or a slower one; SciPy's cdf without its class's checks.
    torch_formula: Form = None
    jax_formula: Form = None
    scipy_cdf: Form = None
    greatest: Form = None  # the end of a finite support
    stan: tuple[Stan, ...] = ()  # each is named as our function is
    density: str = ""  # the name of our function, if it is not the law's with _lpmf
    data: int = 0  # how many arguments, from the first, have no gradient
    row: int = 1  # how many of a case's elements make one outcome
    layouts: tuple[str, ...] = Entry.layouts
    tail_loop_size: int = 10**4

    def _make(self, *arguments: Tensor) -> Any:
        return self.ours(distributions, *arguments)

    def _sample_shape(self, case: Case, arguments: tuple[Tensor, ...]) -> tuple[int, ...]:
        """A regression's x fills the batch whatever the layout."""
        return case.shared if self._make(*arguments).batch_shape == case.own else ()

    def _problem(self, case: Case, function: str, method: str, **forms: Any) -> Problem:
        case = case.of_rows(self.row)
        arguments = self.arguments(case)
        outcome = self._make(*arguments).sample(self._sample_shape(case, arguments))
        return Problem(
            (outcome, *arguments[: self.data]),
            arguments[self.data :],
            getattr(functional, function, None),
            _method(self._make, method),
            with_stan=next((peer for peer in self.stan if peer.function == function), None),
            elements=case.elements,
            **forms,
        )

    def log_density(self, case: Case) -> Problem:
        return self._problem(
            case,
            self.density or f"{self.name}_lpmf",
            "log_prob",
            with_torch=self.torch_formula or _method(self.torch, "log_prob"),
            with_jax=self.jax_formula or _method(self.numpyro, "log_prob"),
            site=_site(functools.partial(self.ours, _OURS_IN_PYRO)),
            pyro_site=_site(self.torch),
        )

    def tail(self, suffix: str, case: Case) -> Problem:
        ours, theirs = _TAILS[suffix]
        with_scipy = (suffix == "cdf" and self.scipy_cdf) or _method(self.scipy, theirs)
        problem = self._problem(case, f"{self.name}_{suffix}", ours, with_scipy=with_scipy)
        if self.greatest:  # where there is nothing to sum
            problem.data[0].clamp_(max=self.greatest(*problem.arguments[1:]) - 1)
        return problem

    def quantile(self, case: Case) -> Problem:
        case = case.of_rows(self.row)
        arguments = self.arguments(case)
        return Problem(
            (torch.rand(case.batch, dtype=case.dtype).clamp(min=1e-6), *arguments[: self.data]),
            arguments[self.data :],
            with_class=_method(self._make, "icdf"),
            with_scipy=_method(self.scipy, "ppf"),
            elements=case.elements,
        )

    def draws(self, case: Case) -> Problem:
        case, numpyro, scipy = case.of_rows(self.row), self.numpyro, self.scipy
        arguments = self.arguments(case)
        shape = self._sample_shape(case, arguments)
        return Problem(
            arguments[: self.data],
            arguments[self.data :],
            with_class=_sampler(self._make, shape),
            with_torch=_sampler(self.torch, shape),
            with_jax=numpyro and (lambda *given: numpyro(*given).sample(JAX.random.key(0), shape)),
            with_scipy=scipy and (lambda *given: scipy(*given).rvs(case.batch)),
            elements=case.elements,
            is_random=True,
        )

    def density_entry(self, label: str = "") -> Entry:
        name = f"{self.density or self.name + '_lpmf'} {label}".strip()
        return Entry(name, self.log_density, DERIVATIVES + IN_PYRO, self.layouts)

    def entries(self, label: str = "") -> Iterator[Entry]:
        """All that the class has."""
        law = self._make(*self.arguments(Case(size=1, layout=self.layouts[0])))
        tasks = DERIVATIVES[:2] if law.has_rsample else DERIVATIVES[:1]
        yield self.density_entry(label)
        yield Entry(f"{self.name} sample {label}".strip(), self.draws, tasks, self.layouts)
        if hasattr(law, "log_cdf"):
            entry = functools.partial(Entry, layouts=self.layouts, loop_size=self.tail_loop_size)
            for suffix in _TAILS:
                yield entry(f"{self.name}_{suffix} {label}".strip(), functools.partial(self.tail, suffix))
            yield entry(f"{self.name} icdf {label}".strip(), self.quantile, tasks)
