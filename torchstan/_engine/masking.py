"""Keeps NaN out of torch's matrix operations, where even a masked NaN spoils a shared gradient.

The caller replaces what is not finite, and adds the ``poison`` to the affected results instead.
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
    return not torch.compiler.is_compiling() and tensors[0].is_cpu and modes.is_plain(tensors)


def is_known_finite(tensor: Tensor) -> bool:
    """Looks only at a plain CPU tensor, with nothing recording."""
    if torch.compiler.is_compiling() or modes.is_recorded():
        return False
    return bool(_C.is_valid("check_interval", (tensor, -math.inf, math.inf, math.nan)))


def finite_part(tensor: Tensor) -> Tensor:
    return torch.where(tensor.isfinite(), tensor, 0)


def poison(tensor: Tensor) -> Tensor:
    """NaN for each row that is not finite, else 0. Its gradient goes to the entries at fault."""
    rest = torch.where(tensor.isfinite(), 0, tensor).sum(-1)
    return rest - rest


def safe_from_autocast(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """float64 under autocast, which would narrow a float32 product in backward whatever forward did."""
    return torch.float64 if _is_autocast(device) else dtype


def _is_autocast(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.autocast(device.type, enabled=False) if _is_autocast(device) else contextlib.nullcontext()
