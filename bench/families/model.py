"""A ``Model``'s log density on the unconstrained scale, against the same regression written by hand."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from torchstan import Model, functional

from ..problem import PYRO, Case, Entry, Problem
from .counts import REGRESSION


def _regression(case: Case) -> Problem:
    y, x, alpha, beta, phi = REGRESSION.log_density(case).arguments
    data: dict[str, Tensor] = {}

    def log_density(alpha: Tensor, beta: Tensor, phi: Tensor) -> Tensor:
        return functional.neg_binomial_2_log_glm_lpmf(data["y"], data["x"], alpha, beta, phi, reduction="sum")

    supports: dict[str, Any] = {
        "alpha": constraints.real,
        "beta": (constraints.real, beta.shape),
        "phi": constraints.positive,
    }
    model = Model(log_density, supports)

    def by_model(y: Tensor, x: Tensor, u: Tensor) -> Tensor:
        data.update(y=y, x=x)
        return model.log_prob(u)

    def by_hand(y: Tensor, x: Tensor, u: Tensor) -> Any:
        return PYRO.NegativeBinomial(u[-1].exp(), logits=u[0] + x @ u[1:-1] - u[-1]).log_prob(y).sum() + u[-1]

    u = torch.cat([alpha[None], beta, phi[None].log()])
    return Problem((y, x), (u,), None, by_model, by_hand, elements=len(y))


def entries() -> Iterator[Entry]:
    yield Entry("Model.log_prob", _regression, layouts=("scalar",))
