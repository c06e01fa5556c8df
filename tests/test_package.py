"""The package as a whole: what it imports, its extras, and ``python -m torchstan``."""

import importlib
import importlib.resources
import runpy
import subprocess
import sys

import pytest
import torch

import torchstan
from torchstan import Model, backends

from .test_model import binomial


def test_importing_it_loads_nothing_beyond_torch_and_the_standard_library():
    script = "import sys, torch; old = set(sys.modules); import torchstan; print(*sys.modules.keys() - old)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"torchstan"}


@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.parametrize(
    ("package", "extra", "use"),
    [
        ("pyro", "pyro", lambda: importlib.import_module("torchstan.pyro")),
        ("pyro", "pyro", lambda: Model.from_pyro(print)),
        ("arviz", "arviz", lambda: binomial().laplace(10).to_arviz()),
        ("matplotlib", "plot", lambda: binomial().laplace(10).plot()),
    ],
    ids=["torchstan.pyro", "from_pyro", "to_arviz", "plot"],
)
def test_a_missing_extra_is_named(package, extra, use, monkeypatch):
    for name in [*sys.modules]:
        if name.startswith((f"{package}.", "torchstan.pyro", "torchstan.model.from_pyro")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf'needs {package}.*pip install "\.\[{extra}\]"'):
        use()


def test_it_is_marked_as_typed():
    assert (importlib.resources.files(torchstan) / "py.typed").is_file()


def test_running_it_describes_the_installation(capsys, set_threads):
    set_threads(3)
    runpy.run_module("torchstan", run_name="__main__")
    version, instructions, threads, cuda = capsys.readouterr().out.splitlines()
    assert version == f"torchstan {torchstan.__version__}, with torch {torch.__version__}"
    assert instructions.startswith(f"instruction set: {backends.instruction_set()} ")
    assert threads == "threads: 3"
    assert cuda.startswith("CUDA: built" if backends.has_cuda() else "CUDA: not built")
