"""Stan Math's numerics for PyTorch: exact, fused, vectorised likelihoods."""

from . import backends, distributions, functional, special

__all__ = ["backends", "distributions", "functional", "special"]
