"""A right-censored count regression: doctor visits as a survey records them, up to "5 or more".

Taking that answer for exactly 5 shrinks the slopes and hides overdispersion. Its log survival mends both.
"""

import runpy
from pathlib import Path

import torch
from torch import Tensor

from torchstan.distributions import NegativeBinomial2LogGLM

TOP = 5
VISITS = runpy.run_path(str(Path(__file__).with_name("doctor_visits.py")))


def censored(y: Tensor, x: Tensor, theta: Tensor) -> Tensor:
    """The log likelihood of counts that stop at TOP. ``theta`` is the intercept, the slopes and log phi."""
    law = NegativeBinomial2LogGLM(x, theta[0], theta[1:-1], theta[-1].exp())
    return torch.where(y < TOP, law.log_prob(y), law.log_survival(y - 1)).sum()


def main() -> None:
    names, y, x = VISITS["load"]()
    recorded = y.clamp(max=TOP)
    fits = {
        "full counts": VISITS["fit"](VISITS["with_torchstan"], y, x),
        "censored": VISITS["fit"](censored, recorded, x),
        f"taken as {TOP}": VISITS["fit"](VISITS["with_torchstan"], recorded, x),
    }
    print(f"{int((y >= TOP).sum())} of {len(y)} counts are censored. Estimates, with standard errors:\n")
    print(f"{'':10}" + "".join(f"{title:>18}" for title in fits))
    for i, name in enumerate(["intercept", *names, "log phi"]):
        cells = (f"{fit.estimates[i]:10.3f} ({fit.standard_errors[i]:.3f})" for fit in fits.values())
        print(f"{name:10}" + "".join(cells))


if __name__ == "__main__":
    main()
