"""The Dirichlet-multinomial distribution."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import functional
from .._engine import Argument
from .._engine.arguments import broadcast_shape, shape_of
from .._engine.dirichlet_multinomial import count_totals
from ._base import KernelDistribution, parameter
from ._validation import check_interval, holds
from .beta_binomial import beta_binomial_sampler, rounded_down

__all__ = ["DirichletMultinomial"]


class DirichletMultinomial(KernelDistribution):
    """Counts of ``total_count`` trials over K categories, whose chances are Dirichlet(concentration).

    As in Pyro's class, ``log_prob`` takes the number of trials from the value, which may sum to less than
    ``total_count``. ``is_sparse`` changes nothing.
    """

    arg_constraints = {
        "concentration": constraints.independent(constraints.positive, 1),
        "total_count": constraints.nonnegative_integer,
    }

    concentration = parameter("concentration")
    total_count = parameter("total_count")

    def __init__(
        self,
        concentration: Tensor,
        total_count: Argument = 1,
        is_sparse: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        if not (shape := shape_of(concentration)):
            raise ValueError("concentration must have shape (..., K), but has no dimensions")
        self.is_sparse = is_sparse
        super().__init__(
            {"concentration": concentration, "total_count": total_count},
            validate_args,
            torch.Size(shape[-1:]),
        )

    @staticmethod
    def infer_shapes(
        concentration: tuple[int, ...], total_count: tuple[int, ...] = ()
    ) -> tuple[tuple[int, ...], ...]:
        return broadcast_shape(
            ("concentration", "total_count"), (concentration[:-1], total_count)
        ), concentration[-1:]

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    def _is_in_support(self, value: Tensor, direct: bool) -> bool:
        most = self._given["total_count"]
        return holds(check_interval, (-1.0, most, most), count_totals(value), direct)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._outcome(value)
        if shape_of(self._given["total_count"]):  # it may have batch dimensions of its own
            value = value.expand(self._shape_with(value))
        return functional.dirichlet_multinomial_lpmf(value, self._given["concentration"])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Halves the categories again and again. Each split of a count in two is beta-binomial."""
        concentration, trials = self._doubles()
        levels = [concentration]
        while (size := levels[-1].shape[-1]) > 1:
            paired = levels[-1][..., : size // 2] + levels[-1][..., size // 2 : size // 2 * 2]
            levels.append(torch.cat([paired, levels[-1][..., size // 2 * 2 :]], -1))
        counts = trials.expand((*sample_shape, *self.batch_shape)).unsqueeze(-1)
        for shapes in reversed(levels[:-1]):
            half = shapes.shape[-1] // 2
            split = counts[..., :half]
            first = self._draw(
                beta_binomial_sampler,
                sample_shape,
                split,
                shapes[..., :half],
                shapes[..., half : 2 * half],
                own_shape=(half,),
            )
            counts = torch.cat([first, split - first, counts[..., half:]], -1)
        return rounded_down(counts.detach(), self._options()["dtype"])

    def _shares(self) -> tuple[Tensor, Tensor, Tensor]:
        concentration, trials = self._doubles()
        total = concentration.sum(-1, keepdim=True)
        return concentration / total, total, trials.unsqueeze(-1)

    @property
    def mean(self) -> Tensor:
        shares, _, trials = self._shares()
        return self._statistic(trials * shares, self.event_shape)

    @property
    def variance(self) -> Tensor:
        shares, total, trials = self._shares()
        # 1 - share has no digits beside a dominant category.
        minor = torch.where(shares > 0.5, 0, shares).sum(-1, keepdim=True)
        others = torch.where(shares > 0.5, minor, 1 - shares)
        return self._statistic(trials * shares * others * ((total + trials) / (total + 1)), self.event_shape)
