"""What is timed: an entry of the table, a case along the axes, and the problem that the two make."""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

DTYPES = {"float64": torch.float64, "float32": torch.float32}
DERIVATIVES = ("value", "gradient", "hessian")
IN_PYRO = ("svi", "nuts")
AXES: dict[str, tuple[Any, ...]] = {
    "task": DERIVATIVES + IN_PYRO,
    "precision": tuple(DTYPES),
    "size": (10, 10**3, 10**5, 10**7),
    "layout": ("element", "column", "scalar"),
    "memory": ("contiguous", "strided"),
    "shapes": ("everyday", "extreme"),
}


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


JAX, JNP, JAX_SPECIAL = Peer("jax"), Peer("jax.numpy"), Peer("jax.scipy.special")
NUMPYRO, PYRO = Peer("numpyro.distributions"), Peer("pyro.distributions")
SCIPY_SPECIAL, SCIPY_STATS = Peer("scipy.special"), Peer("scipy.stats")


@dataclass(frozen=True)
class Case:
    """A point along the axes, and the makers of its inputs. An empty task or layout is the entry's own."""

    task: str = ""
    precision: str = "float64"
    size: int = 10**5  # of the largest tensor, roughly
    layout: str = ""  # which elements share a parameter
    memory: str = "contiguous"
    shapes: str = "everyday"

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def is_small(self) -> bool:
        """Timed by the call, and held against torch and Pyro alone."""
        return self.size < 10**4

    @property
    def batch(self) -> tuple[int, ...]:
        if self.layout != "column":
            return (self.size,)
        columns = min(100, math.isqrt(self.size))
        return self.size // columns, columns

    @property
    def elements(self) -> int:
        return math.prod(self.batch)

    @property
    def shared(self) -> tuple[int, ...]:
        """The part of the batch that shares a parameter: the ``sample_shape`` that fills the batch."""
        return {"element": (), "column": self.batch[:1], "scalar": self.batch}[self.layout]

    @property
    def own(self) -> tuple[int, ...]:
        """The shape of a parameter."""
        return self.batch[len(self.shared) :]

    def of_rows(self, length: int) -> "Case":
        """The case whose elements are rows of this length."""
        return replace(self, size=max(1, self.size // length))

    def normal(self, *event: int) -> Tensor:
        return torch.randn((*self.own, *event), dtype=self.dtype)

    def log_uniform(self, low: float, high: float, *event: int) -> Tensor:
        return low * (high / low) ** torch.rand((*self.own, *event), dtype=self.dtype)

    def shape(self, low: float = 0.3, high: float = 30, *event: int) -> Tensor:
        """A shape parameter. Extreme ones reach 1e15."""
        return self.log_uniform(low, 1e15 if self.shapes == "extreme" else high, *event)


@dataclass(frozen=True)
class Stan:
    """A function in a C++ file of bench/families, which takes all gradients.

    ``arrays`` makes its arrays from the problem's tensors. Without it they must all have one shape.
    """

    source: str
    function: str
    arrays: Callable[..., Sequence[Tensor]] | None = None


Form = Callable[..., Any] | None


@dataclass
class Problem:
    """Each form takes the data and then the parameters, holds no tensor itself, and gives terms to sum."""

    data: tuple[Tensor, ...]
    parameters: tuple[Tensor, ...]
    function: Form = None  # takes `reduction` too, if it has it
    with_class: Form = None
    with_torch: Form = None  # or Pyro
    with_jax: Form = None
    with_stan: Stan | None = None
    with_scipy: Form = None
    # A Pyro site's distribution and its observation or None, by our class and by Pyro's.
    site: Form = None
    pyro_site: Form = None
    elements: int = 0  # what times are divided by; by default, the broadcast tensors'
    is_random: bool = False  # so the forms cannot be checked against each other

    def __post_init__(self) -> None:
        self.elements = self.elements or max(x.numel() for x in self.arguments)
        self.data = tuple(x.detach() for x in self.data)
        self.parameters = tuple(x.detach().requires_grad_() for x in self.parameters)

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.data + self.parameters

    def map(self, change: Callable[[Tensor], Tensor]) -> "Problem":
        """With each tensor changed: moved to a device, say."""
        return replace(
            self, data=tuple(map(change, self.data)), parameters=tuple(map(change, self.parameters))
        )


@dataclass(frozen=True)
class Entry:
    name: str
    build: Callable[[Case], Problem]
    tasks: tuple[str, ...] = DERIVATIVES
    layouts: tuple[str, ...] = AXES["layout"]  # the usual one first
    loop_size: int = 10**6  # SciPy and Stan loop over the elements, so they are timed on at most this many

    def settle(self, case: Case) -> Case | None:
        """With the entry's own task and layout filled in, or None if it has no such case."""
        task = case.task or ("gradient" if "gradient" in self.tasks else "value")
        case = replace(case, task=task, layout=case.layout or self.layouts[0])
        return case if case.task in self.tasks and case.layout in self.layouts else None

    def problem(self, case: Case) -> Problem:
        torch.manual_seed(0)
        problem = self.build(case)
        if case.shapes == "extreme":  # Stan's series then run for minutes, and counts overflow its integers
            problem.with_stan = None
        if case.memory == "strided":
            return problem.map(lambda x: torch.stack([x, x], -1)[..., 0])
        return problem
