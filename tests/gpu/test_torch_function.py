"""A def's backward pass on the GPU."""

import numpy as np
import pytest
import torch

import mountain_goat
from mountain_goat.api.pullbacks import Recorded
from mountain_goat.runtime.dlpack import CudaArray

pytestmark = pytest.mark.thinned


@pytest.fixture
def noisy(gpu):
    source = "def noisy(x: tensor[n?]) = x * uniform(n)"
    return mountain_goat.compile(source, device="cuda", precision="f32").noisy


def test_tensors_on_the_cpu(noisy):
    x = torch.arange(1.0, 6.0, requires_grad=True)
    y = mountain_goat.torch.function(noisy)(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y / x)


def test_arrays_on_the_gpu_stay_there(noisy):
    x, upstream = (CudaArray.holding(np.full(5, n, np.float32)) for n in (2, 3))
    recorded = Recorded(noisy, ())
    y = recorded.call([x], {}, [x])
    pullback = recorded.pullback()
    [gradient] = Recorded(pullback, recorded.stream).call([x], {pullback.key: [upstream]}, [])
    assert isinstance(gradient, CudaArray)
    np.testing.assert_allclose(np.asarray(gradient), 1.5 * np.asarray(y), rtol=1e-6)
