"""The table. Each module here has an ``entries()``, and may have a C++ file with its Stan Math peers."""

import importlib
import pkgutil

from ..problem import Entry


def entries() -> dict[str, Entry]:
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    return {entry.name: entry for module in modules for entry in module.entries()}
