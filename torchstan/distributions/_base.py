"""What every distribution shares: parameters kept as given, validation, ``expand`` and sampling."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape, check_type, device_of, promoted_dtype, shape_of
from . import _validation

if TYPE_CHECKING:
    from typing_extensions import Self

_NO_DIMS = torch.Size()


def parameter(name: str) -> Any:
    """The attribute that shows a parameter broadcast to the batch shape, as torch's classes do."""
    return property(lambda self: self._broadcast(name))


class KernelDistribution(Distribution):
    """A distribution over counts. Kernels get its parameters unbroadcast, so a shared one stays small."""

    # The infinite value, if any, at which a parameter stands for a limiting law.
    _limits: ClassVar[dict[str, float]] = {}
    _is_expanded = False
    arg_constraints: ClassVar[dict[str, Constraint]]  # type: ignore[misc]

    def __init__(self, given: dict[str, Any], validate_args: bool | None) -> None:
        shapes = []
        for name, value in given.items():
            if isinstance(value, Tensor):
                shapes.append(value.shape)
            else:
                given[name] = check_type(name, value)
                shapes.append(_NO_DIMS)
        self._given = given
        # Distribution.__init__ sets just these three, but would validate the broadcast parameters.
        self._batch_shape = torch.Size(self._batch_shape_of(shapes))
        self._event_shape = _NO_DIMS
        if validate_args is not None:
            self._validate_args = validate_args
        # A compiled graph cannot raise on its data; there an invalid element is NaN.
        if self._validate_args and not is_compiling():
            self._validate_parameters()

    def _batch_shape_of(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        return broadcast_shape([*self._given], shapes)

    @classmethod
    @functools.cache
    def _checks(cls) -> dict[str, _validation.Check]:
        return {
            name: _validation.check_for(rule, cls._limits.get(name))
            for name, rule in cls.arg_constraints.items()
        }

    def _validate_parameters(self) -> None:
        checks = self._checks()
        for name, value in self._given.items():
            check, bounds = checks[name]
            if not check.is_valid(value, *bounds):
                finite = f"be finite or {self._limits[name]}" if name in self._limits else "be finite"
                expected = f"{finite} and satisfy the constraint {self.arg_constraints[name]}"
                raise _validation.refusal(f"parameter {name}", value, self, expected)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Self":
        batch_shape = torch.Size(batch_shape)
        if (
            broadcast_shape(["the distribution", "batch_shape"], [self.batch_shape, batch_shape])
            != batch_shape
        ):
            raise ValueError(
                f"cannot expand the batch shape {tuple(self.batch_shape)} to {tuple(batch_shape)}"
            )
        new = type(self).__new__(type(self)) if _instance is None else _instance
        new.__dict__.update(self.__dict__, _batch_shape=batch_shape, _is_expanded=True)
        return new

    def __repr__(self) -> str:
        shown = (
            f"{name}: {value.shape if shape_of(value) else value}" for name, value in self._given.items()
        )  # type: ignore[union-attr]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError("The value argument to log_prob must be a Tensor")
        if value.shape != self._batch_shape:
            broadcast_shape(["the distribution", "value"], [self._batch_shape, value.shape])
        if not _validation.check_integers.is_valid(value, 0.0, self._largest_count()):
            raise _validation.refusal(
                "value argument", value, self, f"be within the support ({self.support})"
            )

    def _largest_count(self) -> Argument:
        return math.inf

    def _outcome(self, value: Tensor) -> Tensor:
        """The validated value, carrying any batch dimensions that the parameters lack."""
        if self._validate_args and not is_compiling():
            self._validate_sample(value)
        if self._is_expanded:
            return value.expand(
                broadcast_shape(["the distribution", "value"], [self._batch_shape, value.shape])
            )
        return value

    def _options(self) -> dict[str, Any]:
        """The dtype and device of samples and moments."""
        counts = [value for name, value in self._given.items() if self.arg_constraints[name].is_discrete]
        reals = [value for name, value in self._given.items() if not self.arg_constraints[name].is_discrete]
        tensors = [value for value in self._given.values() if isinstance(value, Tensor)]
        device = device_of(tensors) if tensors else torch.get_default_device()
        return {"dtype": promoted_dtype(counts + reals, len(counts)), "device": device}

    def _tensor(self, name: str) -> Tensor:
        value = self._given[name]
        return value if isinstance(value, Tensor) else torch.tensor(value, **self._options())

    def _broadcast(self, name: str) -> Tensor:
        return self._tensor(name).expand(self._batch_shape)

    def _double(self, name: str) -> Tensor:
        """A parameter for the moments and samplers, whose intermediate values can leave float32's range."""
        value = self._given[name]
        return torch.as_tensor(value, dtype=torch.float64, device=self._options()["device"])

    def _statistic(self, value: Tensor) -> Tensor:
        return value.to(self._options()["dtype"]).expand(self._batch_shape)

    def _draw(self, sampler: Kernel, sample_shape: Sequence[int], *parameters: Tensor) -> Tensor:
        """Draws in float64. Each element's randomness is one key from torch's generator."""
        keys = torch.randint(
            2**53, self._extended_shape(torch.Size(sample_shape)), device=self._options()["device"]
        )
        return sampler(keys, *[value.detach() for value in parameters])
