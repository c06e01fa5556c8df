"""The negative Hessian at a point, in a form that does not depend on the parameters' units."""

from collections.abc import Callable

import torch
from torch import Tensor


def _flat(epsilon: float) -> float:
    """A strength below this may be rounding alone."""
    return float(epsilon**0.7)


def _unit_scales(sizes: Tensor) -> Tensor:
    return torch.where(sizes > torch.finfo(sizes.dtype).tiny ** 0.5, sizes.rsqrt(), 1)


class Curvature:
    """-H = S^-1 V diag(strengths) V' S^-1, where S scales its diagonal to ones. The weakest comes first."""

    def __init__(self, hessian: Tensor, epsilon: float) -> None:
        scales = _unit_scales(hessian.diagonal().abs())
        self.strengths, self.scaled_axes = torch.linalg.eigh(-hessian * scales * scales[:, None])
        self.axes = self.scaled_axes * scales[:, None]  # in columns, on the unconstrained scale
        self.flat = _flat(epsilon)
        self._log_scales = scales.log().sum()

    @property
    def is_peak(self) -> bool:
        return bool(self.strengths[0] > self.flat)

    def newton_step(self, gradient: Tensor) -> Tensor:
        """Uphill wherever the point is: it takes the size of each strength, and leaves a saddle."""
        slopes = gradient @ self.axes
        lengths = slopes / self.strengths.abs().clamp(min=self.flat)
        if self.strengths[0] < -(self.flat**0.5):
            lengths[0] += torch.ones_like(slopes[0]).copysign(slopes[0])
        step: Tensor = self.axes @ lengths
        return step

    def wide_axes(self) -> list[Tensor]:
        """Those along which one standard deviation moves a coordinate by more than 30."""
        return list(self.axes.mT[self.axes.abs().amax(0) * self.strengths.abs().rsqrt() > 30])

    def covariance_factor(self) -> tuple[Tensor, Tensor]:
        """At a peak: F with F F' = (-H)^-1, and its log determinant. F does not depend on the axes' signs."""
        factor = (self.axes * self.strengths.rsqrt()) @ self.scaled_axes.mT
        return factor, self._log_scales - self.strengths.log().sum() / 2


class ImplicitCurvature:
    """``Curvature``'s Newton step from Hessian-vector products alone, in linear memory."""

    _SWEEPS, _PROBES, _SADDLE_STEPS, _SOLVER_STEPS = 8, 4, 30, 1000

    def __init__(
        self, product: Callable[[Tensor], Tensor], epsilon: float, draw: Callable[[], Tensor]
    ) -> None:
        """``draw`` gives a standard normal vector."""
        self._product, self._epsilon, self._draw = product, epsilon, draw
        # Ruiz's equilibration, with each row's norm estimated from random probes. Nearly equal sizes make
        # that exact for a diagonal, and unequal ones keep a row from cancelling.
        self._scales = torch.ones_like(draw())
        for _ in range(self._SWEEPS):
            probes = [normal.sign() + normal / 8 for normal in (draw() for _ in range(self._PROBES))]
            norms = torch.stack([self._times(probe) for probe in probes]).square().mean(0).sqrt()
            self._scales = self._scales * _unit_scales(norms)

    def _times(self, vector: Tensor) -> Tensor:
        return -self._scales * self._product(self._scales * vector)

    def _solve(self, target: Tensor, steps: int) -> tuple[Tensor, Tensor | None]:
        """By conjugate gradients. Stops at a flat direction, and gives it too if it curves upwards."""
        solution, residual, direction = torch.zeros_like(target), target, target
        start = left = float(target @ target)
        flat = _flat(self._epsilon)
        for _ in range(steps):
            if left <= self._epsilon * start:
                break
            image, length = self._times(direction), float(direction @ direction)
            strength = float(direction @ image) / length
            stride = left / length / max(abs(strength), flat)
            solution = solution + stride * direction
            if not strength > flat:
                return solution, direction / length**0.5 if strength < -(flat**0.5) else None
            residual = residual - stride * image
            before, left = left, float(residual @ residual)
            direction = residual + left / before * direction
        return solution, None

    def newton_step(self, gradient: Tensor) -> Tensor:
        slopes = self._scales * gradient
        step = self._solve(slopes, self._SOLVER_STEPS)[0]
        # On a plane of symmetry the gradient never points at the way off a saddle.
        if (way_out := self._solve(self._draw(), self._SADDLE_STEPS)[1]) is not None:
            step = step + (way_out if way_out @ slopes >= 0 else -way_out)
        return self._scales * step

    def wide_axes(self) -> list[Tensor]:
        """The widest coordinate, under the rule of ``Curvature.wide_axes``."""
        widest = self._scales == self._scales.max()
        return [widest.to(self._scales)] if self._scales.max() > 30 else []
