"""Teaches ``pyro.contrib.forecast``, which looks classes up by type, to reshape and cut ours."""

from collections.abc import Callable
from typing import Any

import torch
from pyro.contrib.forecast.util import prefix_condition, reshape_batch
from torch import Tensor

from .. import distributions


def _rebatched(law: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """The law whose batch has been through ``change``, which takes the batch's dimensions first."""
    if isinstance(law, distributions.NegativeBinomial2LogGLM):  # the rows of x are no batch of its own
        from . import NegativeBinomial2

        law = NegativeBinomial2(log_mu=law._statistic(law._log_mean()), phi=law.phi)
    new = law.expand(law.batch_shape)
    new._given = {name: change(getattr(law, name)) for name in law._given}
    if isinstance(law, distributions.PrimaryCensored):
        delay: Any = law.delay.expand(law.batch_shape)
        new.delay = type(delay)(**{name: change(getattr(delay, name)) for name in delay.arg_constraints})
    new._batch_shape = change(torch.empty(law.batch_shape, device="meta")).shape
    new._is_expanded, new._template = False, None
    return new


def _reshape_batch(law: Any, batch_shape: tuple[int, ...]) -> Any:
    return _rebatched(law, lambda x: x.reshape(*batch_shape, *x.shape[len(law.batch_shape) :]))


def _prefix_condition(law: Any, data: Tensor) -> Any:
    """The times are independent, so those in the data are dropped. Time is next to last in a draw."""
    time = len(law.shape()) - 2
    return _rebatched(law, lambda x: x[(slice(None),) * time + (slice(data.shape[-2], None),)])


def register(law: type[Any]) -> None:
    if not issubclass(law, (distributions.LKJ, distributions.LKJCholesky, distributions.LKJCovariance)):
        reshape_batch.register(law, _reshape_batch)
        prefix_condition.register(law, _prefix_condition)
