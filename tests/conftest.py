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


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    torch.distributions.Distribution.set_default_validate_args(True)  # torch.compile switches it off for good


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    """Makes a test run on the CPU's fastest backend and on CUDA."""
    return torch.device(request.param)


@pytest.fixture(params=[*backends.available_instruction_sets(), pytest.param("cuda", marks=NEEDS_GPU)])
def backend_device(request):
    """Makes a test run on every backend, and gives the device for its tensors."""
    default = backends.instruction_set()
    if request.param != "cuda":
        backends.set_instruction_set(request.param)
    yield torch.device("cuda" if request.param == "cuda" else "cpu")
    backends.set_instruction_set(default)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
