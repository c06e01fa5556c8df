"""What a torch distribution says of where it lives."""

import math

import torch
from torch import Tensor
from torch.distributions import Distribution, MixtureSameFamily, TransformedDistribution

from .._engine import Argument
from .._engine.arguments import placed


def parameter_like(delay: Distribution) -> Tensor:
    """An empty tensor with the dtype and device of the distribution's parameters."""
    pending: list[object] = [delay]
    while pending:
        part = pending.pop(0)
        if isinstance(part, Tensor) and part.is_floating_point():
            return torch.empty(0, dtype=part.dtype, device=part.device)
        if isinstance(part, (Distribution, dict)):
            pending += (part if isinstance(part, dict) else vars(part)).values()
    return torch.empty(0)


def bounds_of(delay: Distribution, like: Tensor) -> tuple[Tensor, Tensor]:
    """The ends of the support in float64, differentiable in the parameters."""
    if isinstance(delay, MixtureSameFamily):
        lower, upper = bounds_of(delay.component_distribution, like)
        return torch.atleast_1d(lower).amin(-1), torch.atleast_1d(upper).amax(-1)

    def wide(bound: Argument) -> Tensor:
        return placed(bound, torch.float64, like.device)

    # A plain TransformedDistribution declares its last transform's whole range, as for a shifted gamma.
    if (
        isinstance(delay, TransformedDistribution)
        and type(delay).support is TransformedDistribution.support
        and all(transform.bijective for transform in delay.transforms)
    ):
        lower, upper = bounds_of(delay.base_dist, like)
        for transform in delay.transforms:
            # An infinite end stays out of the graph, where it would spoil the gradients.
            lower, upper = (
                torch.where(
                    end.isinf(), transform(end).detach(), transform(torch.where(end.isinf(), 0.5, end))
                )
                for end in (lower, upper)
            )
            lower, upper = wide(torch.minimum(lower, upper)), wide(torch.maximum(lower, upper))
        return lower, upper
    support = delay.support
    return wide(getattr(support, "lower_bound", -math.inf)), wide(getattr(support, "upper_bound", math.inf))
