"""Correlation transforms and LKJ densities. An element is one free parameter, and the layout is eta's."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to

from torchstan import distributions, functional, transforms

from ..problem import DERIVATIVES, IN_PYRO, JAX, JNP, NUMPYRO, PYRO, Case, Entry, Peer, Problem, Stan

_OURS_IN_PYRO = Peer("torchstan.pyro")


def _jax_registry(support: Any) -> Any:
    return NUMPYRO.transforms.biject_to(support)


def _summed(value: Any, log_jacobian: Any) -> Any:
    return value.sum() + log_jacobian.sum()


def _forward(transform: Any, y: Any) -> Any:
    value = transform(y)
    return _summed(value, transform.log_abs_det_jacobian(y, value))


@dataclass(frozen=True)
class _Matrices:
    """Cholesky factors or full matrices, of one size."""

    law: str  # the class's name in every library
    constrain: Callable[[Tensor], tuple[Tensor, Tensor]]
    free: Callable[[Tensor], Tensor]
    density: Callable[..., Tensor]
    unconstrained_density: Callable[..., Tensor]
    stan: str
    size: int = 25

    def _inputs(self, case: Case) -> tuple[Tensor, Tensor]:
        """y is small, for the peers to be finite, and even, so that their order of it changes nothing."""
        length = self.size * (self.size - 1) // 2
        rows = case.of_rows(length)
        batch = rows.batch if rows.size > 1 else ()
        eta = rows.shape(2, 3) if batch else rows.shape(2, 3).squeeze()
        return torch.full((*batch, length), 0.5 / self.size, dtype=case.dtype), eta

    def _makers(self) -> dict[str, Callable[[Any], Any]]:
        def theirs(eta: Tensor) -> Any:  # Pyro would refuse its own transform's diagonal in float32
            return getattr(PYRO, self.law)(self.size, eta, False if eta.dtype is torch.float32 else None)

        return {
            "with_class": lambda eta: getattr(distributions, self.law)(self.size, eta),
            "with_torch": theirs,
            "with_jax": lambda eta: getattr(NUMPYRO, self.law)(self.size, eta),
        }

    def _forms(self, use: Callable[..., Any]) -> dict[str, Any]:
        """``use`` takes a maker of the distribution and the library's ``biject_to`` first."""
        return {
            name: functools.partial(use, make, _jax_registry if name == "with_jax" else biject_to)
            for name, make in self._makers().items()
        }

    def prior(self, case: Case) -> Problem:
        """What a sampler does with a prior: the transform, its log Jacobian and the density."""

        def by_functions(y: Tensor, eta: Tensor) -> Tensor:
            value, log_jacobian = self.constrain(y)
            return self.density(value, eta) + log_jacobian

        def by_class(make: Any, registry: Any, y: Any, eta: Any) -> Any:
            law = make(eta)
            transform = registry(law.support)
            value = transform(y)
            return law.log_prob(value) + transform.log_abs_det_jacobian(y, value)

        problem = Problem((), self._inputs(case), by_functions, **self._forms(by_class))
        if case.layout == "scalar":
            problem.with_stan = Stan(
                "correlation.cpp", self.stan, lambda y, eta: (y, eta, y.new_tensor(self.size))
            )
        return problem

    def unconstrained(self, case: Case) -> Problem:
        return replace(self.prior(case), function=self.unconstrained_density, with_class=None)

    def of_entries(self, case: Case) -> Problem:
        """The density of a given matrix. In Pyro the matrix is a latent site."""
        y, eta = self._inputs(case)
        batch, theirs = y.shape[:-1], self._makers()["with_torch"]
        problem = Problem(
            (),
            (self.constrain(y)[0], eta),
            self.density,
            **self._forms(lambda make, _, value, eta: make(eta).log_prob(value)),
            elements=y.numel(),
        )
        if case.task in IN_PYRO:
            problem.parameters = problem.parameters[1:]
            problem.site = lambda eta: (getattr(_OURS_IN_PYRO, self.law)(self.size, eta).expand(batch), None)
            problem.pyro_site = lambda eta: (theirs(eta.expand(batch)), None)
        return problem

    def _transforms(self, use: Callable[[Any, Any], Any]) -> dict[str, Any]:
        return {
            "with_class": lambda x: use(biject_to(getattr(distributions, self.law).support), x),
            "with_torch": lambda x: use(biject_to(getattr(PYRO, self.law).support), x),
            "with_jax": lambda x: use(_jax_registry(getattr(NUMPYRO, self.law).support), x),
        }

    def forward(self, case: Case) -> Problem:
        y = self._inputs(case)[0]
        return Problem((), (y,), lambda y: _summed(*self.constrain(y)), **self._transforms(_forward))

    def inverse(self, case: Case) -> Problem:
        y = self._inputs(case)[0]
        forms = self._transforms(lambda transform, value: transform.inv(value))
        return Problem((), (self.constrain(y)[0],), self.free, **forms, elements=y.numel())

    def draws(self, case: Case) -> Problem:
        y, eta = self._inputs(case)
        shape = y.shape[: y.ndim - 1 - eta.ndim]
        forms = self._forms(lambda make, _, eta: make(eta).sample(shape))
        forms["with_jax"] = lambda eta: self._makers()["with_jax"](eta).sample(
            JAX.random.key(0), tuple(shape)
        )
        return Problem((), (eta,), **forms, elements=y.numel(), is_random=True)

    def entries(self) -> Iterator[Entry]:
        entry, size = functools.partial(Entry, layouts=("scalar", "column", "element")), f"K={self.size}"
        yield entry(f"{self.law} prior {size}", self.prior)
        yield entry(f"{self.unconstrained_density.__name__} {size}", self.unconstrained)
        yield entry(f"{self.density.__name__} {size}", self.of_entries, DERIVATIVES + IN_PYRO)
        yield entry(f"{self.law} sample {size}", self.draws, ("value",))
        yield Entry(f"{self.constrain.__name__} {size}", self.forward, layouts=("element",))
        yield Entry(f"{self.free.__name__} {size}", self.inverse, layouts=("element",))


FACTORS = _Matrices(
    "LKJCholesky",
    functional.cholesky_corr_constrain,
    functional.cholesky_corr_free,
    functional.lkj_corr_cholesky_lpdf,
    functional.lkj_corr_cholesky_unconstrained_lpdf,
    "lkj_cholesky",
)
MATRICES = _Matrices(
    "LKJ",
    functional.corr_matrix_constrain,
    functional.corr_matrix_free,
    functional.lkj_corr_lpdf,
    functional.lkj_corr_unconstrained_lpdf,
    "lkj_matrix",
)


def _corr_constrain(case: Case) -> Problem:
    return Problem(
        (),
        (case.normal(),),
        lambda y: _summed(*functional.corr_constrain(y)),
        lambda y: _forward(transforms.TanhTransform(), y),
        lambda y: _forward(torch.distributions.TanhTransform(), y),
        lambda y: _summed(JNP.tanh(y), -2 * JNP.log(JNP.cosh(y))),
    )


def _corr_free(case: Case) -> Problem:
    return Problem(
        (),
        (case.normal().tanh() * 0.9 + 0.05,),
        functional.corr_free,
        lambda z: transforms.TanhTransform().inv(z),
        lambda z: torch.distributions.TanhTransform().inv(z),
        lambda z: JNP.arctanh(z),
    )


def _covariances(case: Case) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The input of the transform, mu, sigma and eta."""
    y, eta = MATRICES._inputs(case)
    mu = torch.zeros(MATRICES.size, dtype=case.dtype)
    return torch.cat([y, torch.randn(*y.shape[:-1], MATRICES.size, dtype=case.dtype)], -1), mu, mu + 1, eta


def _lkj_cov(case: Case) -> Problem:
    def with_pyro(matrix: Tensor, mu: Tensor, sigma: Tensor, eta: Tensor) -> Any:
        scale = matrix.diagonal(0, -2, -1).sqrt()
        correlations = matrix / scale.unsqueeze(-1) / scale.unsqueeze(-2)
        prior = PYRO.LKJ(MATRICES.size, eta, validate_args=False)
        return prior.log_prob(correlations) + PYRO.LogNormal(mu, sigma).log_prob(scale).sum(-1)

    x, *parameters = _covariances(case)
    matrix = transforms.CovMatrixTransform()(x).clone()
    return Problem((), (matrix, *parameters), functional.lkj_cov_lpdf, None, with_pyro, elements=x.numel())


def _covariance_prior(case: Case) -> Problem:
    def by_class(x: Tensor, *parameters: Any) -> Tensor:
        transform = transforms.CovMatrixTransform()
        value = transform(x)
        return distributions.LKJCovariance(*parameters).log_prob(value) + transform.log_abs_det_jacobian(
            x, value
        )

    def with_pyro(x: Tensor, mu: Tensor, sigma: Tensor, eta: Tensor) -> Any:
        """The same law, from a prior on each of its two parts."""
        of_scales = PYRO.Normal(mu, sigma).log_prob(x[..., -MATRICES.size :]).sum(-1)
        return correlations(x[..., : -MATRICES.size], eta) + of_scales

    correlations: Any = MATRICES.prior(case).with_torch
    return Problem((), _covariances(case), None, by_class, with_pyro)


def entries() -> Iterator[Entry]:
    for kind in (FACTORS, MATRICES):
        yield from kind.entries()
        for size in (10, 128):
            yield next(replace(kind, size=size).entries())
    yield Entry("corr_constrain", _corr_constrain, layouts=("element",))
    yield Entry("corr_free", _corr_free, layouts=("element",))
    yield Entry("lkj_cov_lpdf K=25", _lkj_cov, layouts=("scalar", "column", "element"))
    yield Entry("LKJCovariance prior K=25", _covariance_prior, layouts=("scalar", "column", "element"))
