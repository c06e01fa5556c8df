"""Finds a mode by L-BFGS and Newton steps, or says why there is none."""

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .curvature import Curvature, ImplicitCurvature
from .target import Target

_LARGEST_DENSE = 2000  # beyond it a dense Hessian costs more than all else
_STARTS, _NEWTON_STEPS, _IDLE_STEPS, _HISTORY = 100, 100, 8, 20


class Point(NamedTuple):
    u: Tensor
    value: float
    gradient: Tensor

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.value) and bool(self.gradient.isfinite().all())


class Search:
    def __init__(self, target: Target, jacobian: bool, generator: torch.Generator) -> None:
        self.target, self.jacobian, self.parameters = target, jacobian, target.parameters
        self._generator = generator

    def _random(self, law: Callable[..., Tensor]) -> Tensor:
        return self.parameters.tensor(
            law(self.parameters.size, generator=self._generator, dtype=torch.float64, device="cpu")
        )

    def at(self, u: Tensor) -> Point:
        value, gradient = self.target.value_and_gradient(u, self.jacobian, may_reject=True)
        return Point(u, value.item(), gradient)

    def run(self, init: Mapping[str, Any] | Tensor | None, max_iterations: int) -> Point:
        start = self._start(init)
        point, _ = self._lbfgs(start, max_iterations, tolerance=1e4)
        directions = [point.u - start.u, point.gradient]
        try:
            point, converged, flattest = self._newton(point, min(_NEWTON_STEPS, max_iterations))
            directions += flattest
        except NotImplementedError:  # the model has no second derivatives
            point, converged = self._lbfgs(point, max_iterations, tolerance=1)
        for direction in directions:
            self._refuse_runaway(point, direction)
        if not converged:
            self._refuse_unconverged(point)
        return point

    def _start(self, init: Mapping[str, Any] | Tensor | None) -> Point:
        """Near zero, but off any symmetry there; then further and further out."""
        self.target.last_rejection, tried = None, None
        for radius in torch.logspace(-1, 1, _STARTS).tolist():
            u = (self._random(torch.rand) * 2 - 1) * radius
            if init is not None:
                u = (
                    self.parameters.unconstrain(init, u)
                    if isinstance(init, Mapping)
                    else self.parameters.vector(init)
                )
            if tried is not None and torch.equal(u, tried):
                break
            if (point := self.at(tried := u.detach().clone())).is_finite:
                self._refuse_hidden_dependence(point)
                return point
        rejection = self.target.last_rejection
        raise RuntimeError(
            "found no start with a finite log density and gradient: check the model and its constraints, "
            "or pass an init strictly inside them" + (f". The model said: {rejection}" if rejection else "")
        ) from rejection

    def _refuse_hidden_dependence(self, point: Point) -> None:
        """A density that goes through ``item()`` has no gradient, and any start would pass for its mode."""
        value, gradient = self.target.value_and_gradient(point.u, jacobian=False)
        hidden = (gradient == 0).to(gradient)
        if hidden.any():
            moved, slopes = self.target.value_and_gradient(point.u + 1e-3 * hidden, False, may_reject=True)
            if abs(moved - value) > 100 * self.target.noise(value.item()) and not (slopes * hidden).any():
                raise ValueError(
                    f"the log density changes with {self.parameters.along(hidden)} but has no gradient "
                    "there, so it is not built from its parameters by torch: avoid item(), detach() and "
                    "NumPy"
                )

    def _line_search(self, point: Point, direction: Tensor, may_grow: bool) -> Point | None:
        """Bisects for a step with enough gain and, if it may grow, an eased slope: Wolfe's conditions."""
        slope, noise = float(point.gradient @ direction), self.target.noise(point.value)
        low, high, step, best = 0.0, math.inf, 1.0, None
        for _ in range(60):
            trial = self.at(point.u + step * direction)
            if trial.is_finite and trial.value >= point.value + 1e-4 * step * slope - noise * (step == 1):
                if not may_grow or float(trial.gradient @ direction) <= 0.9 * slope:
                    return trial
                low, best = step, trial
            else:
                high = step
            step = 4 * step if high == math.inf else (low + high) / 2 if low else high / 4
        return best

    def _lbfgs(self, point: Point, iterations: int, tolerance: float) -> tuple[Point, bool]:
        """Stops where the gain that it expects, and the last, are within ``tolerance`` roundings."""
        history: collections.deque[tuple[Tensor, Tensor, Tensor]] = collections.deque(maxlen=_HISTORY)
        gain = math.inf
        for _ in range(iterations):
            direction, weights = point.gradient, []
            for move, change, product in reversed(history):
                weights.append(move @ direction / product)
                direction = direction - weights[-1] * change
            if history:
                direction = direction * (history[-1][2] / history[-1][1].square().sum())
            else:
                direction = direction / direction.abs().max().clamp(min=1)
            for move, change, product in history:
                direction = direction + (weights.pop() - change @ direction / product) * move

            expected, enough = float(point.gradient @ direction), tolerance * self.target.noise(point.value)
            if expected == 0 or max(expected, gain) <= enough:
                return point, True
            if (
                following := self._line_search(point, direction, may_grow=True)
            ) is None or not following.value > point.value:
                return point, expected <= 1e3 * enough
            move, change = following.u - point.u, point.gradient - following.gradient
            if (product := move @ change) > 0:
                history.append((move, change, product))
            point, gain = following, following.value - point.value
        return point, False

    def _curvature(self, u: Tensor) -> Curvature | ImplicitCurvature | None:
        epsilon = self.target.noise(0)
        if len(u) > _LARGEST_DENSE:
            product = self.target.hessian_product(u, self.jacobian)
            return ImplicitCurvature(product, epsilon, lambda: self._random(torch.randn))
        hessian = self.target.hessian(u, self.jacobian)
        return Curvature(hessian, epsilon) if hessian.isfinite().all() else None

    def _newton(self, point: Point, steps: int) -> tuple[Point, bool, list[Tensor]]:
        """Also gives the directions along which the last point may be no peak.

        A large total hides gains that its gradient still shows, so the steps go on while the gain that they
        expect keeps falling.
        """
        flattest: list[Tensor] = []
        least, idle = math.inf, 0
        for _ in range(steps):
            curvature = self._curvature(point.u)
            if curvature is None or not (step := curvature.newton_step(point.gradient)).isfinite().all():
                break
            flattest = [step, *(sign * axis for sign in (1, -1) for axis in curvature.wide_axes())]
            expected, noise = float(point.gradient @ step), self.target.noise(point.value)
            following = self._line_search(point, step, may_grow=False)
            gain = -math.inf if following is None else following.value - point.value
            point = following or point
            idle = idle + 1 if gain <= noise and expected > 0.9 * least else 0
            least = min(least, expected) if gain <= noise else math.inf
            if gain <= noise and (expected <= 1e-9 or following is None or idle == _IDLE_STEPS):
                return point, expected <= max(1e-6, 10 * noise), flattest
        return point, False, flattest

    def _refuse_runaway(self, point: Point, direction: Tensor) -> None:
        """If the density falls on the way back but not further on, the point only looks like a peak."""
        if not direction.any():
            return
        direction, distance = direction / direction.abs().max(), point.u.abs().max().item()

        def change(length: float) -> float:
            return self.target.value(point.u + length * direction, self.jacobian) - point.value

        noise = 10 * self.target.noise(point.value)
        # The way out may curve, and a straight line then loses a little.
        if not all(change(length) >= -max(1e-6, noise) for length in (2, 8)):
            return
        if any(self.at(point.u + length * direction).gradient @ direction < -1e-3 for length in (2, 8)):
            return  # a fall that the total's rounding hid
        fall = -max(1e-3, 100 * noise)
        ahead = torch.logspace(
            1, math.log10(2 * distance + 40), 12, dtype=torch.float64, device="cpu"
        ).tolist()
        if any(change(length) < fall for length in ahead):  # a wide peak
            return
        if any(not change(-length) > fall for length in (distance / 2, distance, distance + 20)):
            raise self._no_maximum(direction)

    def _refuse_unconverged(self, point: Point) -> None:
        is_far = point.u.abs() > torch.where(self.parameters.is_bounded(), 30, 1e12)
        if is_far.any():
            raise self._no_maximum(is_far.to(point.u))
        raise RuntimeError(
            "the optimiser did not converge: the log density is still steep in "
            f"{self.parameters.along(point.gradient)}. It must be smooth and free of randomness, and "
            "constraints must cover every bound. If so, pass a better init or a larger max_iterations"
        )

    def _no_maximum(self, direction: Tensor) -> RuntimeError:
        return RuntimeError(
            f"the maximum is on a boundary or at infinity, along {self.parameters.along(direction)}: add a "
            "prior that keeps it inside, or fix that parameter"
            + ("" if self.jacobian else ", or try jacobian=True")
        )
