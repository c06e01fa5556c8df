"""Stan Math as a peer, built from the headers of the CmdStan that the variable CMDSTAN points to."""

import ctypes
import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from .workloads import Problem, Unavailable

SOURCE = Path(__file__).with_name("stan_peer.cpp")
LIBRARY = SOURCE.parent.parent / "build" / "stan_peer.so"


@functools.cache
def _library() -> ctypes.CDLL:
    if "CMDSTAN" not in os.environ:
        raise Unavailable("set CMDSTAN to the cmdstan directory of conda-forge's package")
    cmdstan = Path(os.environ["CMDSTAN"])
    math, prefix = cmdstan / "stan/lib/stan_math", cmdstan.parent.parent
    if not LIBRARY.exists() or LIBRARY.stat().st_mtime < SOURCE.stat().st_mtime:
        bundled = [next(math.glob(f"lib/{name}_*")) for name in ("eigen", "boost", "sundials")]
        includes = [f"-I{path}" for path in (math, *bundled[:2], bundled[2] / "include", prefix / "include")]
        flags = (
            "-std=c++17 -O3 -march=native -w -shared -fPIC -D_REENTRANT -DTBB_INTERFACE_NEW -DNDEBUG".split()
        )  # noqa: SIM905
        LIBRARY.parent.mkdir(exist_ok=True)
        subprocess.run(["c++", *flags, *includes, SOURCE, "-o", LIBRARY], check=True)
    return ctypes.CDLL(str(LIBRARY))


def _send(function: Callable[..., None], *arguments: Tensor | int) -> None:
    function(
        *[ctypes.c_void_p(x.data_ptr()) if isinstance(x, Tensor) else ctypes.c_long(x) for x in arguments]
    )


def stan_math(problem: Problem) -> Callable[[], float]:
    """Always in double, the only precision that Stan has."""
    library = _library()
    parameters = [x.detach().double() for x in problem.parameters]
    outcomes = problem.data[0].int()
    trials = problem.data[1].int() if problem.family == "beta_binomial" else outcomes
    _send(library.set_counts, outcomes, trials, outcomes.numel())
    if problem.family == "glm":
        x, (alpha, beta, phi) = problem.data[1], parameters
        _send(library.set_design, x.double().T.contiguous(), *x.shape)
        first, second = beta, torch.stack([alpha, phi])
    else:
        first, second = (x.expand(outcomes.shape).contiguous() for x in parameters)
    _send(library.set_parameters, first, first.numel(), second, second.numel())
    function = getattr(library, problem.family)
    function.restype = ctypes.c_double
    return function  # type: ignore[no-any-return]
