"""Student's t distributions."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..law import Law
from ..problem import JNP, NUMPYRO, PYRO, SCIPY_SPECIAL, SCIPY_STATS, Case, Entry, Stan

_stan = functools.partial(Stan, "student_t.cpp")

STUDENT_T = Law(
    "student_t",
    lambda case: (case.shape(1), case.normal(), case.log_uniform(0.3, 3)),
    lambda ours, *given: ours.StudentT(*given),
    lambda *given: PYRO.StudentT(*given),
    lambda *given: NUMPYRO.StudentT(*given),
    lambda *given: SCIPY_STATS.t(*given),
    scipy_cdf=lambda y, nu, mu, sigma: SCIPY_SPECIAL.stdtr(nu, (y - mu) / sigma),
    stan=(_stan("student_t_lpdf"), _stan("student_t_lcdf")),
    density="student_t_lpdf",
)


def _by_factor(size: int) -> Law:
    def arguments(case: Case) -> tuple[Tensor, ...]:
        factor = case.normal(size, size).tril(-1) / size + torch.eye(size, dtype=case.dtype)
        return case.shape(4, 6), case.normal(size), factor

    return Law(
        "multi_student_t",
        arguments,
        lambda ours, *given: ours.MultivariateStudentT(*given),
        lambda *given: PYRO.MultivariateStudentT(*given),
        lambda *given: NUMPYRO.MultivariateStudentT(*given),
        stan=(_stan("multi_student_t_cholesky_lpdf", lambda *given: given),),
        density="multi_student_t_cholesky_lpdf",
        row=size,
        layouts=("scalar",),
    )


def _by_matrix(size: int) -> Law:
    def arguments(case: Case) -> tuple[Tensor, ...]:
        nu, mu, factor = _by_factor(size).arguments(case)
        return nu, mu, factor @ factor.mT

    return replace(
        _by_factor(size),
        arguments=arguments,
        ours=lambda ours, nu, mu, matrix: ours.MultivariateStudentT(nu, mu, scale_matrix=matrix),
        torch=lambda nu, mu, matrix: PYRO.MultivariateStudentT(nu, mu, torch.linalg.cholesky(matrix)),
        numpyro=lambda nu, mu, matrix: NUMPYRO.MultivariateStudentT(nu, mu, JNP.linalg.cholesky(matrix)),
        density="multi_student_t_lpdf",
    )


def entries() -> Iterator[Entry]:
    yield from STUDENT_T.entries()
    for size in (6, 50):
        yield from _by_factor(size).entries(f"K={size}")
        yield _by_matrix(size).density_entry(f"K={size}")
    many = replace(_by_factor(6), stan=(), row=36, layouts=("element", "column"))
    yield many.density_entry("K=6, many factors")
