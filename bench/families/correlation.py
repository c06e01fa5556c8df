"""A correlation transform, its log Jacobian and the LKJ density. An element is one free parameter."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to

from torchstan import distributions, functional

from ..problem import DTYPES, NUMPYRO, PYRO, Problem, Stan, Workload


def _through(
    law: Callable[..., Any], size: int, registry: Callable[[Any], Any] = biject_to
) -> Callable[..., Any]:
    """What a sampler does with a distribution, in any of the libraries."""

    def log_density(y: Any, eta: Any) -> Any:
        prior = law(size, eta)
        transform = registry(prior.support)
        value = transform(y)
        return prior.log_prob(value) + transform.log_abs_det_jacobian(y, value)

    return log_density


def _jax_registry(support: Any) -> Any:
    return NUMPYRO.transforms.biject_to(support)


def _parameters(batch: tuple[int, ...], size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Small enough for the peers to be finite, and of one size so that their order of y changes nothing."""
    signs = torch.randn(*batch, size * (size - 1) // 2, dtype=dtype).sign()
    return signs / (2 * size), torch.tensor(2.0, dtype=dtype)


def _stan(function: str, size: int) -> Stan:
    return Stan(
        "correlation.cpp", function, lambda y, eta: (y, eta, torch.tensor(float(size), dtype=y.dtype))
    )


def lkj_cholesky(batch: tuple[int, ...], size: int, dtype: torch.dtype) -> Problem:
    def by_functions(y: Tensor, eta: Tensor) -> Tensor:
        factor, log_jacobian = functional.cholesky_corr_constrain(y)
        return functional.lkj_corr_cholesky_lpdf(factor, eta) + log_jacobian

    return Problem(
        (),
        _parameters(batch, size, dtype),
        by_functions,
        _through(distributions.LKJCholesky, size),
        _through(torch.distributions.LKJCholesky, size),
        _through(lambda *given: NUMPYRO.LKJCholesky(*given), size, _jax_registry),
        _stan("lkj_cholesky", size),
        reduces=False,
    )


def lkj_matrix(batch: tuple[int, ...], size: int, dtype: torch.dtype) -> Problem:
    def by_functions(y: Tensor, eta: Tensor) -> Tensor:
        matrix, log_jacobian = functional.corr_matrix_constrain(y)
        return functional.lkj_corr_lpdf(matrix, eta) + log_jacobian

    validate = False if dtype is torch.float32 else None  # Pyro would refuse its own transform's diagonal

    return Problem(
        (),
        _parameters(batch, size, dtype),
        by_functions,
        _through(distributions.LKJ, size),
        _through(lambda *given: PYRO.LKJ(*given, validate), size),
        _through(lambda *given: NUMPYRO.LKJ(*given), size, _jax_registry),
        _stan("lkj_matrix", size),
        reduces=False,
    )


def lkj_cholesky_unconstrained(batch: tuple[int, ...], size: int, dtype: torch.dtype) -> Problem:
    function = functional.lkj_corr_cholesky_unconstrained_lpdf
    return dataclasses.replace(
        lkj_cholesky(batch, size, dtype), function=function, with_class=None, reduces=True
    )


def workloads() -> Iterator[Workload]:
    for build in (lkj_cholesky, lkj_matrix):
        for size in (10, 32, 64, 128):
            one = functools.partial(build, (), size, torch.float64)
            yield Workload(f"{build.__name__} K={size} float64", one, is_small=True)
    one = functools.partial(lkj_cholesky_unconstrained, (), 64, torch.float64)
    yield Workload("lkj_cholesky_unconstrained K=64 float64", one)
    for build in (lkj_cholesky, lkj_matrix, lkj_cholesky_unconstrained):
        for label, dtype in DTYPES.items():
            yield Workload(
                f"{build.__name__} 1024 x K=25 {label}", functools.partial(build, (1024,), 25, dtype)
            )
