"""A Pyro model as a log density and its parameters' declarations."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions.constraints import Constraint

from .parameters import Declaration, bijection
from .target import FaultyDensity, LogDensity, recording


@contextlib.contextmanager
def _in_float64() -> Iterator[None]:
    """For the tensors that the model makes."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _to_float64(item: Any) -> Any:
    if isinstance(item, Tensor) and item.is_floating_point():
        return item.double()
    if type(item) in (list, tuple):
        return type(item)(map(_to_float64, item))
    return {key: _to_float64(value) for key, value in item.items()} if type(item) is dict else item


def _tensors_in(item: Any) -> list[Tensor]:
    """Those that a distribution or a constraint holds."""
    if isinstance(item, (Constraint, torch.distributions.Distribution)):
        item = vars(item)
    if isinstance(item, (dict, list, tuple)):
        return [
            tensor
            for part in (item.values() if isinstance(item, dict) else item)
            for tensor in _tensors_in(part)
        ]
    return [item] if isinstance(item, Tensor) else []


class _LatentSites(Messenger):  # type: ignore[misc]
    """Declares each latent site, and gives it a value inside its support without sampling."""

    def __init__(self, support_of: Callable[[str, dict[str, Tensor]], Constraint]) -> None:
        super().__init__()
        self._support_of = support_of
        self.declarations: dict[str, Declaration] = {}
        self.device: torch.device | None = None
        self._leaves: list[Tensor] = []

    def _depends_on_latents(self, tensor: Tensor) -> bool:
        if not (tensor.requires_grad and self._leaves):
            return False
        return any(
            g is not None
            for g in torch.autograd.grad(tensor.sum(), self._leaves, retain_graph=True, allow_unused=True)
        )

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        name, law = site["name"], site["fn"]
        if site_is_subsample(site):
            if law.subsample_size is not None and law.subsample_size < law.size:
                raise ValueError(
                    f"the plate {name} draws a subsample, so the log density is random: leave out "
                    "subsample_size"
                )
            return
        if site["is_observed"]:
            return
        if law.support.is_discrete:
            raise ValueError(f"the latent site {name} is discrete: sum it out of the model, or observe it")
        self.device = self.device or next((x.device for x in _tensors_in(law) if not x.is_cpu), None)
        shape, transform = law.batch_shape + law.event_shape, bijection(law.support)
        moves = any(map(self._depends_on_latents, _tensors_in(law.support)))
        self.declarations[name] = functools.partial(self._support_of, name) if moves else law.support, shape
        self._leaves.append(
            torch.zeros(transform.inverse_shape(shape), device=self.device, requires_grad=True)
        )
        site["value"] = transform(self._leaves[-1])


class _Reached(Exception):
    """Carries a site's support out of the model."""


class _GivenValues(Messenger):  # type: ignore[misc]
    """Gives each latent site its value, up to the one named ``last``."""

    def __init__(self, values: dict[str, Tensor], last: str | None = None) -> None:
        super().__init__()
        self.unused, self._last = dict(values), last

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        if site["is_observed"] or site_is_subsample(site):
            return
        if site["name"] == self._last:
            raise _Reached(site["fn"].support)
        if site["name"] not in self.unused:
            raise _changing_sites(site["name"])
        site["value"] = self.unused.pop(site["name"])


def _changing_sites(name: str) -> FaultyDensity:
    return FaultyDensity(
        f"the latent site {name} comes and goes with the values of others: sample it in every branch"
    )


def describe(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[LogDensity, dict[str, Declaration], torch.device | None]:
    args, kwargs = _to_float64((args, kwargs))

    def run(given: _GivenValues) -> Tensor:
        # The trace's checks read the values, which vmap does not allow. The distributions' own stay on, since
        # without them some score an impossible point.
        with _in_float64(), pyro.settings.context(validate_poutine=False), poutine.block(), given:
            total: Tensor = poutine.trace(model).get_trace(*args, **kwargs).log_prob_sum()
        return total

    def log_density(**values: Tensor) -> Tensor:
        total = run(given := _GivenValues(values))
        if given.unused:
            raise _changing_sites(next(iter(given.unused)))
        return total

    def support_of(name: str, earlier: dict[str, Tensor]) -> Constraint:
        try:
            with pyro.validation_enabled(False):  # a rejected draw has values too
                run(_GivenValues(earlier, last=name))
        except _Reached as reached:
            return reached.args[0]  # type: ignore[no-any-return]
        raise _changing_sites(name)

    with _in_float64(), recording(), poutine.block(), _LatentSites(support_of) as sites:
        sites.device = next((x.device for x in _tensors_in((args, kwargs)) if not x.is_cpu), None)
        # Scoring the observed sites once, with validation, names any datum outside its support.
        poutine.trace(model).get_trace(*args, **kwargs).log_prob_sum()
    return log_density, sites.declarations, sites.device
