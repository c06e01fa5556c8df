import pytest
import torch
from hypothesis import HealthCheck, settings

from torchstan import backends

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the cases that need a GPU")


def pytest_collection_modifyitems(config, items):
    if config.getoption("gpu"):
        config.hook.pytest_deselected(
            items=[item for item in items if NEEDS_GPU.mark not in item.own_markers]
        )
        items[:] = [item for item in items if NEEDS_GPU.mark in item.own_markers]


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    torch.distributions.Distribution.set_default_validate_args(True)  # torch.compile switches it off for good


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    """Makes a test run on the CPU's fastest backend and on CUDA."""
    return torch.device(request.param)


def _on_backend(name):
    default = backends.instruction_set()
    if name != "cuda":
        backends.set_instruction_set(name)
    yield torch.device("cuda" if name == "cuda" else "cpu")
    backends.set_instruction_set(default)


@pytest.fixture(params=[*backends.available_instruction_sets(), pytest.param("cuda", marks=NEEDS_GPU)])
def backend_device(request):
    """Makes a test run on every backend, and gives the device for its tensors."""
    yield from _on_backend(request.param)


@pytest.fixture(params=["cuda_on_host", pytest.param("cuda", marks=NEEDS_GPU)])
def cuda_kernels(request):
    """Makes a test run the CUDA kernels on the host and on a GPU, and gives the device for its tensors."""
    if request.param not in ("cuda", *backends.available_instruction_sets()):
        pytest.skip("built without the test backends")
    yield from _on_backend(request.param)


@pytest.fixture(params=[pytest.param("cuda", marks=NEEDS_GPU)])
def gpu(request):
    """The device, for a test that means nothing without a GPU."""
    return torch.device(request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
