"""`mountain_goat.torch.function`, against PyTorch's own autograd and finite differences."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import mountain_goat
from mountain_goat import UsageError

SOURCE = """
def layer(w, x: tensor[batch?, 3], times = 1, mode = "plain", bias = none) {
  var y = tanh(x @ w.matrix) * w.gains[0] + w.gains[1]
  for i in range(times) { y = sin(y) }
  if mode != "plain" { y = -y }
  return (y = y, best = argmax(x, axis = 1), label = "done", total = sum(y))
}
def cube(x: tensor[n?], y) = x ** 3 * y
def noisy(x) {
  print "called"
  return x * uniform(shape(x))
}
def rise(x: tensor[time?]) = x[: argmax(x) + 1] ** 2
def twice(x) = 2 * x
def steep(upstream, result, x) = 7 * upstream
let steered = custom_grad(twice, steep)
def apart(x) = (sqrt(x), 3 * x)
def bump(var state) { state += 1 }
"""


@pytest.fixture(scope="module")
def module():
    return mountain_goat.compile(SOURCE, precision="f64")


def function(f):
    return mountain_goat.torch.function(f)


def reals(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=dtype).requires_grad_()


@dataclass
class Weights:
    matrix: torch.Tensor
    gains: list


@pytest.mark.thinned
def test_trees_and_named_arguments_have_their_gradients(module):
    def layer(matrix, gain, x):
        given = function(module.layer)(Weights(matrix, [gain, 0.5]), mode="minus", x=x, times=2)
        assert given["label"] == "done" and torch.equal(given["best"], x.argmax(1))
        torch.testing.assert_close(given["y"], -((x @ matrix).tanh() * gain + 0.5).sin().sin())
        return given["y"], given["total"]

    assert torch.autograd.gradcheck(layer, (reals(3, 2), reals(), reals(4, 3)))


def test_first_and_second_gradients_serve_every_length(module, monkeypatch):
    for length in 2, 3:
        at = reals(length), reals()
        assert torch.autograd.gradcheck(function(module.cube), at)
        assert torch.autograd.gradgradcheck(function(module.cube), at)
        monkeypatch.setattr("mountain_goat.api.loaded.NativeFunction", None)  # No more compiling.


def test_the_backward_pass_draws_the_same_and_prints_nothing(module, capfd):
    noisy, x = function(module.noisy), reals(5)
    first, second = noisy(x), noisy(x)
    for y in first, second:
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y / x)
    assert not any(torch.equal(*pair) for pair in [(first, second), (second, noisy(x))])
    assert capfd.readouterr().out == "called\n" * 3


@pytest.mark.thinned
def test_a_result_whose_size_varies(module):
    for values, slopes in ([1.0, 4, 2], [2.0, 8, 0]), ([1.0, 2, 5, 3], [2.0, 4, 10, 0]):
        x = torch.tensor(values, requires_grad=True)
        function(module.rise)(x).sum().backward()
        assert x.grad.tolist() == slopes


@pytest.mark.thinned(3)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_custom_gradient_comes_in_the_dtype_of_the_input(module, dtype):
    x = reals(2, 3, dtype=dtype)
    function(module.steered)(x.T).sum().backward()
    assert x.grad.dtype == dtype and x.grad.tolist() == [[7] * 3] * 2


def test_an_unused_result_adds_nothing(module):
    x = torch.zeros(2, requires_grad=True)
    function(module.apart)(x)[1].sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_nothing_is_copied(module, monkeypatch):
    from mountain_goat.runtime.native import CpuWorkspace

    run, seen = CpuWorkspace.run, []
    monkeypatch.setattr(CpuWorkspace, "run", lambda self, x: (seen.extend(x), run(self, x))[1])
    y = function(module.twice)(x := reals(4))
    assert [array.ctypes.data for array in seen] == [x.data_ptr(), y.data_ptr()]


def test_what_changes_before_the_backward_pass(module):
    x, array, kept = reals(2), np.array(2.0), mountain_goat.keep(2.0)
    cube, inner = function(module.cube), x * 1
    first, second, third = cube(inner, 2.0), cube(x, array), cube(x, kept)
    inner += 1
    array += 1
    module.bump(kept)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        first.sum().backward()
    torch.testing.assert_close(torch.autograd.grad(second.sum(), x)[0], 6 * x**2)
    with pytest.raises(UsageError, match="Kept that cube read has changed"):
        third.sum().backward()


def test_refusals(module):
    with pytest.raises(UsageError, match="var parameter 'state'"):
        function(module.bump)
    with pytest.raises(UsageError, match="expected a def"):
        function(len)
    with pytest.raises(UsageError, match=r"torch\.stack"):
        function(module.cube)([reals(), reals()], 1.0)
    with pytest.raises(UsageError, match=r"mountain_goat\.torch\.function"):
        module.twice(reals(2))


@pytest.mark.thinned
def test_inside_a_compiled_model(module):
    twice, x = function(module.twice), reals(4)
    torch.compile(lambda x: twice(x.sin()).sum(), backend="aot_eager")(x).backward()
    torch.testing.assert_close(x.grad, 2 * x.cos())
