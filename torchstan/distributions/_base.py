"""What every distribution shares: parameters kept as given, validation, ``expand`` and sampling."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from .._engine import Kernel
from .._engine.arguments import broadcast_shape, check_type, device_of, placed, promoted_dtype, shape_of
from .._engine.modes import is_unobserved
from . import _validation

if TYPE_CHECKING:
    from typing_extensions import Self

_NO_DIMS = torch.Size()


def parameter(name: str) -> Any:
    """The attribute that shows a parameter broadcast to the batch shape, as torch's classes do."""
    return property(lambda self: self._broadcast(name))


def one_of(**choices: Any) -> dict[str, Any]:
    """The one that was given, of two forms of a parameter."""
    given = {name: value for name, value in choices.items() if value is not None}
    if len(given) != 1:
        raise ValueError(f"Either {' or '.join(choices)} must be given, but not both")
    return given


def where_above(bound: float, x: Tensor, formula: Callable[[Tensor], Tensor]) -> Tensor:
    """A moment that is infinite up to a bound. The formula never sees such an x: it would spoil gradients."""
    return torch.where(x <= bound, math.inf, formula(torch.where(x <= bound, bound + 1, x)))


class KernelDistribution(Distribution):
    """Kernels get the parameters unbroadcast, so a shared one and its gradient stay small."""

    arg_constraints: ClassVar[dict[str, Constraint]]
    # The infinite value, if any, at which a parameter stands for a limiting law.
    _limits: ClassVar[dict[str, float]] = {}
    # The constraints of what the kernels take. A user's subclass may declare other arg_constraints.
    _rules: ClassVar[dict[str, Constraint]] = {}
    _is_expanded = False
    _template: Tensor | None = None
    # What expand copies under torch.compile, which cannot list an object's attributes in every version.
    _copied: ClassVar[tuple[str, ...]] = ("_given", "_event_shape", "_validate_args", "_template")

    def __init_subclass__(cls) -> None:
        declared = cls.arg_constraints
        cls._rules = {**(declared if isinstance(declared, dict) else {}), **cls._rules}

    def __init__(
        self, given: dict[str, Any], validate_args: bool | None, event_shape: torch.Size = _NO_DIMS
    ) -> None:
        shapes, numbers = [], 0
        for name, value in given.items():
            if isinstance(value, Tensor):
                shapes.append(value.shape)
            else:
                given[name] = check_type(name, value)
                shapes.append(_NO_DIMS)
                numbers += 1
        self._given: dict[str, Any] = given
        if numbers == len(given):  # the default dtype and device, as they are now
            self._template = torch.empty(0)
        # Distribution.__init__ sets just these three, but would validate the broadcast parameters.
        self._event_shape = event_shape
        self._batch_shape = torch.Size(self._batch_shape_of(shapes))
        if validate_args is not None:
            self._validate_args = validate_args
        # A compiled graph cannot raise on its data; there an invalid element is NaN.
        if self._validate_args and not is_compiling():
            self._validate_parameters(given)

    def _batch_shape_of(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        if self._event_shape:
            dims = [self._rules[name].event_dim for name in self._given]
            shapes = [shape[: len(shape) - own] for shape, own in zip(shapes, dims, strict=True)]
        return broadcast_shape([*self._given], shapes)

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
        # A subclass's expand has set its own attributes by now.
        for name in self._copied if is_compiling() else vars(self).keys() - vars(new).keys():
            setattr(new, name, getattr(self, name))
        new._batch_shape = batch_shape
        new._is_expanded = self._is_expanded or batch_shape != self._batch_shape
        return new

    def __repr__(self) -> str:
        shown = (
            f"{name}: {value.shape if shape_of(value) else value}" for name, value in self._given.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    # Validation

    @classmethod
    @functools.cache
    def _check_of(cls, name: str) -> _validation.Check:
        return _validation.check_for(cls._rules[name], cls._limits.get(name))

    def _validate_parameters(self, given: dict[str, Any]) -> None:
        check_of, direct = self._check_of, is_unobserved([*given.values()])
        for name, value in given.items():
            if not check_of(name)(value, direct):
                finite = f"be finite or {self._limits[name]}" if name in self._limits else "be finite"
                expected = f"{finite} and satisfy the constraint {self._rules[name]}"
                raise _validation.refusal(f"parameter {name}", value, self, expected)

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError("The value argument to log_prob must be a Tensor")
        shape, event = value.shape, self._event_shape
        if event and shape[-len(event) :] != event:
            raise ValueError(
                f"value has shape {tuple(shape)}, but must end in the event shape {tuple(event)}"
            )
        if shape != self._batch_shape or event:
            self._shape_with(value)
        if not self._is_in_support(value, is_unobserved((value,))):
            raise _validation.refusal(
                "value argument", value, self, f"be within the support ({self.support})"
            )

    def _is_in_support(self, value: Tensor, direct: bool) -> bool:
        """Right for counts from 0 up. Other supports override it."""
        return _validation.is_count(value, direct)

    def _shape_with(self, value: Tensor) -> tuple[int, ...]:
        return broadcast_shape(
            ["the distribution", "value"], [self._batch_shape + self._event_shape, value.shape]
        )

    def _outcome(self, value: Tensor) -> Tensor:
        """The validated value, carrying any batch dimensions that the parameters lack."""
        if self._validate_args and not is_compiling():
            self._validate_sample(value)
        if self._is_expanded:
            value = value if isinstance(value, Tensor) else placed(value, **self._options())
            return value.expand(self._shape_with(value))
        return value

    # Parameters as tensors

    def _options(self) -> dict[str, Any]:
        """The dtype and device of samples and moments."""
        counts = [value for name, value in self._given.items() if self._rules[name].is_discrete]
        reals = [value for name, value in self._given.items() if not self._rules[name].is_discrete]
        if self._template is not None:
            reals = [self._template]
        return {"dtype": promoted_dtype(counts + reals, len(counts)), "device": self._device()}

    def _device(self) -> torch.device:
        return device_of(self._given.values()) if self._template is None else self._template.device

    def _tensor(self, name: str) -> Tensor:
        value = self._given[name]
        return value if isinstance(value, Tensor) else placed(value, **self._options())

    def _broadcast(self, name: str) -> Tensor:
        value = self._tensor(name)
        own = value.shape[value.ndim - self._rules[name].event_dim :]
        return value if value.shape == self._batch_shape + own else value.expand(self._batch_shape + own)

    def _double(self, name: str) -> Tensor:
        """A parameter for the moments and samplers, whose intermediate values can leave float32's range."""
        return placed(self._given[name], torch.float64, self._device())

    def _doubles(self) -> list[Tensor]:
        return [self._double(name) for name in self._given]

    def _rounded(self, value: Tensor) -> Tensor:
        return value.to(self._options()["dtype"])

    def _statistic(self, value: Tensor, own_shape: Sequence[int] = ()) -> Tensor:
        return self._rounded(value).expand((*self._batch_shape, *own_shape))

    def _keys(self, sample_shape: Sequence[int], own_shape: Sequence[int] = ()) -> Tensor:
        """What torch's generator gives each element, for a sampler to start from."""
        return torch.randint(2**53, (*sample_shape, *self._batch_shape, *own_shape), device=self._device())

    def _draw(
        self, sampler: Kernel, sample_shape: Sequence[int], *parameters: Tensor, own_shape: Sequence[int] = ()
    ) -> Tensor:
        """A float64 count for each element."""
        return sampler(self._keys(sample_shape, own_shape), *[value.detach() for value in parameters])
