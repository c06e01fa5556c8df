"""A log density over named, constrained parameters."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._extras import needing
from .curvature import Curvature
from .fit import LaplaceFit, Mode, seeded
from .importance import smooth
from .optimize import Search
from .parameters import Declaration, Parameters
from .target import LogDensity, Target


class Model:
    """``log_density`` takes one draw of the constrained parameters by name, and returns a scalar.

    ``parameters`` maps each name to a constraint, or to ``(constraint, shape)``. A function of the dict of
    earlier parameters may stand for the constraint. With ``shard_log_likelihood``, ``log_density`` is the
    prior alone, and each process of ``group`` adds its own shard's log likelihood.
    """

    def __init__(
        self,
        log_density: LogDensity,
        parameters: Mapping[str, Declaration],
        shard_log_likelihood: LogDensity | None = None,
        group: Any = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        device = torch.get_default_device() if device is None else torch.device(device)
        self._parameters = Parameters(parameters, dtype, device)
        self._target = Target(self._parameters, log_density, shard_log_likelihood, group)

    @classmethod
    def from_pyro(cls, model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Model":
        """The joint density of ``model(*args, **kwargs)`` over its latent sites, in float64."""
        with needing("pyro", "Model.from_pyro"):
            from .from_pyro import describe

        log_density, parameters, device = describe(model, args, kwargs)
        return cls(log_density, parameters, device=device)

    @property
    def size(self) -> int:
        """The length of the unconstrained vector."""
        return self._parameters.size

    def constrain(self, u: Tensor) -> dict[str, Tensor]:
        """The parameters of an unconstrained vector, or of a batch of them."""
        return self._parameters.constrain(self._parameters.vector(u))

    def unconstrain(self, values: Mapping[str, Any]) -> Tensor:
        return self._parameters.unconstrain(values)

    def log_prob(self, u: Tensor, jacobian: bool = True) -> Tensor:
        """The log density at an unconstrained vector. With ``jacobian`` it is a density over such vectors."""
        return self._target.total(self._target.local(self._point(u), jacobian))

    def log_prob_grad(self, u: Tensor, jacobian: bool = True) -> tuple[Tensor, Tensor]:
        """``log_prob`` and its gradient."""
        return self._target.value_and_gradient(self._point(u), jacobian)

    def hessian(self, u: Tensor, jacobian: bool = True) -> Tensor:
        """The exact Hessian of ``log_prob``."""
        return self._target.hessian(self._point(u), jacobian)

    def optimize(
        self,
        jacobian: bool = False,
        init: Mapping[str, Any] | Tensor | None = None,
        seed: int | None = None,
        max_iterations: int = 2000,
    ) -> Mode:
        """The mode on the constrained scale, or with ``jacobian`` on the unconstrained one.

        ``init`` has values for some or all of the parameters, or is an unconstrained vector.
        """
        return self._optimize(jacobian, init, self._generator(seed), max_iterations)

    def laplace(
        self, draws: int = 4000, jacobian: bool = True, mode: Mode | None = None, seed: int | None = None
    ) -> LaplaceFit:
        """Draws from the normal approximation on the unconstrained scale, with their importance weights."""
        if draws < 1:
            raise ValueError(f"draws must be at least 1, not {draws}")
        generator = self._generator(seed)
        normal = self._parameters.tensor(
            torch.randn(draws, self.size, generator=generator, dtype=torch.float64, device="cpu")
        )
        mode = mode or self._optimize(jacobian, None, generator, 2000)
        factor, log_determinant = self._curvature_at(mode, jacobian).covariance_factor()

        unconstrained = mode.unconstrained + normal @ factor.mT
        log_q = -(normal.square().sum(-1) + self.size * math.log(2 * math.pi)) / 2 - log_determinant
        log_p = self._target.values(unconstrained, jacobian=True).nan_to_num(-math.inf, math.inf, -math.inf)
        if not log_p.max().isfinite():
            raise RuntimeError(
                "the log density is infinite at a draw, or rejects them all: check the model and its "
                "constraints"
            )
        log_ratios, pareto_k = smooth(log_p - log_q)
        if not pareto_k <= 0.7:
            warnings.warn(
                f"Pareto k is {pareto_k:.2f}, above 0.7: the importance weights cannot be trusted to "
                "correct this approximation. Take more draws, reparameterise the model, or use MCMC.",
                stacklevel=2,
            )
        with torch.no_grad():
            values = self.constrain(unconstrained)
        return LaplaceFit(mode, factor @ factor.mT, values, log_p, log_q, log_ratios, pareto_k)

    def _point(self, u: Tensor) -> Tensor:
        if (point := self._parameters.vector(u)).ndim != 1:
            raise ValueError(f"u must be one vector of shape ({self.size},), not {tuple(point.shape)}")
        return point

    def _generator(self, seed: int | None) -> torch.Generator:
        """Every process takes the first one's seed."""
        own = seeded(seed).initial_seed() % 2**63 * self._target.is_first
        return seeded(int(self._target.total(torch.tensor(own, device=self._parameters.device))))

    def _optimize(self, jacobian: bool, init: Any, generator: torch.Generator, max_iterations: int) -> Mode:
        point = Search(self._target, jacobian, generator).run(init, max_iterations)
        with torch.no_grad():
            return Mode(
                self.constrain(point.u.clone()), point.u, self._parameters.tensor(point.value), jacobian
            )

    def _curvature_at(self, mode: Mode, jacobian: bool) -> Curvature:
        if mode.jacobian != jacobian:
            raise ValueError(
                f"the mode was found with jacobian={mode.jacobian}, but laplace has jacobian={jacobian}: "
                f"pass optimize(jacobian={jacobian}), or leave the mode out"
            )
        value, gradient = self.log_prob_grad(mode.unconstrained, jacobian)
        hessian = self.hessian(mode.unconstrained, jacobian)
        if not hessian.isfinite().all():
            faulty = self._parameters.along((~hessian.isfinite()).any(-1).to(hessian))
            raise RuntimeError(
                f"the Hessian is not finite in {faulty}: the log density must be twice differentiable at "
                "its mode"
            )
        curvature = Curvature(hessian, self._target.noise(0))
        if not curvature.is_peak:
            flat = curvature.scaled_axes[:, curvature.strengths <= curvature.flat].square().sum(-1).sqrt()
            raise RuntimeError(
                "the Hessian is not negative definite: the log density is flat along "
                f"{self._parameters.along(flat)}. Add a prior, or remove a redundant parameter"
            )
        if gradient @ curvature.newton_step(gradient) > max(1e-2, 100 * self._target.noise(value.item())):
            raise ValueError(
                "the mode is not a mode of this model: pass the result of its optimize, or leave the mode out"
            )
        return curvature
