"""Convolutions and pools, against loops in NumPy and against differences."""

import numpy as np
import pytest

import mountain_goat

random = np.random.default_rng(0).standard_normal


def patches(x, window, stride, padding, dilation, blank):
    """Each output position, with what its window sees."""
    framed = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in padding)], constant_values=blank)
    spans = [(n - 1) * dilation + 1 for n in window]
    starts = [range(0, n - span + 1, stride) for n, span in zip(framed.shape[2:], spans)]
    return [
        [framed[..., i : i + spans[0] : dilation, j : j + spans[1] : dilation] for j in starts[1]]
        for i in starts[0]
    ]


def convolved(x, weight, stride, padding, dilation, groups):
    seen = np.array(patches(x, weight.shape[2:], stride, padding, dilation, 0))
    pairs = zip(np.split(seen, groups, 3), np.split(weight, groups))
    return np.concatenate([np.einsum("ijbchw,ochw->boij", *pair) for pair in pairs], 1)


@pytest.mark.parametrize(
    ("window", "stride", "padding", "dilation", "groups"),
    [((3, 3), 1, (1, 1), 1, 1), ((2, 3), 2, (0, 2), 2, 2), ((1, 1), 2, (0, 0), 1, 4)],
)
def test_conv2d(window, stride, padding, dilation, groups):
    module = mountain_goat.compile(
        "import nn\n"
        f"def f(x, w) = nn.conv2d(x, w, {stride}, {padding}, {dilation}, {groups})\n"
        "def loss(p) = sum(sin(f(p[0], p[1])))\n"
        "let slope = grad(loss)"
    )
    x, weight = random((2, 4, 7, 8)), random((8, 4 // groups, *window))
    expected = convolved(x, weight, stride, padding, dilation, groups)
    np.testing.assert_allclose(module.f(x, weight), expected, atol=1e-12)
    assert mountain_goat.gradcheck(module.loss, module.slope, (x, weight))


def test_conv1d_takes_one_example_or_a_batch():
    module = mountain_goat.compile("import nn\ndef f(x, w) = nn.conv1d(x, w, 2, 1)")
    x, weight = random((2, 3, 9)), random((5, 3, 3))
    expected = convolved(x[:, :, None], weight[:, :, None], 2, (0, 1), 1, 1)[:, :, 0]
    np.testing.assert_allclose(module.f(x, weight), expected, atol=1e-12)
    np.testing.assert_allclose(module.f(x[1], weight), expected[1], atol=1e-12)


@pytest.mark.parametrize(("name", "blank"), [("max", -np.inf), ("avg", 0)])
def test_pools(name, blank):
    module = mountain_goat.compile(
        f"import nn\ndef f(x) = (nn.{name}_pool2d(x, 3, 2, 1), nn.{name}_pool2d(x, 2))\n"
        "def loss(x) = sum(sin(f(x)[0]))\nlet slope = grad(loss)"
    )
    x, reduce = random((2, 3, 7, 6)) - 5, np.max if name == "max" else np.mean
    for found, (n, stride, padding) in zip(module.f(x), [(3, 2, 1), (2, 2, 0)]):
        seen = np.array(patches(x, (n, n), stride, (padding, padding), 1, blank))
        np.testing.assert_allclose(found, reduce(seen, (4, 5)).transpose(2, 3, 0, 1))
    assert mountain_goat.gradcheck(module.loss, module.slope, x)


def test_the_wrong_number_of_channels_is_refused_at_the_users_line():
    with pytest.raises(mountain_goat.CompileError, match=r"<source>:2: error: .*4.*3"):
        mountain_goat.compile("import nn\nprint nn.conv2d(ones(1, 4, 5, 5), ones(2, 3, 1, 1))")
