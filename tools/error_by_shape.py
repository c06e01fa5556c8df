"""Draws docs/error_by_shape.png: the error of three log densities as a shape parameter grows."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath
import pyro.distributions
import torch
from matplotlib.figure import Figure
from mpmath import log, loggamma
from torch import Tensor

import torchstan.distributions

OUTCOMES = range(2, 10)
SHAPES = torch.logspace(0, 18, 55, dtype=torch.float32)  # so both dtypes hold them exactly


class Panel(NamedTuple):
    title: str
    axis: str
    peer: str
    build: Callable[[Any, Tensor], Any]  # from a module of distributions and the shapes
    exact: Callable[[int, Any], Any]


def lbeta(a: Any, b: Any) -> Any:
    return loggamma(a) + loggamma(b) - loggamma(a + b)


PANELS = [
    Panel(
        "Negative binomial with mean 5",
        "total_count",
        "torch",
        lambda module, r: module.NegativeBinomial(r, logits=(5 / r).log()),
        lambda n, r: -log(n) - lbeta(n, r) + n * log(5 / (r + 5)) - r * mpmath.log1p(5 / r),
    ),
    Panel(
        "Student's t",
        "df",
        "torch",
        lambda module, df: module.StudentT(df),
        lambda y, df: -lbeta(df / 2, 0.5) - log(df) / 2 - (df + 1) / 2 * mpmath.log1p(y * y / df),
    ),
    Panel(
        "Beta-binomial with 12 trials",
        "both concentrations",
        "Pyro",
        lambda module, a: module.BetaBinomial(a, a, 12),
        lambda n, a: log(mpmath.binomial(12, n)) + lbeta(a + n, a + 12 - n) - lbeta(a, a),
    ),
]


def errors(panel: Panel, module: Any, dtype: torch.dtype) -> list[float]:
    """At each shape, the largest among the outcomes."""
    values = panel.build(module, SHAPES.to(dtype)[:, None]).log_prob(torch.tensor(OUTCOMES, dtype=dtype))
    with mpmath.workdps(60):
        return [
            float(max(abs(x - panel.exact(n, mpmath.mpf(shape))) for n, x in zip(OUTCOMES, row, strict=True)))
            for shape, row in zip(SHAPES.tolist(), values.tolist(), strict=True)
        ]


def main(path: Path) -> None:
    figure = Figure(figsize=(10.5, 3.7), layout="constrained")
    row = figure.subplots(1, len(PANELS), sharey=True)
    for axes, panel in zip(row, PANELS, strict=True):
        peers = torch.distributions if panel.peer == "torch" else pyro.distributions
        for name, module, colour in (
            (panel.peer, peers, "#d55e00"),
            ("torchstan", torchstan.distributions, "#0072b2"),
        ):
            for dtype, style in ((torch.float32, "-"), (torch.float64, "--")):
                label = f"{name}, {str(dtype).removeprefix('torch.')}"
                axes.loglog(SHAPES, errors(panel, module, dtype), style, color=colour, label=label)
        axes.set(title=panel.title, xlabel=panel.axis, xticks=[1, 1e6, 1e12, 1e18], ylim=(1e-17, 1e13))
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize="small", loc="upper left")
    row[0].set(ylabel="absolute error of log_prob", yticks=[1e-16, 1e-12, 1e-8, 1e-4, 1, 1e4])
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "docs" / "error_by_shape.png")
