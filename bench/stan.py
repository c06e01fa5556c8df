"""Stan Math as a peer, built from the headers of the CmdStan that the variable CMDSTAN points to."""

import ctypes
import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from .problem import Problem, Stan, Unavailable

BENCH = Path(__file__).parent
FLAGS = "-std=c++17 -O3 -march=native -w -shared -fPIC -D_REENTRANT -DTBB_INTERFACE_NEW -DNDEBUG"


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    if "CMDSTAN" not in os.environ:
        raise Unavailable("set CMDSTAN to the cmdstan directory of conda-forge's package")
    cmdstan = Path(os.environ["CMDSTAN"])
    source, library = BENCH / "families" / name, BENCH.parent / "build" / f"stan_{name}.so"
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        math = cmdstan / "stan/lib/stan_math"
        eigen, boost, sundials = (next(math.glob(f"lib/{part}_*")) for part in ("eigen", "boost", "sundials"))
        includes = [math, eigen, boost, sundials / "include", cmdstan.parent.parent / "include"]
        library.parent.mkdir(exist_ok=True)
        subprocess.run(
            ["c++", *FLAGS.split(), *(f"-I{path}" for path in includes), source, "-o", library], check=True
        )
    return ctypes.CDLL(str(library))


def stan_math(peer: Stan, problem: Problem) -> Callable[[], float] | None:
    """Always in double, the only precision that Stan has."""
    arrays = [x.detach().double() for x in problem.arguments]
    if peer.arrays is None and len({x.shape for x in arrays}) > 1:
        return None
    library = _library(peer.source)
    for slot, array in enumerate(peer.arrays(*arrays) if peer.arrays else arrays):
        flat = array.contiguous()
        library.set_array(ctypes.c_long(slot), ctypes.c_void_p(flat.data_ptr()), ctypes.c_long(flat.numel()))
    function = library[peer.function]
    function.restype = ctypes.c_double
    return function
