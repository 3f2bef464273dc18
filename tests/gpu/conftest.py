import pytest

from mountain_goat.diagnostics import RunError
from mountain_goat.runtime import cuda
from tests.engines import GPU_ENGINES


@pytest.fixture(params=GPU_ENGINES)
def gpu(request):
    """The simulated grid, and real hardware where there is any."""
    if request.param == "cuda":
        try:
            cuda.gpu()
        except RunError:
            pytest.skip("there is no GPU")
    return request.param
