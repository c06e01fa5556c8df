"""``cdf``, ``log_cdf``, ``log_survival`` and ``icdf`` for the univariate classes."""

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn.functional import logsigmoid

from .._engine import Argument
from .._engine.arguments import broadcast_shape, promoted_dtype
from .._engine.masking import can_look_at
from .._engine.modes import is_all_true
from .._engine.tails import CDF, COMPLEMENT, LOG_CDF, LOG_COMPLEMENT, TailKernel
from ._base import KernelDistribution

if TYPE_CHECKING:
    from typing_extensions import Self

_LARGEST = sys.float_info.max
# Each is enough for any double: to square 4 past the largest, and to halve 10 bits of exponent and 53 of
# mantissa.
_SQUARINGS, _HALVINGS = 11, 66


class Univariate(KernelDistribution):
    """A law with tails. They take any real value, also one outside the support: ``log_survival(n - 1)``."""

    _tails: TailKernel

    def _tail_parameters(self) -> list[Argument]:
        return [*self._given.values()]

    def _tail(self, form: int, value: Tensor) -> Tensor:
        return self._tails(form, value, *self._tail_parameters())

    def _quantile(self, p: Tensor) -> Tensor:
        raise NotImplementedError

    def _spread(self, value: Tensor) -> Tensor:
        """The value, carrying any batch dimensions that the parameters lack."""
        if not isinstance(value, Tensor):
            raise ValueError(f"value must be a Tensor, not {type(value).__name__}")
        return value.expand(self._shape_with(value)) if self._is_expanded else value

    def _checked_tail(self, form: int, value: Tensor) -> Tensor:
        spread = self._spread(value)
        if self._validate_args and not is_compiling() and not is_all_true(~value.isnan()):
            raise ValueError("value must not be NaN")
        return self._tail(form, spread)

    def cdf(self, value: Tensor) -> Tensor:
        """P(X <= value)."""
        return self._checked_tail(CDF, value)

    def log_cdf(self, value: Tensor) -> Tensor:
        """log P(X <= value)."""
        return self._checked_tail(LOG_CDF, value)

    def log_survival(self, value: Tensor) -> Tensor:
        """log P(X > value)."""
        return self._checked_tail(LOG_COMPLEMENT, value)

    def icdf(self, value: Tensor) -> Tensor:
        """The least outcome whose cdf reaches ``value``. 0 and 1 give the ends of the support."""
        p = self._spread(value)
        is_probability = (p >= 0) & (p <= 1)
        if self._validate_args and not is_compiling() and not is_all_true(is_probability):
            raise ValueError("value must be a probability, from 0 to 1")
        shape = broadcast_shape(["the distribution", "value"], [self.batch_shape, p.shape])
        return self._quantile(torch.where(is_probability, p, math.nan).expand(shape))


class Count(Univariate):
    """A law on the integers from ``_least`` to ``_greatest()``."""

    _least = 0

    def _greatest(self) -> Tensor | float:
        return math.inf

    def _dtype_with(self, value: Tensor) -> torch.dtype:
        """That of ``log_prob(value)``."""
        counts = [x for name, x in self._given.items() if self._rules[name].is_discrete]
        reals = [x for name, x in self._given.items() if not self._rules[name].is_discrete]
        return promoted_dtype([value, *counts, *reals], 1 + len(counts))

    def _in_double(self, **changes: Tensor) -> "Self":
        """An unvalidated copy with float64 parameters."""
        wide = self.expand(self.batch_shape)
        wide._given = {name: self._double(name) for name in self._given} | changes
        wide._validate_args, wide._template = False, None
        return wide

    def _quantile(self, p: Tensor) -> Tensor:
        """Searches the cdf as ``cdf`` rounds it, so that ``icdf(cdf(n))`` is n wherever the cdf rises."""
        dtype = torch.promote_types(self._dtype_with(p), p.dtype)
        wide, p = self._in_double(), p.detach().double()
        below = torch.full_like(p, self._least - 1)  # the answer is in (below, above]
        above = torch.full_like(p, 4)

        def cdf(n: Tensor) -> Tensor:
            return wide._tail(CDF, n).detach().to(dtype)

        def is_over(unsettled: Tensor) -> bool:
            return can_look_at(unsettled) and not unsettled.any()

        with torch.no_grad():
            is_unknown = p.isnan()
            for _ in range(_SQUARINGS):
                reached = cdf(above)
                is_short, is_unknown = (reached < p) & (p < 1), is_unknown | reached.isnan()
                if is_over(is_short):
                    break
                below = torch.where(is_short, above, below)
                above = torch.where(is_short, above.square().clamp(max=_LARGEST), above)
            is_beyond = below == _LARGEST
            for _ in range(_HALVINGS):
                is_wide = (below > 0) & (above > 4 * below)
                middle = torch.where(is_wide, below.sqrt() * above.sqrt(), below / 2 + above / 2).floor()
                is_open = (middle > below) & (middle < above)
                if is_over(is_open):
                    break
                reached = cdf(middle)
                is_unknown = is_unknown | reached.isnan()
                below = torch.where(is_open & (reached < p), middle, below)
                above = torch.where(is_open & (reached >= p), middle, above)
            is_point_mass = wide._tail(LOG_COMPLEMENT, torch.full_like(p, self._least)) == -math.inf
            end = torch.where(is_point_mass, self._least, torch.zeros_like(p) + self._greatest())
            return torch.where(is_unknown, math.nan, torch.where((p == 1) | is_beyond, end, above)).to(dtype)


def with_extra_zeros(form: int, value: Tensor, gate_logits: Tensor, tail: Callable[[int], Tensor]) -> Tensor:
    """A tail of the law that is 0 with the chance ``sigmoid(gate_logits)``, and else has ``tail(form)``."""
    gate_logits = torch.where(value < 0, -math.inf, gate_logits)
    if form == LOG_COMPLEMENT:
        return logsigmoid(-gate_logits) + tail(LOG_COMPLEMENT)
    survival = gate_logits.neg().sigmoid() * tail(COMPLEMENT)
    is_likely = survival < 0.5
    if form == CDF:
        counted = gate_logits.neg().sigmoid() * tail(CDF)
        return torch.where(is_likely, 1 - survival, gate_logits.sigmoid() + counted)
    # Each branch gets harmless arguments where it is not used, which keeps NaN out of the gradients.
    plain, has_gate = tail(LOG_CDF), gate_logits != -math.inf
    gate = torch.where(has_gate, gate_logits, 0)
    gap = gate - torch.where(has_gate, plain, 0)
    mixed = torch.where(gap > 0, gate - logsigmoid(gap), plain - logsigmoid(-gap)) + logsigmoid(-gate)
    from_survival = torch.where(is_likely, -survival, 0).log1p()
    return torch.where(has_gate, torch.where(is_likely, from_survival, mixed), plain)
