"""What is timed: a summed log density and its gradient in every parameter, in each library's terms."""

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

DTYPES = {"float64": torch.float64, "float32": torch.float32}


class Unavailable(Exception):
    """A peer that is not installed."""


class Peer:
    """A peer's module, imported when it is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        try:
            module = importlib.import_module(self._name)
        except ImportError as error:
            raise Unavailable(f"{error.name} is not installed (`make bench` installs it)") from error
        setattr(self, attribute, getattr(module, attribute))
        return getattr(module, attribute)


JAX, JNP = Peer("jax"), Peer("jax.numpy")
NUMPYRO, PYRO = Peer("numpyro.distributions"), Peer("pyro.distributions")
SCIPY_SPECIAL, SCIPY_STATS = Peer("scipy.special"), Peer("scipy.stats")


@dataclass(frozen=True)
class Stan:
    """A function in a C++ file of bench/families, and how the problem's tensors become its arrays."""

    source: str
    function: str
    arrays: Callable[..., Sequence[Tensor]] = torch.broadcast_tensors


@dataclass
class Problem:
    """Each form takes the data and then the parameters, and gives terms to be summed."""

    data: tuple[Tensor, ...]
    parameters: tuple[Tensor, ...]
    function: Callable[..., Tensor]  # takes `reduction` too, if `reduces`
    with_class: Callable[..., Tensor] | None = None
    with_torch: Callable[..., Tensor] | None = None  # or Pyro
    with_jax: Callable[..., Any] | None = None
    with_stan: Stan | None = None
    with_scipy: Callable[..., Any] | None = None  # for a problem without parameters, as it has no gradients
    reduces: bool = True
    elements: int = 0  # what times are divided by; by default, the first tensor's

    def __post_init__(self) -> None:
        self.elements = self.elements or self.arguments[0].numel()
        for parameter in self.parameters:
            parameter.requires_grad_()

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.data + self.parameters


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[], Problem]
    is_small: bool = False  # timed by the call, and held against torch and Pyro alone


def log_uniform(low: float, high: float, shape: int | Sequence[int], dtype: torch.dtype) -> Tensor:
    return low * (high / low) ** torch.rand(shape, dtype=dtype)


def at_sizes(build: Callable[[int, torch.dtype], Problem], *sizes: str) -> Iterator[Workload]:
    """A workload for each size and dtype."""
    for size in sizes:
        for label, dtype in DTYPES.items():
            count = int(float(size))
            yield Workload(
                f"{build.__name__} {size} {label}", functools.partial(build, count, dtype), count <= 100
            )
