"""The kernels as torch operators, for whatever records or intercepts operators.

Three serve every op, which they take by name. ``call`` is the one that Dynamo and the tracer record: it
hides the autograd.Functions, whose forward mode they cannot follow. The other two have no derivatives.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _C
from .arguments import device_of

if TYPE_CHECKING:
    from .kernel import Kernel

KERNELS: dict[str, "Kernel"] = {}


def _call(op: str, arguments: list[Tensor], dtype: torch.dtype, total: bool) -> Tensor:
    return KERNELS[op].differentiably(arguments, dtype, total)


def _evaluate(op: str, *request: Any) -> list[Tensor]:
    return KERNELS[op].evaluate(*request)


def _fake_evaluate(
    op: str, arguments: list[Tensor], wanted: int, dtype: torch.dtype, total: bool
) -> list[Tensor]:
    return KERNELS[op].allocate(arguments, wanted, dtype, total)


def _fake_hessian(op: str, arguments: list[Tensor], dtype: torch.dtype, wanted: int) -> list[Tensor]:
    kernel, reals = KERNELS[op], wanted.bit_count()
    shape, device = kernel.result_shape(arguments), device_of(arguments)
    return [torch.empty(shape, dtype=dtype, device=device) for _ in range(reals * (reals + 1) // 2)]


_library = torch.library.Library("torchstan", "DEF")
_library.define("call(str op, Tensor[] arguments, ScalarType dtype, bool total) -> Tensor")
_library.define("evaluate(str op, Tensor[] arguments, int wanted, ScalarType dtype, bool total) -> Tensor[]")
_library.define("hessian(str op, Tensor[] arguments, ScalarType dtype, int wanted) -> Tensor[]")
_library.impl("call", _call, "CompositeImplicitAutograd")
_library.impl("call", _call, "FuncTorchDynamicLayerFrontMode")
for _device in ("CPU", "CUDA"):
    _library.impl("evaluate", _evaluate, _device)
    _library.impl("hessian", _C.hessian, _device)
torch.library.register_fake("torchstan::evaluate", _fake_evaluate, lib=_library)
torch.library.register_fake("torchstan::hessian", _fake_hessian, lib=_library)

call = torch.ops.torchstan.call.default
evaluate = torch.ops.torchstan.evaluate.default
hessian = torch.ops.torchstan.hessian.default
