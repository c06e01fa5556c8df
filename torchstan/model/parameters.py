"""Named, constrained parameters as one flat unconstrained vector."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to
from torch.distributions.constraints import Constraint, corr_cholesky, independent
from torch.distributions.transforms import IndependentTransform, identity_transform

from ..transforms import CorrCholeskyTransform, CorrMatrixTransform

Declaration = Constraint | tuple[Constraint, Sequence[int]]


def bijection(constraint: Constraint) -> Transform:
    """``biject_to``, but torch's and Pyro's correlation constraints get our transforms too."""
    if isinstance(constraint, independent):
        return IndependentTransform(
            bijection(constraint.base_constraint), constraint.reinterpreted_batch_ndims
        )
    if isinstance(constraint, type(corr_cholesky)):
        return CorrCholeskyTransform()
    pyros = sys.modules.get("pyro.distributions.constraints")  # without it, nobody holds one of Pyro's
    if pyros and isinstance(constraint, type(pyros.corr_matrix)):
        return CorrMatrixTransform()
    transform: Transform = biject_to(constraint)
    return transform


def element_names(name: str, shape: Sequence[int]) -> list[str]:
    indices = torch.ones(tuple(shape), device="cpu").nonzero().tolist()
    return [f"{name}{index}" if index else name for index in indices]


@dataclass(frozen=True)
class _Parameter:
    name: str
    constraint: Constraint
    transform: Transform
    shape: torch.Size
    free_shape: torch.Size

    @staticmethod
    def declare(name: str, declaration: Declaration) -> "_Parameter":
        constraint, shape = declaration if isinstance(declaration, tuple) else (declaration, ())
        if not isinstance(constraint, Constraint):
            raise TypeError(
                f"{name} must be declared by a constraint or by (constraint, shape), not {declaration!r}"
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
            name, constraint, transform, torch.Size(transform.forward_shape(free_shape)), free_shape
        )


class Parameters:
    def __init__(
        self, declarations: Mapping[str, Declaration], dtype: torch.dtype, device: torch.device
    ) -> None:
        self._parameters = [_Parameter.declare(*item) for item in declarations.items()]
        self._sizes = [math.prod(parameter.free_shape) for parameter in self._parameters]
        self.size, self.dtype, self.device = sum(self._sizes), dtype, device
        if self.size == 0:
            raise ValueError("the model has no free parameter: declare at least one")

    def tensor(self, value: Any) -> Tensor:
        return torch.as_tensor(value, dtype=self.dtype, device=self.device)

    def vector(self, u: Any) -> Tensor:
        vector: Tensor = torch.atleast_1d(self.tensor(u))
        if vector.shape[-1] != self.size:
            raise ValueError(f"u must have shape (..., {self.size}), not {tuple(vector.shape)}")
        return vector

    def _pieces(self, u: Tensor) -> list[tuple[_Parameter, Tensor]]:
        pieces = zip(self._parameters, u.split(self._sizes, -1), strict=True)
        return [
            (parameter, piece.reshape(u.shape[:-1] + parameter.free_shape)) for parameter, piece in pieces
        ]

    def constrain(self, u: Tensor) -> dict[str, Tensor]:
        return {parameter.name: parameter.transform(free) for parameter, free in self._pieces(u)}

    def log_jacobian(self, u: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        """Of one draw."""
        terms = [p.transform.log_abs_det_jacobian(free, values[p.name]).sum() for p, free in self._pieces(u)]
        return torch.stack(terms).sum()

    def unconstrain(self, values: Mapping[str, Any], otherwise: Tensor | None = None) -> Tensor:
        """A parameter that has no value takes its part of the vector ``otherwise``."""
        names = [parameter.name for parameter in self._parameters]
        if values.keys() - names or (otherwise is None and len(values) != len(names)):
            raise ValueError(f"the model's parameters are {names}, but the values are for {list(values)}")
        pieces = [] if otherwise is None else otherwise.split(self._sizes)
        flat = [
            self._free(p, values[p.name]) if p.name in values else pieces[i]
            for i, p in enumerate(self._parameters)
        ]
        return torch.cat(flat, -1)

    def _free(self, parameter: _Parameter, given: Any) -> Tensor:
        value = self.tensor(given)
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
        flags = [
            getattr(p.transform, "base_transform", p.transform) != identity_transform
            for p in self._parameters
        ]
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
