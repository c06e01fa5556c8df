"""Every class of ``torchstan.distributions``, ready for ``pyro.sample``."""

from typing import TYPE_CHECKING

import torch

try:
    from pyro.distributions import StudentT as _PyroStudentT
    from pyro.distributions import constraints as _pyro_constraints
    from pyro.distributions.torch_distribution import TorchDistributionMixin
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'torchstan.pyro needs Pyro: install torchstan with its extra, ".[pyro]"'
    ) from error

from .. import distributions, transforms

if TYPE_CHECKING:
    from ..distributions import *

for _name, _class in vars(distributions).items():
    if isinstance(_class, type):
        _members = {"__module__": __name__, "__doc__": _class.__doc__}
        globals()[_name] = type(TorchDistributionMixin)(_name, (_class, TorchDistributionMixin), _members)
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
