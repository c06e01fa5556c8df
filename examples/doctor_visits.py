"""Fits a negative binomial regression to real counts, then shows what plain lgamma does at large shapes."""

import csv
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

import torchstan
from torchstan.functional import beta_binomial_lpmf, neg_binomial_2_log_glm_lpmf

DATA = Path(__file__).with_name("data") / "doctor_visits.csv"

# Of the outcomes, the covariates and the parameters (intercept, slopes, log phi).
LogLikelihood = Callable[[Tensor, Tensor, Tensor], Tensor]


def with_torchstan(y: Tensor, x: Tensor, theta: Tensor) -> Tensor:
    return neg_binomial_2_log_glm_lpmf(y, x, theta[0], theta[1:-1], theta[-1].exp(), reduction="sum")


def with_torch(y: Tensor, x: Tensor, theta: Tensor) -> Tensor:
    logits = theta[0] + x @ theta[1:-1] - theta[-1]
    law = torch.distributions.NegativeBinomial(theta[-1].exp(), logits=logits, validate_args=False)
    return torch.sum(law.log_prob(y))


@dataclass
class Fit:
    estimates: Tensor
    standard_errors: Tensor
    log_likelihood: float
    seconds: float


def load() -> tuple[list[str], Tensor, Tensor]:
    """The covariates' names, the outcomes and the covariates."""
    with DATA.open(newline="") as file:
        header, *rows = csv.reader(file)
    table = torch.tensor([[float(cell) for cell in row] for row in rows], dtype=torch.float64)
    return header[1:], table[:, 0].contiguous(), table[:, 1:].contiguous()


def fit(log_likelihood: LogLikelihood, y: Tensor, x: Tensor) -> Fit:
    """L-BFGS to near the maximum, then a Newton step with the exact Hessian, which gives the errors too."""
    start = time.perf_counter()
    theta = x.new_zeros(x.shape[1] + 2, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [theta], max_iter=200, history_size=20, tolerance_change=1e-12, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        mean = -log_likelihood(y, x, theta) / len(y)
        mean.backward()
        return mean.detach()

    optimizer.step(loss)
    covariance = torch.linalg.inv(
        -torch.autograd.functional.hessian(lambda at: log_likelihood(y, x, at), theta)
    )
    (gradient,) = torch.autograd.grad(log_likelihood(y, x, theta), theta)
    estimates = theta.detach() + covariance @ gradient
    maximum = log_likelihood(y, x, estimates).item()
    return Fit(estimates, covariance.diagonal().sqrt(), maximum, time.perf_counter() - start)


def show_regression() -> None:
    names, y, x = load()
    ours, theirs = (
        min((fit(log_likelihood, y, x) for _ in range(5)), key=lambda result: result.seconds)
        for log_likelihood in (with_torchstan, with_torch)
    )
    print(f"Negative binomial regression of doctor visits: {len(y)} rows, {len(names)} covariates\n")
    print(f"{'':10}{'estimate':>11}{'std. error':>12}")
    for name, estimate, error in zip(
        ["intercept", *names, "log phi"], ours.estimates, ours.standard_errors, strict=True
    ):
        print(f"{name:10}{estimate:11.6f}{error:12.6f}")
    print(f"\n{'':22}{'log likelihood':>15}{'whole fit':>12}")
    for label, result in (
        (f"torchstan ({torchstan.backends.instruction_set()})", ours),
        ("torch.distributions", theirs),
    ):
        print(f"{label:22}{result.log_likelihood:15.6f}{result.seconds * 1e3:9.1f} ms")


def plain_beta_binomial(n: int, trials: int, shape: Tensor) -> Tensor:
    def lgamma(x: Tensor | int) -> Tensor:
        return torch.as_tensor(x, dtype=shape.dtype).lgamma()

    choose = lgamma(trials + 1) - lgamma(n + 1) - lgamma(trials - n + 1)
    posterior = lgamma(shape + n) + lgamma(shape + trials - n) - lgamma(2 * shape + trials)
    return choose + posterior - (2 * lgamma(shape) - lgamma(2 * shape))


def show_large_shapes() -> None:
    shapes = torch.logspace(0, 18, 10, dtype=torch.float64)
    binomial = torch.distributions.Binomial(117, shapes.new_tensor(0.5)).log_prob(shapes.new_tensor(57))
    print(f"\nbeta_binomial_lpmf(57 | 117, s, s), which tends to the binomial's {binomial:.12f}\n")
    print(f"{'s':>7}{'torchstan':>18}{'plain lgamma':>22}{'float32: torchstan':>21}{'plain lgamma':>22}")
    for shape in shapes:
        double, single = (
            (beta_binomial_lpmf(57, 117, s, s), plain_beta_binomial(57, 117, s))
            for s in (shape, shape.float())
        )
        print(f"{shape:7.0e}{double[0]:18.12f}{double[1]:22.12g}{single[0]:21.6f}{single[1]:22.7g}")


if __name__ == "__main__":
    show_regression()
    show_large_shapes()
