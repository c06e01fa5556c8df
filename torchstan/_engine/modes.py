"""What torch is doing around a call. It asks torch's private interface."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import has_torch_function

from .. import _C

_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack

is_tracing: Callable[[], bool] = torch._C._is_tracing
keeps_graph: Callable[[], bool] = torch._C._autograd._get_current_graph_task_keep_graph
# torch.compiler.disable, but that imports the compiler at once, which takes as long as importing torch.
outside_compiled_graphs = torch._compile._disable_dynamo


def is_transformed() -> bool:
    """Under torch.func or forward mode, where ``requires_grad`` does not tell which partials are needed."""
    return _transforms_active() or forward_ad._current_level >= 0


def is_unobserved(arguments: Sequence[object]) -> bool:
    """Whether no transform, tracer or mode is watching, to take a direct kernel call for a constant."""
    return not (is_transformed() or _dispatch_modes() or is_tracing() or has_torch_function(arguments))


def is_recorded() -> bool:
    """Whether the operators are being recorded, to run again on other data."""
    return _dispatch_modes() > 0 or is_tracing()


def is_value_only() -> bool:
    """Whether grad mode is off and the only transform is ``vmap``."""
    stack = torch._C._functorch.get_interpreter_stack() or []
    only_batches = all(level.key() == torch._C._functorch.TransformType.Vmap for level in stack)
    return only_batches and not torch.is_grad_enabled() and forward_ad._current_level < 0


def is_last_derivative() -> bool:
    """Whether nothing can differentiate what is computed now."""
    return not (torch.is_grad_enabled() or is_transformed())


def is_plain(arguments: Sequence[object]) -> bool:
    """Whether a kernel may read the arguments' memory directly."""
    return is_unobserved(arguments) and _C.inspect(arguments) >= 0


def version_of(tensor: Tensor) -> int:
    """torch's count of the writes to it, or -1 where there is none to read."""
    return -1 if torch.compiler.is_compiling() or tensor.is_inference() else tensor._version


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """``function.apply`` without its Python wrapper, whose work only ``torch.func`` needs.

    The graph's nodes call ``backward`` without theirs, too.
    """
    function._backward_cls.apply = function.backward  # type: ignore[attr-defined]
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


def is_all_true(mask: Tensor) -> bool:
    """``bool(mask.all())``, which ``vmap`` would refuse."""
    return mask.is_meta or bool(torch._is_all_true(mask))


def below_functionalize(
    function: Callable[[Sequence[Tensor]], Tensor], arguments: Sequence[Tensor]
) -> Tensor:
    """Calls a pure function past an innermost ``functionalize``, which refuses any autograd.Function."""
    innermost = torch._C._functorch.peek_interpreter_stack()
    if innermost is None or innermost.key() != torch._C._functorch.TransformType.Functionalize:
        return function(arguments)
    from torch._functorch.pyfunctorch import FunctionalizeInterpreter
    from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI

    transform = FunctorchFunctionalizeAPI(FunctionalizeInterpreter(innermost))
    unwrapped: Any = transform.unwrap_tensors(tuple(arguments))
    with transform.redispatch_to_next():
        result = below_functionalize(function, unwrapped)
    return transform.wrap_tensors((result,))[0]  # type: ignore[no-any-return]
