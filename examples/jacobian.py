"""Why the Laplace approximation needs the Jacobian: 9 successes in 10 trials under a flat prior."""

import argparse
import math
from pathlib import Path

import torch
from matplotlib import pyplot
from torch import Tensor
from torch.distributions import Beta, Normal, constraints

from torchstan import Model
from torchstan.model import LaplaceFit


def log_density(theta: Tensor) -> Tensor:
    return math.log(10) + 9 * theta.log() + (-theta).log1p()


def draw(fits: dict[str, LaplaceFit], resampled: Tensor, path: Path) -> None:
    logit = torch.linspace(-3, 9, 600, dtype=torch.float64)
    theta = logit.sigmoid()
    stretch = theta * (1 - theta)  # d theta / d logit: the Jacobian
    densities = {"exact": Beta(10.0, 2.0).log_prob(theta).exp() * stretch}
    for label, fit in fits.items():
        densities[label] = Normal(fit.mode.unconstrained, fit.covariance[0].sqrt()).log_prob(logit).exp()

    figure, (free, bounded) = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    free.hist(resampled.logit(), 48, range=(-1, 7), density=True, color="0.85", label="resampled")
    bounded.hist(resampled, 35, range=(0.3, 1), density=True, color="0.85")
    for (label, density), colour in zip(densities.items(), ("black", "tab:blue", "tab:orange"), strict=True):
        free.plot(logit, density, color=colour, label=label)
        bounded.plot(theta, density / stretch, color=colour)
    free.set(xlabel="logit θ", ylabel="density", xlim=(-1.5, 6.5), title="Unconstrained scale")
    bounded.set(xlabel="θ", xlim=(0.3, 1), title="Constrained scale")
    free.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main(path: Path) -> None:
    model = Model(log_density, {"theta": constraints.unit_interval})
    fits = {"with the Jacobian": model.laplace(seed=1), "without it": model.laplace(jacobian=False, seed=1)}
    resampled = fits["with the Jacobian"].resample(4000, seed=1)["theta"]
    print(f"{'':20}{'centre':>8}{'Hessian':>9}{'mean':>8}")
    for label, fit in fits.items():
        centre, hessian, mean = (
            fit.mode.values["theta"],
            -1 / fit.covariance.item(),
            fit.draws["theta"].mean(),
        )
        print(f"{label:20}{centre:8.3f}{hessian:9.3f}{mean:8.3f}")
    print(f"{'resampled':37}{resampled.mean():8.3f}\n{'exact':37}{10 / 12:8.3f}")
    draw(fits, resampled, path)
    print(f"\nThe picture is in {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("jacobian.png"))
    main(parser.parse_args().output)
