"""Differentiable gamma draws. Those of a small shape underflow, and so come on the log scale."""

import torch
from torch import Tensor
from torch.distributions import Gamma


def draw_gamma(shape: Tensor) -> Tensor:
    draws: Tensor = Gamma(shape, shape.new_ones(()), validate_args=False).rsample()
    return draws


def draw_log_gamma(shape: Tensor) -> Tensor:
    """The log of a Gamma(shape) variable, from G(shape) = G(shape + 1) U^(1 / shape)."""
    return draw_gamma(shape + 1).log() + torch.rand_like(shape).neg().log1p() / shape
