"""CUDA arrays going in and out of Python."""

import gc

import ml_dtypes
import numpy as np
import pytest

import mountain_goat
from mountain_goat.runtime import cuda, dlpack

SOURCE = """
precision f32
def double(x) = x * 2
def parts(x: tensor[?], y) = (first = x[: argmax(x)], total = sum(x) + y)
"""


class Foreign:
    """Another library's array: a NumPy view's layout, over memory on the device."""

    def __init__(self, whole, view=lambda x: x, number=None):
        with cuda.device().current():
            self.memory, self.streams = cuda.device().holding(whole), []
        self.number = cuda.device().number if number is None else number
        self.is_bf16, self.dtype = whole.dtype == ml_dtypes.bfloat16, whole.dtype
        self.view = view(whole.view(np.uint16) if self.is_bf16 else whole)
        self.address = self.memory.address + self.view.ctypes.data - whole.ctypes.data

    def __dlpack_device__(self):
        return dlpack.CUDA, self.number

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        given = dlpack.description(capsule := self.view.__dlpack__())
        given.data, given.device_type = self.address, dlpack.CUDA
        given.code = dlpack.BFLOAT if self.is_bf16 else given.code
        return capsule


@pytest.fixture(scope="module")
def load():
    return lambda: mountain_goat.compile(SOURCE, device="cuda")


def test_an_array_is_read_where_it_lies_and_its_result_stays(load, driver):
    module, x = load(), Foreign(np.arange(5000, dtype=np.float32))
    module.double(x)
    driver.counts.clear()
    result = module.double(module.double(x))
    assert driver.counts["cuMemAlloc"] == 2 and driver.counts["cuLaunchKernel"] == 0
    assert driver.counts["cuMemcpyDtoHAsync"] == 2, "only the status should come back"
    assert x.streams == [int(cuda.device().stream)] * 2
    assert np.array_equal(np.asarray(result), np.arange(5000) * 4)


@pytest.mark.parametrize(
    ("dtype", "view"),
    [
        (np.float32, np.transpose),
        (np.float32, lambda x: x.ravel()[1:]),
        (np.float32, lambda x: x[::-1, ::2]),
        (np.float32, lambda x: x[:0]),
        (np.float32, lambda x: x[1, 2, ...]),
        (np.float64, lambda x: x),
        (np.float16, lambda x: x),
        (ml_dtypes.bfloat16, lambda x: x),
        (ml_dtypes.bfloat16, np.transpose),
        (np.int32, lambda x: x),
        (np.uint64, lambda x: np.lib.stride_tricks.as_strided(x[0], (999, 4), (0, 8))),
        (np.bool_, np.transpose),
    ],
)
def test_any_layout_and_type(load, dtype, view):
    whole = np.arange(12).reshape(3, 4).astype(dtype)
    found = np.asarray(load().double(Foreign(whole, view)))
    assert np.array_equal(found, view(whole).astype(float) * 2)
    assert np.array_equal(dlpack.CudaArray.borrowed(Foreign(whole, view)), view(whole))


def test_results_are_trees_and_may_vary(load):
    result = load().parts(Foreign(np.float32([1, 2, 9, 3])), 0.5)
    assert (np.asarray(result["first"]).tolist(), float(result["total"])) == ([1, 2], 15.5)


def test_a_lent_result_lives_as_long_as_its_capsule(load, driver):
    result = load().double(Foreign(np.ones((2, 3), np.float32)))
    assert result.__dlpack_device__() == (dlpack.CUDA, 0)
    address, capsule = result.address, result.__dlpack__(stream=1)
    lent = dlpack.description(capsule)
    assert (lent.data, lent.device_type, lent.shape[:2], lent.bits) == (address, 2, [2, 3], 32)
    driver.counts.clear()
    load().double(result)
    assert driver.counts["cuCtxSynchronize"] == 1, "the borrower may be writing to it"
    del result
    gc.collect()
    assert address in dict(driver.extents())
    del capsule
    assert address not in dict(driver.extents())
    assert driver.counts["cuCtxSynchronize"] == 2, "the borrower's kernels may still be queued"


def test_arrays_that_are_elsewhere(load):
    with pytest.raises(mountain_goat.UsageError, match="is on GPU 5"):
        load().double(Foreign(np.ones(2), number=5))
    with pytest.raises(mountain_goat.UsageError, match='device="cuda"'):
        mountain_goat.compile(SOURCE).double(Foreign(np.ones(2)))


def test_pytorch(load, gpu):
    if gpu or not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("this needs a real GPU")
    x = torch.randn(4096, 4096, device="cuda")
    y = x @ x  # It is still being written when the call starts.
    assert torch.equal(torch.from_dlpack(load().double(y)), y * 2)
    assert torch.equal(torch.from_dlpack(load().double(y.T)), y.T * 2)
