"""Each module here has a ``workloads()``, and may have a C++ file with its Stan Math peers."""

import importlib
import pkgutil
from collections.abc import Iterator

from ..problem import Workload


def workloads() -> Iterator[Workload]:
    for module in pkgutil.iter_modules(__path__):
        yield from importlib.import_module(f"{__name__}.{module.name}").workloads()
