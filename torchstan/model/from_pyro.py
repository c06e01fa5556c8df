"""A Pyro model as a log density and its parameters' declarations."""

import contextlib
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
from .target import LogDensity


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

    def __init__(self) -> None:
        super().__init__()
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
        if any(map(self._depends_on_latents, _tensors_in(law.support))):
            raise ValueError(
                f"the support of {name} depends on another latent site: sample it on a fixed range, and "
                "scale it afterwards"
            )
        self.device = self.device or next((x.device for x in _tensors_in(law) if not x.is_cpu), None)
        shape, transform = law.batch_shape + law.event_shape, bijection(law.support)
        self.declarations[name] = law.support, shape
        self._leaves.append(
            torch.zeros(transform.inverse_shape(shape), device=self.device, requires_grad=True)
        )
        site["value"] = transform(self._leaves[-1])


def describe(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[LogDensity, dict[str, Declaration], torch.device | None]:
    args, kwargs = _to_float64((args, kwargs))
    with _in_float64(), torch.enable_grad(), poutine.block(), _LatentSites() as sites:
        sites.device = next((x.device for x in _tensors_in((args, kwargs)) if not x.is_cpu), None)
        # Scoring the observed sites once, with validation, names any datum outside its support.
        poutine.trace(model).get_trace(*args, **kwargs).log_prob_sum()

    def log_density(**values: Tensor) -> Tensor:
        # Pyro's own checks read the values, which vmap does not allow.
        with _in_float64(), pyro.validation_enabled(False), poutine.block():
            total: Tensor = (
                poutine.trace(poutine.condition(model, values)).get_trace(*args, **kwargs).log_prob_sum()
            )
        return total

    return log_density, sites.declarations, sites.device
