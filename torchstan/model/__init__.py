"""Optimisation and the Laplace approximation of a log density."""

from .fit import LaplaceFit, Mode
from .model import Model
from .parameters import Declaration

__all__ = ["Declaration", "LaplaceFit", "Mode", "Model"]
