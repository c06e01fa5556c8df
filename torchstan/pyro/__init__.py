"""Every class of ``torchstan.distributions``, ready for ``pyro.sample``."""

from typing import TYPE_CHECKING

import torch

from .. import distributions, transforms
from .._extras import needing

with needing("pyro", "torchstan.pyro"):
    from pyro.distributions import StudentT as _PyroStudentT
    from pyro.distributions import constraints as _pyro_constraints
    from pyro.distributions.torch_distribution import TorchDistributionMixin

from . import _forecast

if TYPE_CHECKING:
    from ..distributions import *

__all__ = ["register_bijectors"]

for _name, _class in vars(distributions).items():
    if isinstance(_class, type):
        _members = {"__module__": __name__, "__doc__": _class.__doc__}
        globals()[_name] = type(TorchDistributionMixin)(_name, (_class, TorchDistributionMixin), _members)
        __all__ += [_name]
        _forecast.register(globals()[_name])
        if _name == "StudentT":  # StudentTReparam asserts the type
            _PyroStudentT.register(globals()[_name])


def register_bijectors() -> None:
    """Makes ``biject_to`` and ``transform_to`` give torchstan's transforms for torch's and Pyro's own
    correlation constraints, in this process. The classes here need no such call.

    Free parameters saved before it keep their meaning for ``corr_cholesky``. For ``corr_matrix`` with
    K >= 4 they do not: Pyro orders them row by row, and torchstan column by column.
    """
    transforms._register(torch.distributions.constraints.corr_cholesky, transforms.CorrCholeskyTransform)
    transforms._register(_pyro_constraints.corr_matrix, transforms.CorrMatrixTransform)
