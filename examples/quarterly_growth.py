"""How six US series move together: a multivariate Student t with an LKJ prior, under Pyro's NUTS.

Quarters are treated as independent, which makes this an illustration and not economics.
"""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path

import pyro
import pyro.distributions
import torch
from matplotlib.figure import Figure
from pyro.infer import MCMC, NUTS
from torch import Tensor

from torchstan.functional import cholesky_corr_constrain, multi_student_t_cholesky_lpdf
from torchstan.pyro import LKJCholesky, MultivariateStudentT

DATA = Path(__file__).with_name("data") / "us_quarterly_growth.csv"


def load() -> tuple[list[str], Tensor]:
    """The series' names, and their growth in percent a quarter."""
    with DATA.open(newline="") as file:
        header, *rows = csv.reader(file)
    return header[2:], torch.tensor([[float(cell) for cell in row[2:]] for row in rows], dtype=torch.float64)


def model(growth: Tensor) -> None:
    quarters, size = growth.shape
    one = growth.new_ones(())
    nu = pyro.sample("nu", pyro.distributions.Gamma(2 * one, 0.1 * one))
    with pyro.plate("series", size):
        mu = pyro.sample("mu", pyro.distributions.Normal(0 * one, 5.0))
        scale = pyro.sample("scale", pyro.distributions.LogNormal(0 * one, 1.5))
    factor = pyro.sample("factor", LKJCholesky(size, 2 * one))
    with pyro.plate("quarters", quarters):
        pyro.sample("growth", MultivariateStudentT(nu, mu, scale.unsqueeze(-1) * factor), obs=growth)


@dataclass
class Maximum:
    log_likelihood: float
    nu: float
    correlations: Tensor


def maximise_likelihood(growth: Tensor) -> Maximum:
    """The fit without priors, from the functions alone."""
    size = growth.shape[1]
    starts = (
        growth.new_ones(()),
        growth.mean(0),
        growth.std(0).log(),
        growth.new_zeros(size * (size - 1) // 2),
    )
    log_nu, mu, log_scale, y = free = [start.requires_grad_() for start in starts]
    optimiser = torch.optim.LBFGS(
        free, max_iter=500, tolerance_grad=1e-7, tolerance_change=1e-13, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        scale_tril = log_scale.exp().unsqueeze(-1) * cholesky_corr_constrain(y)[0]
        value = -multi_student_t_cholesky_lpdf(growth, log_nu.exp(), mu, scale_tril, reduction="sum")
        value.backward()
        return value.detach()

    optimiser.step(loss)
    factor = cholesky_corr_constrain(y.detach())[0]
    return Maximum(-loss().item(), log_nu.exp().item(), factor @ factor.T)


def sample(growth: Tensor, draws: int) -> tuple[Tensor, Tensor, int]:
    """Draws of the correlation matrix and of nu, and the number of divergences."""
    pyro.set_rng_seed(0)
    kernel = NUTS(model, jit_compile=True, ignore_jit_warnings=True, max_tree_depth=7)
    mcmc = MCMC(kernel, draws, warmup_steps=draws // 2, disable_progbar=True)
    mcmc.run(growth)
    samples = mcmc.get_samples()
    divergences = len(mcmc.diagnostics()["divergences"]["chain 0"])
    return samples["factor"] @ samples["factor"].mT, samples["nu"], divergences


def plot(pairs: list[str], quantiles: Tensor, maximum: Tensor, path: Path) -> None:
    """``quantiles`` has the 5, 25, 50, 75 and 95 % points of each pair's correlation."""
    figure = Figure(figsize=(7, 5), layout="constrained")
    axes, rows = figure.subplots(), range(len(pairs))
    axes.axvline(0, color="0.8", linewidth=1)
    axes.hlines(rows, quantiles[0], quantiles[4], color="C0", linewidth=1, label="90 % interval")
    axes.hlines(rows, quantiles[1], quantiles[3], color="C0", linewidth=5, label="50 % interval")
    axes.plot(maximum, rows, "|", color="C3", markersize=11, markeredgewidth=2, label="maximum likelihood")
    axes.set_yticks(rows, pairs)
    axes.invert_yaxis()
    axes.set(xlabel="correlation", title="US quarterly growth, 1959 to 2009: Student t, LKJ(2) prior")
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--plot", type=Path, default=Path("quarterly_growth.png"))
    options = parser.parse_args()

    names, growth = load()
    maximum = maximise_likelihood(growth)
    print(f"maximum likelihood {maximum.log_likelihood:.6f}, at nu = {maximum.nu:.4f}")
    correlations, nu, divergences = sample(growth, options.draws)
    print(f"posterior nu {nu.mean():.2f} +- {nu.std():.2f}, {divergences} divergences\n")

    places = torch.triu_indices(len(names), len(names), 1)
    first, second = places[:, correlations.mean(0)[places[0], places[1]].argsort(descending=True)]
    pairs = [f"{names[i]}, {names[j]}" for i, j in zip(first, second, strict=True)]
    quantiles = correlations[:, first, second].quantile(growth.new_tensor([0.05, 0.25, 0.5, 0.75, 0.95]), 0)
    at_maximum = maximum.correlations[first, second]
    print(f"{'correlation':26}{'5 %':>8}{'median':>8}{'95 %':>8}{'maximum':>11}")
    for pair, (low, _, median, _, high), best in zip(pairs, quantiles.T, at_maximum, strict=True):
        print(f"{pair:26}{low:8.2f}{median:8.2f}{high:8.2f}{best:11.6f}")
    plot(pairs, quantiles, at_maximum, options.plot)
    print(f"\nwrote {options.plot}")


if __name__ == "__main__":
    main()
