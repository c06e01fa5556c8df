from collections.abc import Sequence

import torch
from torch import Tensor

def supported_x86_sets() -> list[str]:
    """Those of ``avx512`` and ``avx2`` that this machine can run, the widest first."""

def use_cpu_backend(path: str) -> None: ...
def cpu_backend_is_simd() -> bool: ...
def count_arguments(op: str) -> int:
    """How many of an op's arguments, from the first, are counts."""

def inspect(arguments: Sequence[object]) -> int:
    """A bit for each argument that requires grad, or -1 unless all are numbers or plain tensors."""

def evaluate(
    op: str,
    arguments: Sequence[Tensor | float],
    wanted: int,
    dtype: torch.dtype,
    total: bool,
    design: tuple[Tensor | float, Tensor | float] | None,
    wants_beta: bool,
) -> list[Tensor]:
    """The value, then the partial in each real argument whose bit is in ``wanted``.

    With ``total`` the value is summed, and each partial is summed to its argument's shape. A ``design``
    ``(x, beta)`` adds ``x @ beta`` to the second argument, and the total's partial in beta to the list.
    """

def evaluate_directly(
    op: str, arguments: tuple[object, ...], total: bool, dtype: torch.dtype | None
) -> Tensor | tuple[Tensor, tuple[Tensor | None, ...], dict[int, float], int, torch.dtype] | None:
    """The value, or None unless the arguments are plain. Without a ``dtype`` the reals must have just one.

    If a gradient is needed, the value is followed by the arguments and partials to save, the numbers that are
    None among those, a bit for each argument that needs it, and the dtype. There are no partials where
    ``recompute_gradients`` moves fewer bytes.
    """

def evaluate_dirichlet_multinomial(
    arguments: Sequence[Tensor | float], wants_alpha: bool, dtype: torch.dtype, total: bool
) -> list[Tensor]:
    """From ``(ns, alpha)``: the value, then if wanted the partials in alpha, as ``evaluate`` gives them."""

def evaluate_distances(arguments: Sequence[Tensor | float], wants_difference: bool) -> list[Tensor]:
    """Mahalanobis distances from ``(y, mu, L)``, or their derivatives. See csrc/python/distances.h."""

def count_totals(ns: Tensor) -> Tensor:
    """The float64 sums along the last dimension, which they keep; -inf or NaN where a count is at fault."""

def evaluate_matrices(
    op: str,
    arguments: Sequence[Tensor | float],
    size: int,
    wanted: int,
    dtype: torch.dtype,
    scalar_dtype: torch.dtype,
) -> list[Tensor]:
    """A row op on matrices of ``size`` rows: the outputs that it always writes and those in ``wanted``.

    Outputs with one number a matrix have ``scalar_dtype``, and the others the working dtype of ``dtype``.
    """

def matrix_parts(op: str) -> tuple[str, str]:
    """A letter for each input and each output of a row op. See ``Part`` in csrc/core/job.h."""

def hessian(
    op: str, arguments: Sequence[Tensor], dtype: torch.dtype, wanted: int = ..., columns: int = ...
) -> list[Tensor]:
    """The lower triangle, row by row, of each element's Hessian in the reals with a bit in ``wanted``.

    Columns without a bit in ``columns`` are left out.
    """

def hessian_product(
    lower: Sequence[Tensor], directions: Sequence[Tensor | float], dtype: torch.dtype
) -> list[Tensor]:
    """Such a triangle's matrix times a vector. A number stands for an entry of the vector that is absent."""

def chain_rule(
    gradient: Tensor | float,
    partials: Sequence[Tensor],
    arguments: Sequence[Tensor | None],
    may_overwrite: bool,
    design: tuple[Tensor, Tensor] | None,
) -> list[Tensor | None]:
    """Each ``gradient * partial``, summed to its argument's shape, or None for no argument.

    With a ``design`` ``(x, beta)``, the first is followed by its product with x, summed to beta's shape.
    """

def gradients_directly(
    gradient: Tensor, saved: tuple[Tensor | None, ...], wanted: int, may_overwrite: bool
) -> list[Tensor | None] | None:
    """``chain_rule`` on what ``evaluate_directly`` gave to save, or None unless the gradient is plain."""

def weighted_sum(terms: tuple[Tensor, ...], dtype: torch.dtype) -> Tensor | None:
    """``w0 * f0 + w1 * f1 + ...``, masked, or None unless all are plain tensors of the dtype."""

def recompute_gradients(
    op: str, arguments: Sequence[Tensor | float], wanted: int, dtype: torch.dtype, gradient: Tensor
) -> list[Tensor]:
    """What ``chain_rule`` would make of the partials from ``evaluate``, without those being stored."""

def is_valid(op: str, arguments: tuple[Tensor | float, ...]) -> bool | None:
    """Whether all elements are valid for an op, or None unless the arguments are plain and on the CPU."""
