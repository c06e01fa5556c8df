"""The draws of a Laplace approximation, their importance weights, and ways to look at them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._extras import needing
from .parameters import element_names


@dataclass(frozen=True)
class Mode:
    """A maximum of the log density, with or without the Jacobian."""

    values: dict[str, Tensor]
    unconstrained: Tensor
    log_prob: Tensor
    jacobian: bool


class Table(str):
    """Text that shows as itself at a prompt too."""

    def __repr__(self) -> str:
        return str(self)


def seeded(seed: int | None) -> torch.Generator:
    """A generator of its own, so that torch's global one is left alone."""
    generator = torch.Generator()
    generator.manual_seed(generator.seed() if seed is None else seed)
    return generator


@dataclass(frozen=True, repr=False)
class LaplaceFit:
    """``draws`` come from the normal approximation. ``resample`` and ``summary`` weigh them."""

    mode: Mode
    covariance: Tensor  # on the unconstrained scale
    draws: dict[str, Tensor]
    log_p: Tensor  # the model's, always with the Jacobian; -inf at a rejection
    log_q: Tensor  # the approximation's, normalised
    log_ratios: Tensor  # log_p - log_q, smoothed
    pareto_k: float

    def __repr__(self) -> str:
        return f"LaplaceFit({len(self.log_p)} draws of {', '.join(self.draws)}; pareto_k {self.pareto_k:.2f})"

    @property
    def weights(self) -> Tensor:
        return self.log_ratios.softmax(0)

    @property
    def ess(self) -> float:
        """The effective number of draws."""
        return 1 / self.weights.square().sum().item()

    @property
    def log_evidence(self) -> float:
        """The log of the integral of the density."""
        return self.log_ratios.logsumexp(0).item() - math.log(len(self.log_p))

    def _choose(self, n: int, seed: int | None) -> Tensor:
        if n < 1:
            raise ValueError(f"n must be at least 1, not {n}")
        weights = self.weights
        return torch.multinomial(weights.cpu(), n, replacement=True, generator=seeded(seed)).to(
            weights.device
        )

    def resample(self, n: int, seed: int | None = None) -> dict[str, Tensor]:
        """``n`` of the draws, chosen by their weights and with replacement."""
        chosen = self._choose(n, seed)
        return {name: draws[chosen] for name, draws in self.draws.items()}

    def _elements(self, names: Sequence[str] | None) -> Iterator[tuple[str, float, Tensor]]:
        """Each element's name, mode and draws."""
        for name in [names] if isinstance(names, str) else names or self.draws:
            draws, mode = self.draws[name].cpu(), self.mode.values[name]
            yield from zip(
                element_names(name, mode.shape),
                mode.flatten().tolist(),
                draws.reshape(len(draws), -1).mT,
                strict=True,
            )

    def summary(self, names: Sequence[str] | None = None) -> Table:
        """The mode of each element, and its weighted mean, standard deviation and quantiles."""
        weights = self.weights.cpu()
        is_used = weights > 0  # a rejected draw may be infinite
        rows, weights = [["", "mode", "mean", "sd", "5%", "50%", "95%"]], weights[is_used]
        for name, mode, everything in self._elements(names):
            draws = everything[is_used]
            mean = weights @ draws
            ordered, order = draws.sort()
            ranks = torch.searchsorted(weights[order].cumsum(0), weights.new_tensor([0.05, 0.5, 0.95]))
            numbers = [mode, mean, (weights @ (draws - mean).square()).sqrt(), *ordered[ranks]]
            rows.append([name, *(f"{number:#.4g}" for number in numbers)])
        width = max(len(row[0]) for row in rows)
        lines = [row[0].ljust(width) + "".join(f"{cell:>12}" for cell in row[1:]) for row in rows]
        verdict = "" if self.pareto_k <= 0.7 else " (above 0.7: do not trust this)"
        footer = f"{len(self.log_p)} draws, effective {self.ess:.0f}; Pareto k {self.pareto_k:.2f}{verdict}"
        return Table("\n".join([*lines, "", f"{footer}; log evidence {self.log_evidence:.3f}"]))

    def to_arviz(self, resampled: bool = True, seed: int | None = None) -> Any:
        """One chain of as many draws. ArviZ weighs its draws equally, so by default they are resampled."""
        with needing("arviz", "to_arviz"):
            import arviz
        chosen = self._choose(len(self.log_p), seed) if resampled else slice(None)
        groups = {
            group: {name: values[chosen][None].cpu().numpy() for name, values in members.items()}
            for group, members in (
                ("posterior", self.draws),
                ("sample_stats", {"lp": self.log_p, "log_q": self.log_q}),
            )
        }
        # Each version would read the other's call as something else, and say nothing.
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)

    def plot(self, names: Sequence[str] | None = None, most: int = 15) -> Any:
        """A matplotlib figure of the weights, and of up to ``most`` marginals before and after resampling."""
        with needing("plot", "plot"):
            import matplotlib.pyplot as pyplot
        elements = [element for element in self._elements(names) if element[2].max() > element[2].min()]
        shown, weights = elements[:most], self.weights.cpu().numpy()
        columns = min(len(shown) + 1, 4)
        rows = len(shown) // columns + 1
        figure = pyplot.figure(figsize=(3.6 * columns, 2.6 * rows + 0.4), layout="constrained")
        for position, (name, _, draws) in enumerate(shown, 1):
            axes = figure.add_subplot(rows, columns, position, xlabel=name, yticks=[])
            options = {
                "bins": 40,
                "range": draws.nanquantile(draws.new_tensor([0.001, 0.999])).tolist(),
                "density": True,
            }
            axes.hist(draws.numpy(), color="0.8", label="Laplace", **options)
            axes.hist(
                draws.numpy(), weights=weights, histtype="step", linewidth=1.5, label="resampled", **options
            )
            if position == 1:
                figure.legend(loc="outside lower center", ncols=2, frameon=False)
        axes = figure.add_subplot(
            rows, columns, len(shown) + 1, yscale="log", xlabel="weight over the mean weight", ylabel="draws"
        )
        axes.hist(weights * len(weights), bins=40)
        axes.set_title(f"Pareto k {self.pareto_k:.2f}, effective draws {self.ess:.0f}", fontsize="medium")
        if len(elements) > most:
            figure.suptitle(f"The first {most} of {len(elements)} marginals")
        return figure
