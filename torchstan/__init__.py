"""Stan Math's numerics for PyTorch: exact, fused, vectorised likelihoods."""

from . import backends, distributions, functional, special
from .model import Model

__all__ = ["Model", "backends", "distributions", "functional", "special"]
