"""The problems that are timed. Each asks for a summed log likelihood and its gradient in every parameter."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchstan import distributions


class Unavailable(Exception):
    """A peer that is not installed."""


@dataclass
class Problem:
    family: str
    data: tuple[Tensor, ...]
    parameters: tuple[Tensor, ...]

    def __post_init__(self) -> None:
        for parameter in self.parameters:
            parameter.requires_grad_()


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[], Problem]
    is_small: bool = False  # timed by the call, and held against torch and Pyro alone


def _log_uniform(low: float, high: float, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return low * (high / low) ** torch.rand(shape, dtype=dtype)


def neg_binomial_2(size: int, dtype: torch.dtype) -> Problem:
    mu, phi = _log_uniform(0.5, 50, (size,), dtype), _log_uniform(0.3, 30, (size,), dtype)
    return Problem("neg_binomial_2", (distributions.NegativeBinomial2(mu, phi).sample(),), (mu, phi))


def neg_binomial_2_log(size: int, dtype: torch.dtype) -> Problem:
    problem = neg_binomial_2(size, dtype)
    mu, phi = problem.parameters
    return Problem("neg_binomial_2_log", problem.data, (mu.detach().log(), phi))


def beta_binomial(size: int, dtype: torch.dtype) -> Problem:
    alpha, beta = _log_uniform(0.3, 30, (size,), dtype), _log_uniform(0.3, 30, (size,), dtype)
    trials = torch.randint(1, 200, (size,)).to(dtype)
    return Problem(
        "beta_binomial", (distributions.BetaBinomial(alpha, beta, trials).sample(), trials), (alpha, beta)
    )


def cells_by_genes(cells: int, genes: int) -> Problem:
    """About 85 % zeros, with a precision for each gene."""
    mu = torch.exp(-2.8 + 1.5 * torch.randn(genes) + 0.5 * torch.randn(cells, genes))
    phi = _log_uniform(0.3, 30, (genes,), torch.float32)
    return Problem("neg_binomial_2", (distributions.NegativeBinomial2(mu, phi).sample(),), (mu, phi))


def glm(rows: int, columns: int, dtype: torch.dtype) -> Problem:
    x, beta = torch.randn(rows, columns, dtype=dtype), torch.randn(columns, dtype=dtype) / columns**0.5
    alpha, phi = torch.tensor(1.0, dtype=dtype), torch.tensor(2.5, dtype=dtype)
    y = distributions.NegativeBinomial2LogGLM(x, alpha, beta, phi).sample()
    return Problem("glm", (y, x), (alpha, beta, phi))


def workloads() -> Iterator[Workload]:
    dtypes = {"float64": torch.float64, "float32": torch.float32}
    for family in (neg_binomial_2, neg_binomial_2_log, beta_binomial):
        for size in ("10", "100", "1e5", "1e6", "1e7"):
            for label, dtype in dtypes.items():
                build = functools.partial(family, int(float(size)), dtype)
                yield Workload(f"{family.__name__} {size} {label}", build, is_small=float(size) <= 100)
    for cells, genes in ((128, 2000), (1024, 5000)):
        yield Workload(
            f"cells x genes {cells}x{genes} float32", functools.partial(cells_by_genes, cells, genes)
        )
    for label, dtype in dtypes.items():
        yield Workload(f"glm 100x5 {label}", functools.partial(glm, 100, 5, dtype), is_small=True)
        yield Workload(f"glm 1e5x20 {label}", functools.partial(glm, 100_000, 20, dtype))
