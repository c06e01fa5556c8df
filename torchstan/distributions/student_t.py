"""Student's t distribution, in one dimension and in several."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import functional, special
from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape, shape_of, working_dtype
from .._engine.masking import safe_from_autocast
from .._engine.modes import is_all_true
from ..functional import cdfs
from ..functional.student_t import log_density_at_centre
from ._base import KernelDistribution, one_of, parameter, where_above
from ._cdf import Univariate
from ._validation import is_finite

__all__ = ["MultivariateStudentT", "StudentT"]

_quantile = Kernel("student_t_quantile", "value", "df", "loc", "scale")
_sampler = Kernel("student_t_rng", "key", "df", "loc", "scale")
_normal_coordinate = Kernel("normal_coordinate_rng", "key", "position")
_root_of_stretch = Kernel("student_t_stretch_rng", "key", "df")
_from_draws = Kernel("multi_student_t_from_draws", "unit", "direction", "root", "loc")


class _Student(KernelDistribution):
    """What holds in any dimension. An infinite ``df`` is the normal distribution."""

    has_rsample = True
    _limits = {"df": math.inf}

    df = parameter("df")
    loc = parameter("loc")

    def _is_in_support(self, value: Tensor, direct: bool) -> bool:
        return is_finite(value, direct) or is_all_true(~value.isnan())

    def _log_scale(self) -> Tensor:
        raise NotImplementedError

    def _squared_scales(self) -> Tensor:
        raise NotImplementedError

    def _freedom(self) -> tuple[Tensor, Tensor]:
        """Where ``df`` is infinite, and ``df`` with 1 there, which keeps NaN out of the gradients."""
        df = self._double("df")
        return df == math.inf, torch.where(df == math.inf, 1, df)

    def _per_event(self, value: Tensor) -> Tensor:
        return value.unsqueeze(-1) if self.event_shape else value

    @property
    def mode(self) -> Tensor:
        return self._statistic(self._double("loc"), self.event_shape)

    @property
    def mean(self) -> Tensor:
        return self._statistic(
            torch.where(self._per_event(self._double("df")) > 1, self._double("loc"), math.nan),
            self.event_shape,
        )

    @property
    def variance(self) -> Tensor:
        df = self._per_event(self._double("df"))
        variance = where_above(2, df, lambda df: self._squared_scales() * (1 + 2 / (df - 2)))
        return self._statistic(torch.where(df > 1, variance, math.nan), self.event_shape)

    def entropy(self) -> Tensor:
        (is_normal, df), dimension = self._freedom(), math.prod(self.event_shape)
        decay = torch.where(
            is_normal, dimension / 2, (df + dimension) / 2 * special.digamma_diff(df / 2, dimension / 2)
        )
        return self._statistic(
            decay - log_density_at_centre(dimension, self._log_scale(), self._double("df"))
        )


class StudentT(_Student, Univariate):
    """``loc + scale * t``, where t has ``df`` degrees of freedom. Stan's ``student_t``."""

    _tails = cdfs.STUDENT_T
    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    scale = parameter("scale")

    def __init__(
        self, df: Argument, loc: Argument = 0.0, scale: Argument = 1.0, validate_args: bool | None = None
    ) -> None:
        super().__init__({"df": df, "loc": loc, "scale": scale}, validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        return functional.student_t_lpdf(self._outcome(value), *self._given.values())

    def _quantile(self, p: Tensor) -> Tensor:
        return _quantile(p, *self._given.values())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._rounded(_sampler(self._keys(sample_shape), *self._doubles()))

    def _log_scale(self) -> Tensor:
        return self._double("scale").log()

    def _squared_scales(self) -> Tensor:
        return self._double("scale").square()


class MultivariateStudentT(_Student):
    """Stan's ``multi_student_t``, with Pyro's arguments. Give the scale matrix or its Cholesky factor.

    As in Pyro, ``covariance_matrix`` is the scale matrix; the covariance is ``df / (df - 2)`` times it.
    """

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real_vector,
        "scale_tril": constraints.lower_cholesky,
    }
    _rules = {"scale_matrix": constraints.positive_definite}
    support = constraints.real_vector

    def __init__(
        self,
        df: Argument,
        loc: Tensor,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
        *,
        scale_matrix: Tensor | None = None,
    ) -> None:
        scale = one_of(scale_tril=scale_tril, scale_matrix=scale_matrix)
        ((name, matrix),) = scale.items()
        if not (event := shape_of(loc)[-1:]):
            raise ValueError("loc must have shape (..., K), but has no dimensions")
        if (square := shape_of(matrix))[-2:] != (*event, *event):
            raise ValueError(
                f"{name} must have shape (..., {event[0]}, {event[0]}) to match loc, not {tuple(square)}"
            )
        super().__init__({"df": df, "loc": loc, **scale}, validate_args, torch.Size(event))

    @staticmethod
    def infer_shapes(
        df: tuple[int, ...],
        loc: tuple[int, ...],
        scale_tril: tuple[int, ...] = (),
        scale_matrix: tuple[int, ...] = (),
    ) -> tuple[tuple[int, ...], ...]:
        return broadcast_shape(
            ("df", "loc", "the scale"), (df, loc[:-1], (scale_tril or scale_matrix)[:-2])
        ), loc[-1:]

    def log_prob(self, value: Tensor) -> Tensor:
        by_factor = "scale_tril" in self._given
        lpdf = functional.multi_student_t_cholesky_lpdf if by_factor else functional.multi_student_t_lpdf
        return lpdf(self._outcome(value), *self._given.values())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """csrc/ops/samplers.h has the steps."""
        dtype, device = self._options().values()
        working, size = safe_from_autocast(working_dtype(dtype), device), self.event_shape[0]
        keys, df = self._keys(sample_shape, (1,)), self._double("df").unsqueeze(-1)
        root = _root_of_stretch(keys, df).to(working)
        normal = _normal_coordinate(keys, torch.arange(1, size + 1, dtype=working, device=device))
        factor = self._factor()
        unit = factor.detach().abs().amax(-1)
        factor = (factor / unit.unsqueeze(-1)).to(working)
        direction = (
            normal @ factor.mT if factor.ndim == 2 else torch.einsum("...ij,...j->...i", factor, normal)
        )
        return _from_draws(unit, direction, root, self._tensor("loc")).to(dtype)

    def _factor(self) -> Tensor:
        if "scale_tril" in self._given:
            return self._double("scale_tril").tril()
        factor: Tensor = torch.linalg.cholesky(self._double("scale_matrix"))
        return factor

    def _log_scale(self) -> Tensor:
        return self._factor().diagonal(dim1=-2, dim2=-1).log().sum(-1)

    def _squared_scales(self) -> Tensor:
        return self._factor().square().sum(-1)

    def _matrix(self, value: Tensor) -> Tensor:
        return self._statistic(value, self.event_shape * 2)

    @property
    def scale_tril(self) -> Tensor:
        return self._broadcast("scale_tril") if "scale_tril" in self._given else self._matrix(self._factor())

    @property
    def scale_matrix(self) -> Tensor:
        if "scale_matrix" in self._given:
            return self._broadcast("scale_matrix")
        factor = self._factor()
        return self._matrix(factor @ factor.mT)

    covariance_matrix = scale_matrix

    @property
    def precision_matrix(self) -> Tensor:
        return self._matrix(torch.cholesky_inverse(self._factor()))
