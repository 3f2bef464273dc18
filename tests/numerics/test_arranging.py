"""`split`, `repeat`, `roll`, `cumprod` and the layers that resize or regroup, against NumPy."""

import numpy as np
import pytest

import mountain_goat

random = np.random.default_rng(0).standard_normal
X, DEEP = random((2, 6, 3, 4)), random((2, 1, 4, 2, 3))
GAIN, WEIGHT = random(6), random((6, 2, 3, 2))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def group_norm(x, groups, gain, shift):
    grouped = x.reshape(len(x), groups, -1)
    centred = grouped - grouped.mean(-1, keepdims=True)
    normalised = (centred / np.sqrt(grouped.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)
    return (normalised.swapaxes(1, -1) * gain + shift).swapaxes(1, -1)


def bilinear(x, *factors):
    for axis, factor in zip((2, 3), factors):
        known = np.arange(x.shape[axis])
        wanted = (np.arange(len(known) * factor) + 0.5) / factor - 0.5
        x = np.apply_along_axis(lambda row, a, b: np.interp(a, b, row), axis, x, wanted, known)
    return x


def conv_transpose(x, weight, stride=(1, 1), padding=(0, 0), extra=(0, 0), groups=1, dilation=1):
    """Each input pixel adds a copy of the kernel to the output."""
    spans = (np.array(weight.shape[2:]) - 1) * dilation + 1
    height, width = (np.array(x.shape[2:]) - 1) * stride + spans + extra
    out = np.zeros((len(x), weight.shape[1] * groups, height, width))
    for i, j in np.ndindex(x.shape[2:]):
        pairs = zip(np.split(x[:, :, i, j], groups, 1), np.split(weight, groups))
        stamp = np.concatenate([np.einsum("bc,cohw->bohw", *pair) for pair in pairs], 1)
        corner = out[..., i * stride[0] :, j * stride[1] :]
        corner[..., : spans[0] : dilation, : spans[1] : dilation] += stamp
    return out[..., padding[0] : height - padding[0], padding[1] : width - padding[1]]


EXPECTED = {
    **{f"split(x, 2, {axis})[1]": np.split(X, 2, axis)[1] for axis in (0, 1, -1)},
    "split(x, (1, 0, 2), 2)[2]": X[:, :, 1:],
    "split(deep, 2, 2)[1]": DEEP[:, :, 2:],
    "repeat(x, 3, 1)": np.repeat(X, 3, 1),
    "repeat(x > 0, 2)": np.repeat(X > 0, 2),
    "repeat(x, 0, -1)": np.repeat(X, 0, -1),
    "roll(x, -7, 1)": np.roll(X, -7, 1),
    "roll(x, 5)": np.roll(X, 5),
    "roll(x, (1, -1), (2, 3))": np.roll(X, (1, -1), (2, 3)),
    "roll(x[:0], 1, 0)": X[:0],
    "vmap(n => roll(gain, n))(arange(-1, 2))": [np.roll(GAIN, n) for n in (-1, 0, 1)],
    "cumprod(x, 1)": np.cumprod(X, 1),
    "vmap(cumprod)(x)": np.cumprod(X, -1),
    "cumprod(x > -1)": np.cumprod(X > -1, -1),
    "cumprod(x[:0], 0)": X[:0],
    "nn.softmax(x, axis = 1)": softmax(X, 1),
    "nn.log_softmax(x, axis = 0)": np.log(softmax(X, 0)),
    "nn.group_norm(x, 3, gain, -gain)": group_norm(X, 3, GAIN, -GAIN),
    "nn.group_norm(x[:, :, 0, 0], 2, 2, gain)": group_norm(X[:, :, 0, 0], 2, 2, GAIN),
    "nn.upsample(x, (2, 3))": X.repeat(2, 2).repeat(3, 3),
    "nn.upsample(x[0], 2)": X[0].repeat(2, 2),
    'nn.upsample(x, (3, 2), "bilinear")': bilinear(X, 3, 2),
    "nn.conv_transpose2d(x[0], w)": conv_transpose(X, WEIGHT)[0],
    "nn.conv_transpose2d(x, w, (2, 3), (1, 0), 1, 2, 2)": conv_transpose(
        X, WEIGHT, (2, 3), (1, 0), (1, 1), 2, 2
    ),
    "nn.conv_transpose1d(x[:, :, 0], w[:, :, 0], 3, 1)": conv_transpose(
        X[:, :, :1], WEIGHT[:, :, :1], (1, 3), (0, 1)
    )[:, :, 0],
}


@pytest.fixture(scope="module")
def results():
    """The sizes of `x` are known only when running."""
    module = mountain_goat.compile(
        f"import nn\ndef f(x: tensor[?, ?, ?, ?], deep, gain, w) = ({', '.join(EXPECTED)})"
    )
    return dict(zip(EXPECTED, module.f(X, DEEP, GAIN, WEIGHT)))


@pytest.mark.parametrize("text", EXPECTED)
def test_it_agrees_with_numpy(results, text):
    np.testing.assert_allclose(results[text], EXPECTED[text], atol=1e-12, strict=True)


@pytest.mark.thinned(2)
@pytest.mark.parametrize(
    "text",
    [
        "cumprod(roll(repeat(split(x, 2, 1)[1], 2, 2), 1, 2), 1)",
        'nn.log_softmax(nn.upsample(nn.group_norm(x, 2, w[:, 0, 0, 0], 1), 2, "bilinear"), 1)',
        "vmap(image => nn.conv_transpose2d(image, w, 2, 1))(nn.upsample(x, 2))",
    ],
    ids=["arranging", "normalising", "convolving"],
)
def test_gradients(text):
    module = mountain_goat.compile(
        f"import nn\ndef f(x, w) = {text}\n"
        "def loss(p) = sum(sin(f(p[0], p[1])))\nlet slope = grad(loss)"
    )
    with_zeros = np.where(abs(X) < 0.3, 0, X)
    assert mountain_goat.gradcheck(module.loss, module.slope, (with_zeros, WEIGHT))
