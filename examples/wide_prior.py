"""A beta-binomial with a wide prior on its log concentration, under Pyro's NUTS in float32.

The posterior reaches concentrations of 1e15 and more. There, a log mass made of lgamma differences is noise,
with false plateaus on which chains freeze.
"""

import argparse
import functools
from typing import Any

import pyro
import pyro.distributions
import torch
from pyro.infer import MCMC, NUTS
from torch import Tensor

import torchstan.pyro
from torchstan.functional import beta_binomial_lpmf

SUCCESSES, TRIALS, PRIOR_SCALE = 57, 117, 10.0


def model(beta_binomial: Any) -> None:
    shape = pyro.sample("log_concentration", pyro.distributions.Normal(0.0, PRIOR_SCALE)).exp() / 2
    # Without validation, a step that overflows the shape is rejected instead of ending the run.
    pyro.sample(
        "successes",
        beta_binomial(shape, shape, TRIALS, validate_args=False),
        obs=torch.tensor(float(SUCCESSES)),
    )


def sample_chain(beta_binomial: Any, draws: int, seed: int) -> Tensor:
    pyro.set_rng_seed(seed)
    kernel = NUTS(functools.partial(model, beta_binomial), max_tree_depth=6)
    mcmc = MCMC(kernel, draws, warmup_steps=draws // 4, disable_progbar=True)
    with pyro.validation_enabled(False):  # for the Beta inside Pyro's class
        mcmc.run()
    chain: Tensor = mcmc.get_samples()["log_concentration"]
    return chain


def by_quadrature() -> tuple[float, float]:
    """The posterior mean and standard deviation."""
    grid = torch.linspace(-80, 80, 4001, dtype=torch.float64)
    shape = grid.exp() / 2
    weights = (beta_binomial_lpmf(SUCCESSES, TRIALS, shape, shape) - (grid / PRIOR_SCALE) ** 2 / 2).softmax(0)
    mean = weights @ grid
    return mean.item(), (weights @ (grid - mean) ** 2).sqrt().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--chains", type=int, default=4)
    options = parser.parse_args()
    print(f"{'log concentration':22}{'mean':>8}{'sd':>8}")
    print("{:22}{:8.2f}{:8.2f}".format("quadrature", *by_quadrature()))
    for name, beta_binomial in (
        ("torchstan", torchstan.pyro.BetaBinomial),
        ("Pyro", pyro.distributions.BetaBinomial),
    ):
        for seed in range(options.chains):
            chain = sample_chain(beta_binomial, options.draws, seed)
            print(f"{f'{name}, chain {seed + 1}':22}{chain.mean():8.2f}{chain.std():8.2f}")


if __name__ == "__main__":
    main()
