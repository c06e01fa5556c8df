"""Keeps NaN out of torch's matrix operations, where even a masked NaN spoils a shared gradient.

The caller replaces what is not finite, and adds ``nan_where`` or ``poison`` to the affected results instead.
"""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor

from .. import _C
from . import modes


def can_look_at(*tensors: Tensor) -> bool:
    """Whether reading what is computed from them is cheap and safe: no GPU to wait for, nothing recording."""
    if torch.compiler.is_compiling() or not tensors[0].is_cpu:
        return False
    return modes.is_plain(tensors) and _C.cpu_backend_is_simd()  # cuda_on_host goes where a GPU does


def is_known_finite(tensor: Tensor) -> bool:
    """Looks only at a plain CPU tensor, with nothing recording."""
    if torch.compiler.is_compiling() or modes.is_recorded():
        return False
    return bool(_C.is_valid("check_interval", (tensor, -math.inf, math.inf, math.nan)))


def is_known_equal(tensor: Tensor, value: Tensor | float) -> bool:
    """Whether it is a plain CPU tensor that holds that value throughout."""
    return bool(_C.is_valid("check_interval", (tensor, 0, 0, value)))


def is_known_symmetric(matrix: Tensor) -> bool:
    """Exactly, which spares the passes of a check with a tolerance."""
    return can_look_at(matrix) and matrix.equal(matrix.mT)


def is_known_true(mask: Tensor) -> bool:
    """Whether a guard against faults can be left out."""
    return can_look_at(mask) and bool(mask.all())


def finite_part(tensor: Tensor) -> Tensor:
    return torch.where(tensor.isfinite(), tensor, 0)


def nan_where(invalid: Tensor, inputs: Tensor) -> Tensor:
    """NaN for each invalid element, else 0. It passes the gradient of an invalid one on to its inputs."""
    return torch.where(invalid, inputs + math.nan, 0)


def poison(tensor: Tensor) -> Tensor:
    """``nan_where`` for the rows that are not finite."""
    return nan_where(~tensor.isfinite().all(-1), tensor.sum(-1))


def identity_like(matrix: Tensor) -> Tensor:
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def checked_factor(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The lower triangle if that is a Cholesky factor, or else the identity, and whether it is one."""
    factor = matrix.tril()
    if is_known_finite(factor) and is_known_true(valid := (factor.diagonal(0, -2, -1) > 0).all(-1)):
        return factor, valid
    valid = factor.isfinite().all((-2, -1)) & (factor.diagonal(0, -2, -1) > 0).all(-1)
    return torch.where(valid[..., None, None], factor, identity_like(factor)), valid


def factorise(matrix: Tensor, differentiable: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """The Cholesky factor of the symmetric part or else the identity, that part, and whether it has one."""
    symmetric = torch.lerp(matrix, matrix.mT, 0.5)
    factor, failure = torch.linalg.cholesky_ex(
        symmetric if differentiable and can_look_at(matrix) else symmetric.detach()
    )
    valid = failure == 0
    if is_known_true(valid) and is_known_finite(factor.diagonal(0, -2, -1)):
        return factor, symmetric, valid
    valid = valid & factor.detach().diagonal(0, -2, -1).isfinite().all(-1)
    chosen, identity = valid[..., None, None], identity_like(matrix)
    if differentiable:
        return torch.linalg.cholesky_ex(torch.where(chosen, symmetric, identity))[0], symmetric, valid
    return torch.where(chosen, factor, identity), symmetric, valid


def safe_from_autocast(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """float64 under autocast, which would narrow a float32 product in backward whatever forward did."""
    return torch.float64 if _is_autocast(device) else dtype


def _is_autocast(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.autocast(device.type, enabled=False) if _is_autocast(device) else contextlib.nullcontext()
