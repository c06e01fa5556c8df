"""The user's log density on the unconstrained scale: its derivatives, its shards, and many draws of it."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, distributed
from torch.overrides import TorchFunctionMode

from .._engine.arguments import shape_of
from .parameters import Parameters

LogDensity = Callable[..., Tensor]

# What a model raises at a point that it does not accept. Stan calls that a rejection.
REJECTIONS = (ValueError, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
_BATCH_ELEMENTS = 2**22


class FaultyDensity(ValueError):
    """A fault of the model at any point, and so no rejection."""


class _Survey(TorchFunctionMode):
    """Notes the largest tensor, and the coarsest rounding of any that depends on the parameters."""

    elements, epsilon = 1, 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for item in (*args, result):
            for tensor in item if isinstance(item, (list, tuple)) else [item]:
                if isinstance(tensor, Tensor):
                    self.elements = max(self.elements, tensor.numel())
                    if tensor.grad_fn is not None:
                        self.epsilon = max(self.epsilon, torch.finfo(tensor.dtype).eps)
        return result


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Under ``inference_mode``, ``enable_grad`` alone would leave every gradient zero."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def _pull_back(output: Tensor, leaf: Tensor, **options: Any) -> Tensor:
    """Zeros where the output is a constant."""
    if not output.requires_grad:
        return torch.zeros_like(leaf)
    return torch.autograd.grad(output, leaf, materialize_grads=True, **options)[0]


class Target:
    """With shards, every process makes the same calls and gets the same results."""

    def __init__(
        self, parameters: Parameters, log_density: LogDensity, shard: LogDensity | None, group: Any
    ) -> None:
        if shard is not None and not (distributed.is_available() and distributed.is_initialized()):
            raise RuntimeError(
                "shard_log_likelihood needs a process group: start with torchrun, and call "
                "torch.distributed.init_process_group"
            )
        self.parameters, self._group, self.is_sharded = parameters, group, shard is not None
        self.is_first = shard is None or distributed.get_rank(group) == 0
        # The first process alone counts the prior and the Jacobian.
        self._terms = [log_density] * self.is_first + ([] if shard is None else [shard])
        # Of the coarsest step, once known. Scalar parameters take the dtype of float32 data, for one.
        self._epsilon: float | None = None
        self.last_rejection: Exception | None = None

    def total(self, local: Tensor) -> Tensor:
        if self.is_sharded:
            local = local.detach().clone(memory_format=torch.contiguous_format)
            distributed.all_reduce(local, group=self._group)
        return local

    def local(self, u: Tensor, jacobian: bool) -> Tensor:
        """This process's share at one point."""
        values, share = self.parameters.constrain_with_jacobian(u, jacobian and self.is_first)
        for function in self._terms:
            term = function(**values)
            if not isinstance(term, (Tensor, float, int)) or shape_of(term):
                found = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else type(term).__name__
                raise FaultyDensity(
                    f"the log density must return a scalar tensor, not {found}: sum its terms"
                )
            share = share + term
        return share.to(u.dtype)

    def _or_nan(self, compute: Callable[[], Tensor], *shape: int) -> Tensor:
        try:
            return compute()
        except FaultyDensity:
            raise
        except REJECTIONS as rejection:
            self.last_rejection = rejection
            return self.parameters.tensor(math.nan).expand(shape)

    def value(self, u: Tensor, jacobian: bool) -> float:
        """NaN at a rejection."""
        with torch.no_grad():
            return self.total(self._or_nan(lambda: self.local(u, jacobian))).item()

    def value_and_gradient(
        self, u: Tensor, jacobian: bool, may_reject: bool = False
    ) -> tuple[Tensor, Tensor]:
        @recording()
        def both() -> Tensor:
            leaf = u.detach().clone().requires_grad_()
            with _Survey() if self._epsilon is None else contextlib.nullcontext() as survey:
                value = self.local(leaf, jacobian)
            if survey is not None:
                self._epsilon = survey.epsilon
            return torch.cat([value.detach()[None], _pull_back(value, leaf)])

        joined = self.total(self._or_nan(both, 1 + len(u)) if may_reject else both())
        return joined[0], joined[1:]

    @recording()
    def hessian(self, u: Tensor, jacobian: bool) -> Tensor:
        rows: Tensor = torch.autograd.functional.hessian(
            lambda at: self.local(at, jacobian), u.detach().clone()
        )
        return self.total((rows + rows.mT) / 2)

    @recording()
    def hessian_product(self, u: Tensor, jacobian: bool) -> Callable[[Tensor], Tensor]:
        """The Hessian as a function of the vector that it multiplies."""
        leaf = u.detach().clone().requires_grad_()
        gradient = _pull_back(self.local(leaf, jacobian), leaf, create_graph=True)
        return lambda vector: self.total(_pull_back(gradient, leaf, grad_outputs=vector, retain_graph=True))

    def noise(self, value: float) -> float:
        """How much rounding may move a value. It is the same on every process."""
        epsilon = max(self._epsilon or 0, torch.finfo(self.parameters.dtype).eps)
        return 8 * self.total(self.parameters.tensor(epsilon)).item() * (1 + abs(value))

    @torch.no_grad()
    def values(self, draws: Tensor, jacobian: bool) -> Tensor:
        """At each row of a matrix; NaN at a rejection."""
        from tqdm import tqdm

        results = []
        with tqdm(
            total=len(draws), desc="log density", unit="draw", delay=2, disable=not self.is_first
        ) as bar:
            for batch in self._batches(draws, jacobian):
                results.append(batch)
                bar.update(len(batch))
        return self.total(torch.cat(results)) if results else draws.new_empty(0)

    def _batches(self, draws: Tensor, jacobian: bool) -> Iterator[Tensor]:
        def one(u: Tensor) -> Tensor:
            return self._or_nan(lambda: self.local(u, jacobian))

        if len(draws) == 0:
            return
        with _Survey() as survey:
            one(draws[0])
        size = max(_BATCH_ELEMENTS // survey.elements, 1)
        vectorises = size > 1
        for batch in draws.split(size):
            if vectorises:
                try:
                    yield torch.vmap(self.local, (0, None))(batch, jacobian)
                    continue
                except REJECTIONS:
                    pass  # by some of these draws
                except Exception:  # vmap has many ways to refuse; a fault of the model's own comes back below
                    vectorises = False
            yield from (one(u)[None] for u in batch)
