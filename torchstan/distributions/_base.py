"""What every distribution shares: parameters kept as given, validation, ``expand`` and sampling."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution

from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape, check_type, device_of, promoted_dtype, shape_of
from . import _validation

if TYPE_CHECKING:
    from typing_extensions import Self


def parameter(name: str) -> Any:
    """The attribute that shows a parameter broadcast to the batch shape, as torch's classes do."""
    return property(lambda self: self._broadcast(name))


class KernelDistribution(Distribution):
    """A distribution over counts. Kernels get its parameters unbroadcast, so a shared one stays small."""

    # The infinite value, if any, at which a parameter stands for a limiting law.
    _limits: ClassVar[dict[str, float]] = {}

    def __init__(self, validate_args: bool | None, batch_shape: Sequence[int] | None = None, **given: Argument) -> None:
        self._given = given = {name: check_type(name, value) for name, value in given.items()}
        if batch_shape is None:
            batch_shape = broadcast_shape(list(given), [shape_of(value) for value in given.values()])
        # Distribution.__init__ sets just these three, but would validate the broadcast parameters.
        self._batch_shape, self._event_shape = torch.Size(batch_shape), torch.Size()
        if validate_args is not None:
            self._validate_args = validate_args
        self._is_expanded = False
        if self._validates():
            for name, value in given.items():
                constraint, limit = self.arg_constraints[name], self._limits.get(name)
                if not _validation.satisfies(value, constraint, limit):
                    finite = "be finite" if limit is None else f"be finite or {limit}"
                    raise _validation.refusal(f"parameter {name}", value, self, f"{finite} and satisfy the constraint {constraint}")

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Self":
        batch_shape = torch.Size(batch_shape)
        if broadcast_shape(["the distribution", "batch_shape"], [self.batch_shape, batch_shape]) != batch_shape:
            raise ValueError(f"cannot expand the batch shape {tuple(self.batch_shape)} to {tuple(batch_shape)}")
        new = type(self).__new__(type(self)) if _instance is None else _instance
        new.__dict__.update(self.__dict__, _batch_shape=batch_shape, _is_expanded=True)
        return new

    def __repr__(self) -> str:
        shown = (f"{name}: {value.shape if shape_of(value) else value}" for name, value in self._given.items())  # type: ignore[union-attr]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _validates(self) -> bool:
        # A compiled graph cannot raise on its data; there an invalid element is NaN.
        return self._validate_args and not torch.compiler.is_compiling()

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError("The value argument to log_prob must be a Tensor")
        broadcast_shape(["the distribution", "value"], [self._batch_shape, value.shape])
        if not _validation.is_count(value, 0, self._largest_count()):
            raise _validation.refusal("value argument", value, self, f"be within the support ({self.support})")

    def _largest_count(self) -> Argument:
        return math.inf

    def _outcome(self, value: Tensor) -> Tensor:
        """The validated value, carrying any batch dimensions that the parameters lack."""
        if self._validates():
            self._validate_sample(value)
        if self._is_expanded:
            return value.expand(broadcast_shape(["the distribution", "value"], [self._batch_shape, value.shape]))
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
        keys = torch.randint(2**53, self._extended_shape(torch.Size(sample_shape)), device=self._options()["device"])
        return sampler(keys, *[value.detach() for value in parameters])
