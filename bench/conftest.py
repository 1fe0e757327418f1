import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def timed(benchmark, device):
    """Times a call, until the device has finished its work."""
    wait = torch.cuda.synchronize if device == "cuda" else int
    return lambda call: benchmark(lambda: (call(), wait()))
