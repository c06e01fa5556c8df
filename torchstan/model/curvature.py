"""The negative Hessian at a point, in a form that does not depend on the parameters' units."""

import torch
from torch import Tensor


class Curvature:
    """-H = S^-1 V diag(strengths) V' S^-1, where S scales its diagonal to ones. The weakest comes first."""

    def __init__(self, hessian: Tensor, epsilon: float) -> None:
        diagonal = hessian.diagonal().abs()
        scales = torch.where(diagonal > torch.finfo(hessian.dtype).tiny ** 0.5, diagonal.rsqrt(), 1)
        self.strengths, self.scaled_axes = torch.linalg.eigh(-hessian * scales * scales[:, None])
        self.axes = self.scaled_axes * scales[:, None]  # in columns, on the unconstrained scale
        self.flat = epsilon**0.7  # a strength below this may be rounding alone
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

    def covariance_factor(self) -> tuple[Tensor, Tensor]:
        """At a peak: F with F F' = (-H)^-1, and its log determinant. F does not depend on the axes' signs."""
        factor = (self.axes * self.strengths.rsqrt()) @ self.scaled_axes.mT
        return factor, self._log_scales - self.strengths.log().sum() / 2
