"""Stan Math's numerics for PyTorch: exact, fused, vectorised likelihoods."""

from . import backends, constraints, distributions, functional, special, transforms
from .model import Model

__version__ = "0.1.0"
__all__ = ["Model", "backends", "constraints", "distributions", "functional", "special", "transforms"]
