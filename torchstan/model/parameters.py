"""Named, constrained parameters as one flat unconstrained vector."""

import dataclasses
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to
from torch.distributions.constraints import Constraint, corr_cholesky, independent, positive_definite
from torch.distributions.transforms import IndependentTransform, identity_transform

from ..transforms import CorrCholeskyTransform, CorrMatrixTransform, CovMatrixTransform

# Gives a constraint from one draw of the parameters that were declared earlier.
Rule = Callable[[dict[str, Tensor]], Constraint]
Declaration = Constraint | Rule | tuple[Constraint | Rule, Sequence[int]]


def bijection(constraint: Constraint) -> Transform:
    """``biject_to``, but torch's and Pyro's correlation and covariance constraints get our transforms too."""
    if isinstance(constraint, independent):
        return IndependentTransform(
            bijection(constraint.base_constraint), constraint.reinterpreted_batch_ndims
        )
    if isinstance(constraint, type(corr_cholesky)):
        return CorrCholeskyTransform()
    if isinstance(constraint, type(positive_definite)):
        return CovMatrixTransform()
    pyros = sys.modules.get("pyro.distributions.constraints")  # without it, nobody holds one of Pyro's
    if pyros and isinstance(constraint, type(pyros.corr_matrix)):
        return CorrMatrixTransform()
    transform: Transform = biject_to(constraint)
    return transform


def element_names(name: str, shape: Sequence[int]) -> list[str]:
    indices = torch.ones(tuple(shape), device="cpu").nonzero().tolist()
    return [f"{name}{index}" if index else name for index in indices]


@dataclasses.dataclass(frozen=True)
class _Parameter:
    name: str
    constraint: Constraint
    transform: Transform
    shape: torch.Size
    free_shape: torch.Size
    rule: Rule | None

    def given(self, earlier: dict[str, Tensor]) -> "_Parameter":
        if self.rule is None:
            return self
        constraint = self.rule(dict(earlier))
        return dataclasses.replace(self, constraint=constraint, transform=bijection(constraint))

    @property
    def is_bounded(self) -> bool:
        """Whether a transform stands between it and its coordinates."""
        return bool(getattr(self.transform, "base_transform", self.transform) != identity_transform)

    def constrain(self, free: Tensor) -> Tensor:
        value: Tensor = self.transform(free) if self.is_bounded else free
        if self.rule is None:
            return value
        return torch.where(self.constraint.check(value).all(), value, math.nan)  # bounds may have crossed

    @staticmethod
    def declare(
        name: str, declaration: Declaration, earlier: Callable[[], dict[str, Tensor]]
    ) -> "_Parameter":
        constraint, shape = declaration if isinstance(declaration, tuple) else (declaration, ())
        rule = None
        if callable(constraint) and not isinstance(constraint, (Constraint, type)):
            rule, constraint = constraint, constraint(earlier())
        if not isinstance(constraint, Constraint):
            raise TypeError(
                f"{name} must be declared by a constraint or a function that gives one, alone or with a "
                f"shape, not {declaration!r}"
            )
        if constraint.is_discrete:
            raise ValueError(
                f"{name} is discrete, and only continuous parameters can be fitted: sum it out of the model"
            )
        size = torch.Size([shape] if isinstance(shape, int) else shape)
        if len(size) < constraint.event_dim:
            raise ValueError(
                f"{name} needs a shape of {constraint.event_dim} or more dimensions: declare it as "
                "(constraint, shape)"
            )
        transform = bijection(constraint)
        # Bounds with dimensions of their own give the parameter those.
        free_shape = torch.Size(transform.inverse_shape(size))
        return _Parameter(
            name, constraint, transform, torch.Size(transform.forward_shape(free_shape)), free_shape, rule
        )


class Parameters:
    def __init__(
        self, declarations: Mapping[str, Declaration], dtype: torch.dtype, device: torch.device
    ) -> None:
        self.dtype, self.device = dtype, device
        self._parameters: list[_Parameter] = []
        self._sizes: list[int] = []
        for name, declaration in declarations.items():
            parameter = _Parameter.declare(name, declaration, self._values_at_zero)
            self._parameters.append(parameter)
            self._sizes.append(math.prod(parameter.free_shape))
        self.size = sum(self._sizes)
        self._has_rules = any(parameter.rule for parameter in self._parameters)
        if self.size == 0:
            raise ValueError("the model has no free parameter: declare at least one")

    def tensor(self, value: Any) -> Tensor:
        return torch.as_tensor(value, dtype=self.dtype, device=self.device)

    def vector(self, u: Any) -> Tensor:
        vector: Tensor = torch.atleast_1d(self.tensor(u))
        if vector.shape[-1] != self.size:
            raise ValueError(f"u must have shape (..., {self.size}), not {tuple(vector.shape)}")
        return vector

    def _values_at_zero(self) -> dict[str, Tensor]:
        return self.constrain_with_jacobian(self.tensor(0).expand(sum(self._sizes)), False)[0]

    def constrain_with_jacobian(self, u: Tensor, jacobian: bool) -> tuple[dict[str, Tensor], Tensor]:
        """The values of one draw, and its log Jacobian or 0."""
        values: dict[str, Tensor] = {}
        terms = []
        for declared, piece in zip(self._parameters, u.split_with_sizes(self._sizes, -1), strict=True):
            parameter, shape = declared.given(values), u.shape[:-1] + declared.free_shape
            free = piece if piece.shape == shape else piece.reshape(shape)
            value = values[parameter.name] = parameter.constrain(free)
            if jacobian and parameter.is_bounded:
                term = parameter.transform.log_abs_det_jacobian(free, value)
                terms.append(term.sum() if term.ndim else term)
        return values, sum(terms[1:], terms[0]) if terms else u.new_zeros(())

    def constrain(self, u: Tensor) -> dict[str, Tensor]:
        def one(draw: Tensor) -> dict[str, Tensor]:
            return self.constrain_with_jacobian(draw, False)[0]

        if u.ndim == 1 or not self._has_rules:
            return one(u)
        rows = u.flatten(0, -2)
        try:
            columns = torch.vmap(one, chunk_size=256)(rows)
        except RuntimeError:  # a rule branches on its values
            each = [one(row) for row in rows]
            columns = {name: torch.stack([values[name] for values in each]) for name in each[0]}
        return {name: column.unflatten(0, u.shape[:-1]) for name, column in columns.items()}

    def unconstrain(self, values: Mapping[str, Any], otherwise: Tensor | None = None) -> Tensor:
        """A parameter that has no value takes its part of the vector ``otherwise``."""
        names = [parameter.name for parameter in self._parameters]
        if values.keys() - names or (otherwise is None and len(values) != len(names)):
            raise ValueError(f"the model's parameters are {names}, but the values are for {list(values)}")
        tensors = {name: self.tensor(value) for name, value in values.items()}
        if self._has_rules and any(
            tensors[p.name].ndim > len(p.shape) for p in self._parameters if p.name in tensors
        ):
            rows = zip(*tensors.values(), strict=True)
            return torch.stack([self.unconstrain(dict(zip(tensors, row, strict=True))) for row in rows])
        flat, earlier = [], dict[str, Tensor]()
        for position, declared in enumerate(self._parameters):
            parameter = declared.given(earlier)
            if otherwise is None or parameter.name in tensors:
                earlier[parameter.name] = tensors[parameter.name]
                flat.append(self._free(parameter, tensors[parameter.name]))
            else:
                flat.append(otherwise.split(self._sizes)[position])
                earlier[parameter.name] = parameter.constrain(flat[-1].reshape(parameter.free_shape))
        return torch.cat(flat, -1)

    def _free(self, parameter: _Parameter, value: Tensor) -> Tensor:
        batch = value.shape[: value.ndim - len(parameter.shape)]
        if batch + parameter.shape != value.shape:
            raise ValueError(
                f"{parameter.name} must have shape {tuple(parameter.shape)}, not {tuple(value.shape)}"
            )
        if not parameter.constraint.check(value).all():
            raise ValueError(f"{parameter.name} must satisfy the constraint {parameter.constraint}")
        free: Tensor = parameter.transform.inv(value)
        return free.reshape(*batch, math.prod(parameter.free_shape))

    def is_bounded(self) -> Tensor:
        """For each coordinate, whether a transform stands between it and its parameter."""
        flags = [p.is_bounded for p in self._parameters]
        return torch.tensor(flags).repeat_interleave(torch.tensor(self._sizes)).to(self.device)

    def along(self, direction: Tensor) -> str:
        """Names the main coordinates of a direction."""
        names = [
            element if p.shape == p.free_shape else p.name
            for p in self._parameters
            for element in element_names(p.name, p.free_shape)
        ]
        is_main = (direction.abs() >= 0.1 * direction.abs().max()).tolist()
        main = list(dict.fromkeys(name for name, chosen in zip(names, is_main, strict=True) if chosen))
        return ", ".join(main[:8]) + (f" and {len(main) - 8} more" if len(main) > 8 else "")
