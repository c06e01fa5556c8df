"""Student's t densities."""

import functools
from collections.abc import Iterator

import torch

from torchstan import distributions, functional

from ..problem import DTYPES, NUMPYRO, PYRO, Problem, Stan, Workload, at_sizes, log_uniform


def student_t(size: int, dtype: torch.dtype) -> Problem:
    parameters = (
        log_uniform(1, 30, size, dtype),
        torch.randn(size, dtype=dtype),
        log_uniform(0.3, 3, size, dtype),
    )
    return Problem(
        (distributions.StudentT(*parameters).sample(),),
        parameters,
        functional.student_t_lpdf,
        lambda y, *parameters: distributions.StudentT(*parameters).log_prob(y),
        lambda y, *parameters: torch.distributions.StudentT(*parameters).log_prob(y),
        lambda y, *parameters: NUMPYRO.StudentT(*parameters).log_prob(y),
        Stan("student_t.cpp", "student_t"),
    )


def multi_student_t(rows: int, size: int, dtype: torch.dtype) -> Problem:
    """All rows share the parameters."""
    factor = torch.randn(size, size, dtype=dtype).tril(-1) / size + torch.eye(size, dtype=dtype)
    parameters = torch.tensor(5.0, dtype=dtype), torch.randn(size, dtype=dtype), factor
    return Problem(
        (distributions.MultivariateStudentT(*parameters).sample((rows,)),),
        parameters,
        functional.multi_student_t_cholesky_lpdf,
        lambda y, *parameters: distributions.MultivariateStudentT(*parameters).log_prob(y),
        lambda y, *parameters: PYRO.MultivariateStudentT(*parameters).log_prob(y),
        lambda y, *parameters: NUMPYRO.MultivariateStudentT(*parameters).log_prob(y),
        Stan("student_t.cpp", "multi_student_t", lambda *arguments: arguments),
        elements=rows,
    )


def workloads() -> Iterator[Workload]:
    yield from at_sizes(student_t, "100", "1e6")
    for rows, size in ((20, 5), (100_000, 6), (10_000, 50)):
        for label, dtype in DTYPES.items():
            build = functools.partial(multi_student_t, rows, size, dtype)
            yield Workload(f"multi_student_t {rows}x{size} {label}", build, is_small=rows == 20)
