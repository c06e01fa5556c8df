"""The checks behind ``validate_args``, each one fused pass where torch's constraints take several."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import _C
from .._correlation.squares import bad_rows
from .._engine import Argument, Kernel, modes
from .._engine.arguments import unexpanded
from .._engine.masking import is_known_symmetric

check_interval = Kernel("check_interval", "x", "lower", "upper", "allowed")
check_integers = Kernel("check_integers", "n", "lower", "upper")

probability_below_one = constraints.half_open_interval(0.0, 1.0)

# Each real constraint as an open interval and one more value that it allows.
_INTERVALS = {
    constraints.real: (-math.inf, math.inf, math.nan),
    constraints.positive: (0.0, math.inf, math.nan),
    constraints.nonnegative: (0.0, math.inf, 0.0),
    probability_below_one: (0.0, 1.0, 0.0),
}

_ZERO = 0.0, 0.0, 0.0

# Given a value and whether no mode is watching, says whether all its elements pass, across any vmap too.
Check = Callable[[Argument, bool], bool]


def holds(kernel: Kernel, bounds: tuple[Argument, ...], value: Argument, direct: bool) -> bool:
    """A check by a kernel that is NaN at an element at fault."""
    if direct and (verdict := _C.is_valid(kernel.name, (value, *bounds))) is not None:
        return verdict
    total = kernel(*[x.detach() if isinstance(x, Tensor) else x for x in (value, *bounds)], reduction="sum")
    return modes.is_all_true(~total.isnan())


def check_for(constraint: constraints.Constraint, limit: float | None = None) -> Check:
    """The check that a value is finite and meets the constraint, or else equals ``limit``."""
    rule: Any = constraint.base_constraint if isinstance(constraint, constraints.independent) else constraint
    if rule.is_discrete:
        return functools.partial(holds, check_integers, (rule.lower_bound, math.inf))
    if rule in _INTERVALS:
        lower, upper, allowed = _INTERVALS[rule]
        return functools.partial(holds, check_interval, (lower, upper, allowed if limit is None else limit))
    if rule is constraints.lower_cholesky:
        return _is_lower_cholesky
    if rule is constraints.positive_definite:
        return _is_positive_definite
    return lambda value, direct: is_finite(value, direct) and modes.is_all_true(rule.check(value))


class LastValid:
    """Data that is the same from step to step. It stays valid until torch writes to it.

    Writes through ``.data`` or NumPy go unseen, so the user of this must notice their faults some other way.
    """

    _tensor_and_version: tuple[Callable[[], object], int] | None = None

    def __contains__(self, value: Tensor) -> bool:
        last = self._tensor_and_version
        return last is not None and last[0]() is value and last[1] == modes.version_of(value) >= 0

    def remember(self, value: Tensor | None) -> None:
        self._tensor_and_version = None if value is None else (weakref.ref(value), modes.version_of(value))


def _is_lower_cholesky(value: Any, direct: bool) -> bool:
    if direct and _C.inspect((value,)) >= 0:
        return holds(check_interval, _ZERO, bad_rows(unexpanded(value, 2), math.inf), direct)
    matrix = value.detach()
    return (
        is_finite(matrix, direct)
        and _is_positive(matrix.diagonal(0, -2, -1), direct)
        and holds(check_interval, _ZERO, matrix.triu(1), direct)
    )


def _is_positive_definite(value: Any, direct: bool) -> bool:
    """As torch's check, which branches on its data and so fails under ``vmap``."""
    matrix = unexpanded(value.detach(), 2) if direct else value.detach()
    return (
        is_finite(matrix, direct)
        and _is_symmetric(matrix, direct)
        and modes.is_all_true(torch.linalg.cholesky_ex(matrix)[1] == 0)
    )


def _is_symmetric(matrix: Tensor, direct: bool) -> bool:
    if direct and is_known_symmetric(matrix):
        return True
    return modes.is_all_true((matrix - matrix.mT).abs() <= 1e-6 + 1e-5 * matrix.abs())


is_count = check_for(constraints.nonnegative_integer)
is_finite = check_for(constraints.real)
is_logarithm = check_for(constraints.real, -math.inf)
_is_positive = check_for(constraints.positive)


def refusal(name: str, value: Argument, distribution: object, expected: str) -> ValueError:
    shown = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
    return ValueError(
        f"Expected {name} (shape {tuple(shown.shape)}) of distribution {type(distribution).__name__} "
        f"to {expected}, but found invalid values:\n{shown!r}"
    )
