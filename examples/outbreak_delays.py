"""Fit a reporting delay partway through a simulated growing outbreak, with and without right truncation.

Most cases are recent, and of those only the quickly reported are known yet. A fit that ignores this finds the
delay too short. Pass a file name to save the picture there.
"""

import math
import sys
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import LogNormal, constraints

from torchstan import Model
from torchstan.distributions import PrimaryCensored
from torchstan.functional import primarycensored_pmf_vectorized

GROWTH_RATE, TODAY, CASES = 0.15, 40, 4000
TRUTH = 1.8, 0.5  # the lognormal's mu and sigma
LONGEST_SHOWN = 20


@dataclass
class Reports:
    delays: Tensor  # day of report minus day of onset
    waits: Tensor  # days from the start of the day of onset until today


def simulate() -> Reports:
    """Onsets grow exponentially in continuous time. Both events are then rounded down to their days."""
    onsets = torch.rand(CASES, dtype=torch.float64).mul(math.expm1(GROWTH_RATE * TODAY)).log1p() / GROWTH_RATE
    reports = onsets + (TRUTH[0] + TRUTH[1] * torch.randn_like(onsets)).exp()
    is_known = reports < TODAY
    return Reports((reports.floor() - onsets.floor())[is_known], TODAY - onsets.floor()[is_known])


def fit(reports: Reports, truncated: bool) -> tuple[float, float]:
    """The maximum likelihood estimates."""

    def log_likelihood(mu: Tensor, sigma: Tensor) -> Tensor:
        D = reports.waits if truncated else math.inf
        return (
            PrimaryCensored(LogNormal(mu, sigma), D=D, growth_rate=GROWTH_RATE).log_prob(reports.delays).sum()
        )

    mode = Model(log_likelihood, {"mu": constraints.real, "sigma": constraints.positive}).optimize(seed=0)
    return float(mode.values["mu"]), float(mode.values["sigma"])


def plot(reports: Reports, laws: dict[str, tuple[float, float]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes, days = figure.subplots(), range(LONGEST_SHOWN + 1)
    shares = reports.delays.long().bincount(minlength=len(days))[: len(days)] / len(reports.delays)
    axes.bar(days, shares, color="0.85", label=f"the {len(reports.delays)} cases reported by day {TODAY}")
    for (label, params), style in zip(laws.items(), ("k--", "C0o-", "C3s-"), strict=True):
        mass = primarycensored_pmf_vectorized(
            LONGEST_SHOWN, "lognormal", params, D=math.inf, growth_rate=GROWTH_RATE
        )
        axes.plot(days, mass, style, markersize=4, label=label, zorder=3 if label == "truth" else 2)
    axes.set(xlabel="days from onset to report", ylabel="probability", xticks=days[::2])
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main(picture: str = "outbreak_delays.png") -> None:
    torch.manual_seed(0)
    reports = simulate()
    laws = {"truth": TRUTH, "with truncation": fit(reports, True), "truncation ignored": fit(reports, False)}
    print(f"{len(reports.delays)} of {CASES} cases are reported by day {TODAY}.\n")
    print(f"{'':20}{'mu':>7}{'sigma':>7}{'mean delay':>12}")
    for label, (mu, sigma) in laws.items():
        print(f"{label:20}{mu:7.3f}{sigma:7.3f}{math.exp(mu + sigma**2 / 2):12.2f}")
    plot(reports, laws, picture)
    print(f"\nSaved {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])
