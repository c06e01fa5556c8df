"""Hyperbolic functions whose derivatives keep their digits in the tails."""

from torch import Tensor

from .._engine import Argument, Kernel
from .._engine.chained import ChainedKernel

__all__ = ["log_cosh", "tanh"]

_tanh = ChainedKernel("tanh", "x", Kernel("sech_squared", "x"))
_log_cosh = ChainedKernel("log_cosh", "x", _tanh)


def log_cosh(x: Argument) -> Tensor:
    """``log(cosh(x))``, without overflow or loss near 0. It has four derivatives, and is inf at +-inf."""
    return _log_cosh(x)


def tanh(x: Argument) -> Tensor:
    """``tanh(x)``, with three derivatives that do not round to 0 where the value rounds to +-1."""
    return _tanh(x)
