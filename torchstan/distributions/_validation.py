"""The checks behind ``validate_args``, each one fused pass where torch's constraints take several."""

import math

import torch
from torch import Tensor
from torch.distributions import constraints

from .._engine import Argument, Kernel

check_interval = Kernel("check_interval", "x", "lower", "upper", "allowed")
check_integers = Kernel("check_integers", "n", "lower", "upper")

# A kernel that is NaN at an element at fault, and its arguments after the elements.
Check = tuple[Kernel, tuple[float, ...]]

# Each real constraint as an open interval and one more value that it allows.
_INTERVALS = {
    constraints.real: (-math.inf, math.inf, math.nan),
    constraints.positive: (0.0, math.inf, math.nan),
    constraints.nonnegative: (0.0, math.inf, 0.0),
}


def check_for(constraint: constraints.Constraint, limit: float | None) -> Check:
    """The check that an element is finite and meets the constraint, or else equals ``limit``."""
    if constraint.is_discrete:
        return check_integers, (constraint.lower_bound, math.inf)  # type: ignore[attr-defined]
    if isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    lower, upper, allowed = _INTERVALS[constraint]
    return check_interval, (lower, upper, allowed if limit is None else limit)


def refusal(name: str, value: Argument, distribution: object, expected: str) -> ValueError:
    shown = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
    return ValueError(
        f"Expected {name} (shape {tuple(shown.shape)}) of distribution {type(distribution).__name__} "
        f"to {expected}, but found invalid values:\n{shown}"
    )
