"""The O(K^3) steps on plain tensors: by csrc/cpu/squares.h on small CPU matrices, and otherwise by torch.

That header says what each step gives at its edges.
"""

import math

import torch
from torch import Tensor

from .. import _C
from .._engine.masking import can_look_at, factorise, identity_like
from .._engine.matrices import run

_LARGEST = 160  # from about here on LAPACK's blocking pays


def _is_ours(matrix: Tensor) -> bool:
    return matrix.is_cpu and matrix.shape[-1] <= _LARGEST and _C.cpu_backend_is_simd()


def _run(op: str, dtype: torch.dtype, *arguments: Tensor) -> Tensor:
    return run(op, arguments[0].shape[-1], dtype, *arguments)[0]


def _product(left: Tensor, right: Tensor) -> Tensor:
    return torch.matmul(left, right, out=left.new_empty(left.shape))  # ``out`` keeps autocast away


def _or_identity(factor: Tensor) -> Tensor:
    return torch.where(factor[..., :1, :1].isnan(), identity_like(factor), factor)


def bad_rows(factor: Tensor, tolerance: float) -> Tensor:
    """How many rows of each matrix are not those of a Cholesky factor, with a norm so near to 1."""
    dtype = torch.float32 if factor.dtype is torch.float32 else torch.float64
    return run("count_bad_rows", factor.shape[-1], dtype, factor, tolerance)[0]


def correlations_of_factor(factor: Tensor) -> Tensor:
    if _is_ours(factor):
        return _run("correlations_of_factor", factor.dtype, factor)
    return _run("mirror_product", factor.dtype, _product(factor, factor.mT))


def correlations_of_factor_reverse(factor: Tensor, gradient: Tensor) -> Tensor:
    if _is_ours(factor):
        return _run("correlations_of_factor_reverse", factor.dtype, factor, gradient)
    return _product(_run("mirror_product_reverse", factor.dtype, gradient), factor.nan_to_num(1.0))


def correlations_of_factor_tangent(factor: Tensor, change: Tensor) -> Tensor:
    return _run("mirror_product_reverse", factor.dtype, _product(change, factor.mT))


def cholesky(matrix: Tensor) -> Tensor:
    """In float64, of the symmetric part. It is NaN where there is none."""
    if _is_ours(matrix):
        return _run("cholesky", torch.float64, matrix)
    factor, _, valid = factorise(matrix.double(), differentiable=False)
    return torch.where(valid[..., None, None], factor, math.nan)


def cholesky_tangent(factor: Tensor, direction: Tensor) -> Tensor:
    """L P, where P is the lower half of L^-1 V L^-T with half its diagonal."""
    identity = identity_like(factor).expand_as(factor)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    whitened = inverse @ direction.double() @ inverse.mT
    half = torch.lerp(whitened, whitened.mT, 0.5).tril_()
    half.diagonal(0, -2, -1).mul_(0.5)
    return factor @ half


def cholesky_reverse(factor: Tensor, gradient: Tensor) -> Tensor:
    if _is_ours(factor):
        return _run("cholesky_reverse", torch.float64, factor, gradient)
    factor = _or_identity(factor)
    half = (factor.mT @ gradient).tril_()
    half.diagonal(0, -2, -1).mul_(0.5)
    half = torch.linalg.solve_triangular(factor.mT, half, upper=True)
    half = torch.linalg.solve_triangular(factor, half, upper=False, left=False)
    return torch.lerp(half, half.mT, 0.5).contiguous()


def _inverse_of(upper: Tensor) -> Tensor:
    """The inverse of a matrix, from its upper Cholesky factor."""
    if can_look_at(upper):
        return torch.cholesky_inverse(upper, upper=True).mT  # which checks its result on the host
    identity = torch.eye(upper.shape[-1], dtype=upper.dtype, device=upper.device)
    root: Tensor = torch.linalg.solve_triangular(upper, identity, upper=True)
    return root @ root.mT


def weighted_inverse(factor: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """``weights`` repeats each matrix's weight for each of its rows."""
    if _is_ours(factor):
        return _run("weighted_inverse", dtype, factor, weights[..., 0])
    return _run("scale_rows", dtype, _inverse_of(factor.mT), weights)
