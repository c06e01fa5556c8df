"""Every class of ``torchstan.distributions``, ready for ``pyro.sample``."""

from typing import TYPE_CHECKING

try:
    from pyro.distributions import StudentT as _PyroStudentT
    from pyro.distributions.torch_distribution import TorchDistributionMixin
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'torchstan.pyro needs Pyro: install torchstan with its extra, ".[pyro]"'
    ) from error

from .. import distributions

if TYPE_CHECKING:
    from ..distributions import *

for _name, _class in vars(distributions).items():
    if isinstance(_class, type):
        _members = {"__module__": __name__, "__doc__": _class.__doc__}
        globals()[_name] = type(TorchDistributionMixin)(_name, (_class, TorchDistributionMixin), _members)
        if _name == "StudentT":  # StudentTReparam asserts the type
            _PyroStudentT.register(globals()[_name])
