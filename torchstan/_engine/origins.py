"""Lets a matrix remember the coordinates that a transform made it from.

Rounding can destroy what a density or an inverse needs of a valid matrix, and Pyro hands them the matrix
alone, often detached or as a view. So the record is kept on the tensor's storage, which those share. It is
used only while the version counter is unchanged, and each matrix still has the same fingerprint: writes
through ``.data`` or NumPy pass the counter by. Nothing waits for a GPU, so there the fingerprints stay on the
device, which picks for each matrix between the record and the matrix.

Under torch.compile and torch.func there is no storage to read. There the tensor object carries a copy of
itself, and the graph picks for each matrix between the record and the matrix.

Like modes.py, this uses torch's private interface.
"""

import gc
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_compiling

from .. import _C
from . import modes
from .modes import version_of

_ATTRIBUTE = "_torchstan_origin"
_tracer = torch._C._get_tracing_state
_set_tracer = torch._C._set_tracing_state  # type: ignore[attr-defined]
_RUN_BACKWARD = torch.autograd.graph._engine_run_backward.__code__


# Computes from a matrix's entries what it remembers.
OfEntries = Callable[[Tensor], Tensor]


class Recalled(NamedTuple):
    """A vector for each matrix, which is right where ``intact`` is true. None means for all of them."""

    vectors: Tensor
    intact: Tensor | None = None


def choose(
    recalled: Recalled | None,
    use: Callable[[Tensor], Tensor],
    otherwise: Callable[[], Tensor],
    own_dims: int = 0,
) -> Tensor:
    """``use(vectors)`` for the matrices that remember theirs, and ``otherwise()`` for the others."""
    if recalled is None:
        return otherwise()
    result = use(recalled.vectors)
    if recalled.intact is None:
        return result
    return torch.where(recalled.intact[(..., *[None] * own_dims)], result, otherwise())


def _unobserved(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function that only looks at plain tensors, hidden from the tracer and from torch.func."""
    tracer = _tracer()
    if tracer is None and not modes.is_transformed():
        return function(*arguments)
    _set_tracer(None)
    try:
        with torch._C._DisableFuncTorch():
            return function(*arguments)
    finally:
        _set_tracer(tracer)


def _is_readable(tensor: Tensor) -> bool:
    if is_compiling() or torch._C._len_torch_dispatch_stack() or _C.inspect((tensor,)) < 0:
        return False
    return forward_ad._current_level < 0 or forward_ad.unpack_dual(tensor).tangent is None


def _fingerprints(value: Tensor) -> Tensor:
    return _C.evaluate_matrices("fingerprint", (value,), value.shape[-1], 0, value.dtype, torch.float64)[0]


def _compare(fingerprints: Tensor, recorded: Tensor) -> Tensor | bool:
    """Whether all agree, or for the CUDA kernels whether each does."""
    if fingerprints.is_cpu and _C.cpu_backend_is_simd():
        return torch.equal(fingerprints, recorded)
    return fingerprints == recorded


def _requested_inputs() -> list[Any]:
    """The ``inputs`` of the backward pass under way.

    The engine tells whether a node will run, but not whether its gradient is also to be returned.
    """
    own = _engine_call_above(sys._getframe())
    return _inputs_of_waiting_threads() if own is None else _inputs_in(own)


def _engine_call_above(frame: FrameType | None) -> FrameType | None:
    while frame is not None and frame.f_code is not _RUN_BACKWARD:
        frame = frame.f_back
    return frame


def _inputs_in(frame: FrameType) -> list[Any]:
    return [*frame.f_locals["args"][3]]  # after the gradients, retain_graph and create_graph


def _inputs_of_waiting_threads() -> list[Any]:
    """A GPU's backward runs in a thread of its own, while its caller waits or runs CPU nodes."""
    # Before Python 3.12, a collection can let another thread free a frame in the middle of a look at it.
    if collects := gc.isenabled():
        gc.disable()
    try:
        tops = sys._current_frames().values()
        calls = [top for top in tops if top.f_code is _RUN_BACKWARD] or filter(
            None, map(_engine_call_above, tops)
        )
        return [x for call in calls for x in _inputs_in(call)]
    finally:
        if collects:
            gc.enable()


class _Record:
    def __init__(self, value: Tensor, kind: str, x: Tensor, log_jacobian: Tensor, logs: Tensor) -> None:
        self.kind, self.x, self.logs = kind, x, logs
        self.log_jacobian: Tensor | None = log_jacobian
        self.versions = version_of(value), version_of(x)
        self.layout = value.shape, value.stride(), 0
        self.dtype, self.fingerprints = value.dtype, _fingerprints(value)
        self.tracer: Any = None
        self.detached = x.detach(), logs.detach()  # now, since _drop_graph can run inside any mode
        self.root = weakref.ref(value, self._drop_graph)

    def _drop_graph(self, _: object) -> None:
        """A detached copy that outlives the result must not keep its graph alive."""
        self.x, self.logs = self.detached
        self.log_jacobian = self.tracer = None

    def locate(self, value: Tensor) -> Any:
        """The index of the value's matrices among the recorded ones, or None if they cannot be those."""
        shape, strides, offset = layout = value.shape, value.stride(), value.storage_offset()
        if value.dtype is not self.dtype or version_of(value) not in (self.versions[0], -1):
            return None
        if layout == self.layout:
            return ...
        size = self.layout[0][-1]
        steps = [stride if length > 1 else 0 for length, stride in zip(shape[:-2], strides, strict=False)]
        if (
            shape[-2:] != (size, size)
            or strides[-2:] != (size, 1)
            or any(n % size**2 for n in (offset, *steps))
        ):
            return None
        positions = torch.arange(self.fingerprints.numel(), device=value.device)
        return positions.as_strided(shape[:-2], [step // size**2 for step in steps], offset // size**2)

    def is_intact(self, value: Tensor, index: Any, remake: Callable[[], Tensor] | None) -> Tensor | bool:
        """Whether the value's matrices are the recorded ones, and ``remake`` still gives those too."""

        def at_index(each: Tensor) -> Tensor:
            return each if index is ... else each.take(index)

        intact = _compare(_fingerprints(value), at_index(self.fingerprints))
        if remake is None or intact is False:
            return intact
        remade = _compare(_fingerprints(remake()), self.fingerprints)
        return remade if isinstance(remade, bool) else at_index(remade) & intact

    def path_to(self, value: Tensor) -> list[Any]:
        """The graph's nodes from the value back to the result; none unless torch's own views join the two."""
        root, path = self.root(), [value.grad_fn]
        if root is None or path[0] is None or not (value is root or value._base is root):
            return []
        while (node := path[-1]) is not root.grad_fn:
            if node is None or isinstance(node, BackwardCFunction) or len(node.next_functions) != 1:
                return []
            path.append(node.next_functions[0][0])
        return path

    def is_gradient_wanted_at(self, value: Tensor) -> bool:
        """During backward: whether it stops at the matrix, or something there is waiting for its gradient."""
        transform: Any = self.logs.grad_fn
        if not torch._C._will_engine_execute_node(transform):
            return True
        if any(x is not None and (x.retains_grad or x._backward_hooks) for x in (value, self.root())):
            return True
        nodes = [x.grad_fn if isinstance(x, Tensor) else x.node for x in _requested_inputs()]
        return any(nodes) and any(node in nodes for node in self.path_to(value))

    def select(
        self,
        vectors: Tensor,
        value: Tensor,
        of_entries: OfEntries,
        remake: Callable[[], Tensor] | None = None,
    ) -> Recalled | None:
        """The rows of ``vectors`` that belong to the value's matrices, as differentiable as the value."""
        needs_graph = value.requires_grad and torch.is_grad_enabled()
        if (needs_graph and not self.path_to(value)) or (index := _unobserved(self.locate, value)) is None:
            return None
        if (intact := _unobserved(self.is_intact, value, index, remake)) is False:
            return None
        if vectors.requires_grad and not needs_graph:
            vectors = vectors.detach()
        if index is not ...:
            rows = vectors.unsqueeze(0).flatten(
                0, -2
            )  # an index without dimensions would be read on the host
            vectors = rows.index_select(0, index.flatten()).view(*index.shape, rows.shape[-1])
        if needs_graph and _tracer() is None and not modes.is_transformed():
            vectors = _apply_shortcut(self, of_entries, value, vectors)
        return Recalled(vectors, None if intact is True else intact)


class _Shortcut(torch.autograd.Function):
    """The remembered vectors. Their gradient goes past the matrix, unless the matrix's own is asked for."""

    @staticmethod
    def forward(ctx: Any, record: _Record, of_entries: OfEntries, value: Tensor, vectors: Tensor) -> Tensor:
        ctx.record, ctx.of_entries, ctx.value = record, of_entries, (value, version_of(value))
        return vectors.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        value, version = ctx.value
        if version_of(value) != version or not ctx.record.is_gradient_wanted_at(value):
            return None, None, None, gradient
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            alias = value.view_as(value)  # so that the value's hooks run once
            vectors = ctx.of_entries(alias)
        return None, None, torch.autograd.grad(vectors, alias, gradient, create_graph=create_graph)[0], None


_apply_shortcut = modes.bare_apply(_Shortcut)


def remember(value: Tensor, kind: str, x: Tensor, log_jacobian: Tensor, logs: Tensor) -> Tensor:
    """A new, contiguous tensor, marked as the transform ``kind`` of x. For ``logs`` see recall_logs."""
    if _is_readable(value):
        if value.requires_grad and _tracer() is None:  # a node of its own, at which backward can stop
            value = torch.ops.aten._unsafe_view.default(value, value.shape)
        record = _unobserved(_Record, value, kind, x, log_jacobian, logs)
        record.tracer = _tracer()
        setattr(value.untyped_storage(), _ATTRIBUTE, record)
        return value
    marked = value.clone()  # Dynamo sets attributes only on an operator's sole result
    setattr(marked, _ATTRIBUTE, (kind, x.clone(), logs, value.detach(), version_of(marked)))
    return marked


def _record_of(value: Tensor, kind: str) -> _Record | None:
    record = getattr(value.untyped_storage(), _ATTRIBUTE, None) if _is_readable(value) else None
    # To a trace that began later, the record would be a constant.
    return record if record and record.kind == kind and _tracer() in (None, record.tracer) else None


def _from_copy(value: Tensor, kind: str, position: int) -> Recalled | None:
    carried = getattr(value, _ATTRIBUTE, None)
    if carried is None or carried[0] != kind or (not is_compiling() and _tracer() is not None):
        return None
    logs, copy, version = carried[2:]
    if value.shape != copy.shape or value.requires_grad != logs.requires_grad:
        return None
    if version >= 0 and version_of(value) not in (version, -1):
        return None
    return Recalled(carried[position], (value == copy).all((-2, -1)))


def recall_logs(value: Tensor, kind: str, of_entries: OfEntries) -> Recalled | None:
    """The logs of the diagonal of each matrix's correlation factor."""
    record = _record_of(value, kind)
    return record.select(record.logs, value, of_entries) if record else _from_copy(value, kind, 2)


def recall_input(
    value: Tensor, kind: str, of_entries: OfEntries, transform: Callable[[Tensor], Tensor]
) -> Recalled | None:
    """What each matrix was made from. That is the user's tensor, so it must still give the same matrices."""
    if (record := _record_of(value, kind)) is None:
        return _from_copy(value, kind, 1)
    x = record.x
    if version_of(x) != record.versions[1]:
        return None
    return record.select(x, value, of_entries, lambda: transform(x.detach()))


def take_log_jacobian(x: Tensor, value: Tensor, kind: str) -> Tensor | None:
    """The log Jacobian that came with the value, if that came from this x. It is given out once."""
    record = _record_of(value, kind) if isinstance(value, Tensor) else None
    if record is None or record.x is not x or version_of(x) != record.versions[1]:
        return None
    log_jacobian, record.log_jacobian = record.log_jacobian, None
    is_wanted = x.requires_grad and torch.is_grad_enabled()
    return log_jacobian if log_jacobian is not None and log_jacobian.requires_grad == is_wanted else None
