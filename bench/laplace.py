"""The doctor-visits regression from start to finish: its mode, and 4000 Laplace draws with their weights."""

import functools
import json
import os
import runpy
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from torchstan import Model
from torchstan.functional import neg_binomial_2_log_glm_lpmf

from .problem import PYRO, Peer, Unavailable

DRAWS, SVI_STEPS = 4000, 400
ROOT = Path(__file__).parent.parent
pyro, autoguide = Peer("pyro"), Peer("pyro.infer.autoguide")

# Each job returns the mean of its draws of the intercept.
Job = Callable[[], float]


@functools.cache
def _data() -> tuple[Tensor, Tensor]:
    _, y, x = runpy.run_path(str(ROOT / "examples/doctor_visits.py"))["load"]()
    return y, x


def _with_torchstan() -> Job:
    y, x = _data()

    def log_density(alpha: Tensor, beta: Tensor, phi: Tensor) -> Tensor:
        prior = -(alpha.square() + beta.square().sum()) / 2 - phi
        return prior + neg_binomial_2_log_glm_lpmf(y, x, alpha, beta, phi, reduction="sum")

    model = Model(
        log_density,
        {"alpha": constraints.real, "beta": (constraints.real, (9,)), "phi": constraints.positive},
    )
    return lambda: model.laplace(DRAWS, seed=0).draws["alpha"].mean().item()


def _pyro_model() -> None:
    y, x = _data()
    one = x.new_ones(())
    alpha = pyro.sample("alpha", PYRO.Normal(0, one))
    beta = pyro.sample("beta", PYRO.Normal(0, one.expand(9)).to_event(1))
    phi = pyro.sample("phi", PYRO.Exponential(one))
    with pyro.plate("rows", len(y), dim=-1):
        eta = alpha + (beta @ x.T).reshape(*beta.shape[:-2], -1)
        pyro.sample("y", PYRO.NegativeBinomial(phi, logits=eta - phi.log()), obs=y)


def _by_svi(guide: Any) -> None:
    """As Pyro documents it, with about the fewest steps that end within a tenth of a standard error."""
    optimizer = pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.99})
    svi = pyro.infer.SVI(_pyro_model, guide, optimizer, pyro.infer.Trace_ELBO())
    for _ in range(SVI_STEPS):
        svi.step()


def _by_lbfgs(guide: Any) -> None:
    """The quickest way that we found."""
    optimizer = torch.optim.LBFGS(
        guide.parameters(), max_iter=200, history_size=20, line_search_fn="strong_wolfe"
    )

    def loss() -> Any:
        optimizer.zero_grad()
        value = pyro.infer.Trace_ELBO().differentiable_loss(_pyro_model, guide) / len(_data()[0])
        value.backward()
        return value.detach()

    optimizer.step(loss)


@torch.no_grad()
def _weighted_draws(guide: Any, count: int) -> Tensor:
    """The intercepts, and the log weights."""
    with pyro.plate("draws", count, dim=-2):
        proposed = pyro.poutine.trace(guide).get_trace()
        scored = pyro.poutine.trace(pyro.poutine.replay(_pyro_model, proposed)).get_trace()
    log_weights = torch.zeros(count, dtype=torch.float64)
    for sign, trace in ((1, scored), (-1, proposed)):
        trace.compute_log_prob()
        for site in trace.nodes.values():
            if site["type"] == "sample" and site["log_prob"].ndim == 2:
                log_weights += sign * site["log_prob"].sum(-1)
    return torch.stack([proposed.nodes["alpha"]["value"].flatten(), log_weights], -1)


def _with_pyro(optimize: Callable[[Any], None]) -> Job:
    def job() -> float:
        pyro.clear_param_store()
        with pyro.validation_enabled(False):
            guide = autoguide.AutoLaplaceApproximation(_pyro_model, init_loc_fn=autoguide.init_to_feasible)
            guide()
            optimize(guide)
            normal = guide.laplace_approximation()
            return torch.cat([_weighted_draws(normal, 100) for _ in range(DRAWS // 100)])[:, 0].mean().item()

    return job


def _with_cmdstan() -> Job:
    if "CMDSTAN" not in os.environ:
        raise Unavailable("set CMDSTAN to the cmdstan directory of conda-forge's package")
    directory, (y, x) = ROOT / "build" / "cmdstan", _data()
    directory.mkdir(parents=True, exist_ok=True)
    program = directory / "doctor_visits"
    if not program.exists():
        shutil.copy(Path(__file__).with_name("doctor_visits.stan"), directory)
        tools = Path(os.environ["CMDSTAN"]).parent  # the package brings its own compiler
        compiler = f"CXX={next(tools.glob('*-conda-linux-gnu-g++'))}"
        subprocess.run(
            ["make", "-C", os.environ["CMDSTAN"], compiler, program], check=True, stdout=subprocess.DEVNULL
        )
    (directory / "data.json").write_text(
        json.dumps({"N": len(y), "K": 9, "x": x.tolist(), "y": y.int().tolist()})
    )

    def job() -> float:
        for method, output in (
            ("optimize jacobian=1", "mode"),
            (f"laplace mode=mode.csv draws={DRAWS}", "draws"),
        ):
            command = [
                str(program),
                *f"{method} data file=data.json output file={output}.csv random seed=1".split(),
            ]
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
        header, *rows = (
            line.split(",") for line in (directory / "draws.csv").read_text().splitlines() if line[0] != "#"
        )
        return sum(float(row[header.index("alpha")]) for row in rows) / len(rows)

    return job


JOBS: dict[str, Callable[[], Job]] = {
    "torchstan": _with_torchstan,
    "Pyro, by SVI": lambda: _with_pyro(_by_svi),
    "Pyro, by L-BFGS": lambda: _with_pyro(_by_lbfgs),
    "CmdStan": _with_cmdstan,
}
