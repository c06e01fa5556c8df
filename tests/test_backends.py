"""Choosing and loading the compiled kernels."""

import os
import subprocess
import sys

import pytest

from torchstan import _C, backends


def import_with(instruction_set):
    script = "import torchstan; print(torchstan.backends.instruction_set())"
    environment = {**os.environ, "TORCHSTAN_ISA": instruction_set}
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )


def test_the_widest_instruction_set_is_the_default():
    assert import_with("").stdout.strip() == [*_C.supported_x86_sets(), "baseline"][0]


def test_the_environment_forces_an_instruction_set():
    assert import_with("baseline").stdout.strip() == "baseline"


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match=r"must be one of .*baseline.*not 'mmx'"):
        backends.set_instruction_set("mmx")


def test_a_build_without_cuda_says_how_to_rebuild(monkeypatch):
    monkeypatch.setattr(backends, "has_cuda", lambda: False)
    with pytest.raises(RuntimeError, match=r"built without CUDA.*TORCHSTAN_CUDA=1 pip install"):
        backends.cuda_library()


@pytest.mark.skipif(
    not backends.has_cuda() and os.environ.get("TORCHSTAN_CUDA") != "1", reason="built without CUDA"
)
def test_the_cuda_library_loads_and_holds_the_ops():
    try:
        _C.use_cpu_backend(backends.cuda_library())  # only to ask it for a signature
        assert _C.count_arguments("beta_binomial_lpmf") == 2
    finally:
        backends.set_instruction_set(backends.instruction_set())
