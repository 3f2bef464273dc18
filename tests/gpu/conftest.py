import pytest

from mountain_goat.runtime import cuda
from tests.gpu import stand_in


@pytest.fixture(autouse=True)
def gpu():
    """Real hardware where there is any, and else the stand-in."""
    pytest.importorskip("triton")
    return stand_in.installed()


@pytest.fixture
def slow(request):
    if not request.config.getoption("all"):
        pytest.skip("Triton takes long over this much")


@pytest.fixture
def driver(gpu, monkeypatch):
    """The stand-in, freshly met, for tests that count its calls or make it fail."""
    if gpu is None:
        pytest.skip("this needs the stand-in for the driver")
    for name in ("status", "devices", "capability", "memory", "shared_bytes", "refusals"):
        monkeypatch.setattr(gpu, name, getattr(gpu, name))
    cuda.device.cache_clear()
    gpu.counts.clear()
    yield gpu
    cuda.device.cache_clear()
