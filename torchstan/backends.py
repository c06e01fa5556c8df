"""Which compiled kernels run: the CPU instruction set, and CUDA."""

import os
from pathlib import Path

import torch  # noqa: F401  (first, so that the kernels share its OpenMP threads)

from . import _C

__all__ = ["available_instruction_sets", "has_cuda", "instruction_set", "set_instruction_set"]

_PORTABLE = ["baseline", "avx512_emulated", "cuda_on_host"]
_current = ""


def _library(name: str) -> Path:
    return Path(_C.__file__).with_name(f"lib{name}.so")


def available_instruction_sets() -> list[str]:
    """The CPU backends that were built and that this machine can run, the fastest first."""
    return [name for name in _C.supported_x86_sets() + _PORTABLE if _library(name).exists()]


def instruction_set() -> str:
    """The CPU backend in use."""
    return _current


def set_instruction_set(name: str) -> None:
    """Use another CPU backend in this process. ``TORCHSTAN_ISA`` does the same at import."""
    global _current
    if name not in (available := available_instruction_sets()):
        raise ValueError(f"the instruction set must be one of {available} on this machine, not {name!r}")
    _C.use_cpu_backend(str(_library(name)))
    _current = name


def has_cuda() -> bool:
    """Whether this build has the CUDA kernels."""
    return _library("cuda").exists()


def cuda_library() -> str:
    """Where ``_C`` loads the CUDA kernels from, when it first meets a CUDA tensor."""
    if not has_cuda():
        raise RuntimeError(
            "torchstan got a CUDA tensor, but was built without CUDA. Put nvcc on PATH and, in its source "
            "directory, run: TORCHSTAN_CUDA=1 pip install --force-reinstall --no-deps ."
        )
    return str(_library("cuda"))


set_instruction_set(os.environ.get("TORCHSTAN_ISA") or available_instruction_sets()[0])
