"""Wires the compiled kernels into autograd, torch.func, torch.compile and the tracer, once for all ops."""

from .. import backends  # noqa: F401  (loads the kernels)
from .arguments import Argument
from .kernel import Kernel
from .regression import RegressionKernel

__all__ = ["Argument", "Kernel", "RegressionKernel"]
