"""Gamma draws on the log scale, since at a small shape they underflow."""

import torch
from torch import Tensor
from torch.distributions import Gamma


def draw_log_gamma(shape: Tensor) -> Tensor:
    """The log of a Gamma(shape) variable, from G(shape) = G(shape + 1) U^(1 / shape)."""
    boosted: Tensor = Gamma(shape + 1, shape.new_ones(()), validate_args=False).rsample()
    return boosted.log() + torch.rand_like(shape).neg().log1p() / shape
