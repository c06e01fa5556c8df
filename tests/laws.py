"""Every class, with parameters that make a batch of shape (2, 3), and its textbook log density."""

import functools
import math

import torch

from torchstan import distributions

from . import table
from .composites import DIRICHLET_MULTINOMIAL, MULTI_STUDENT_TS


def textbook(formula):
    return functools.partial(formula, table.TORCH)


def beta_binomial(n, a, b, trials):
    return torch.where(n > trials, -math.inf, table.beta_binomial(table.TORCH, n, trials, a, b))


def regression(n, x, alpha, beta, phi):
    return table.neg_binomial_2_log(table.TORCH, n, alpha + beta @ x.T, phi)


ROWS, COLUMNS, SIGNED = [[0.5], [6.3]], [0.7, 2.0, 9.0], [[-0.5], [2.0]]
VECTORS = [[0.5, 2.0], [4.0, 1.0], [0.1, 0.3]]

COUNT_LAWS = {
    "beta-binomial": (
        "BetaBinomial",
        {"concentration1": ROWS, "concentration0": COLUMNS, "total_count": 12},
        beta_binomial,
    ),
    "by mean": ("NegativeBinomial2", {"mu": ROWS, "phi": COLUMNS}, textbook(table.neg_binomial_2)),
    "by log mean": (
        "NegativeBinomial2",
        {"log_mu": SIGNED, "phi": COLUMNS},
        textbook(table.neg_binomial_2_log),
    ),
    "by rate": ("GammaPoisson", {"concentration": ROWS, "rate": COLUMNS}, textbook(table.neg_binomial)),
    "by probs": (
        "NegativeBinomial",
        {"total_count": ROWS, "probs": [0.1, 0.45, 0.8]},
        textbook(table.neg_binomial_probs),
    ),
    "by logits": (
        "NegativeBinomial",
        {"total_count": COLUMNS, "logits": SIGNED},
        textbook(table.neg_binomial_logits),
    ),
    "inflated": (
        "ZeroInflatedNegativeBinomial2",
        {"mu": ROWS, "phi": COLUMNS, "gate_logits": [1.0, -1.0, -4.0]},
        textbook(table.zero_inflated),
    ),
    "inflated by log mean": (
        "ZeroInflatedNegativeBinomial2",
        {"log_mu": SIGNED, "phi": COLUMNS, "gate_logits": -3},
        textbook(table.zero_inflated_log),
    ),
    "regression": (
        "NegativeBinomial2LogGLM",
        {"x": [[1], [0], [-2]], "alpha": 1, "beta": [[0.3], [-0.4]], "phi": COLUMNS},
        regression,
    ),
    "beta negative binomial": (
        "BetaNegativeBinomial",
        {"r": ROWS, "alpha": 14, "beta": COLUMNS},
        textbook(table.beta_neg_binomial),
    ),
    "Yule-Simon": ("YuleSimon", {"alpha": [[8, 9, 10], [11, 20, 50]]}, textbook(table.yule_simon)),
}
LAWS = COUNT_LAWS | {
    "Dirichlet-multinomial": (
        "DirichletMultinomial",
        {"concentration": VECTORS, "total_count": [[30], [40]]},
        lambda ns, alpha, _: DIRICHLET_MULTINOMIAL.textbook(ns, alpha).expand(*ns.shape[:-3], 2, 3),
    ),
    "t": ("StudentT", {"df": COLUMNS, "loc": SIGNED, "scale": 1.5}, textbook(table.student_t)),
    "multivariate t by matrix": (
        "MultivariateStudentT",
        {"df": ROWS, "loc": VECTORS, "scale_matrix": [[2, 1], [1, 3]]},
        MULTI_STUDENT_TS[0].textbook,
    ),
    "multivariate t by factor": (
        "MultivariateStudentT",
        {"df": ROWS, "loc": VECTORS, "scale_tril": [[2, 0], [1, 3]]},
        MULTI_STUDENT_TS[1].textbook,
    ),
}


class Law:
    def __init__(self, name, device, module=distributions):
        type_name, given, self.formula = LAWS[name]
        self.type = getattr(module, type_name)
        self.parameters = {
            key: torch.tensor(x, dtype=torch.float64, device=device) for key, x in given.items()
        }
        # Along the first dimension; for counts, all that have any mass to speak of.
        counts = torch.arange(1500.0, dtype=torch.float64, device=device).view(-1, 1, 1)
        self.outcomes = counts + (name == "Yule-Simon")
        if "multi" in name:
            self.outcomes = torch.stack([counts, counts % 3], -1)

    def build(self, **changes):
        return self.type(**self.parameters | changes)

    def textbook(self, value):
        return self.formula(value, *self.parameters.values())
