"""The ops that give a law's cdf, its complement and their logarithms, from one compiled body."""

from collections.abc import Sequence
from typing import Final

from .arguments import Argument, broadcast_shape, shape_of
from .kernel import Kernel

# The first argument of such an op, as in csrc/core/tail_op.h.
CDF: Final = 0
COMPLEMENT: Final = 1
LOG_CDF: Final = 2
LOG_COMPLEMENT: Final = 3
MASS: Final = 4
LOG_MASS: Final = 5


class TailKernel(Kernel):
    def __init__(self, name: str, *names: str) -> None:
        super().__init__(name, "form", *names)

    def result_shape(self, arguments: Sequence[Argument]) -> tuple[int, ...]:
        """Leaves the form, which no caller sees, out of the error message."""
        return broadcast_shape(self.names[1:], [shape_of(x) for x in arguments[1:]])
