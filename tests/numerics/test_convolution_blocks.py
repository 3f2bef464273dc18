"""Each way that `convolution.mg` cuts up the work, with its gradients, against PyTorch."""

import numpy as np
import pytest
import torch

import mountain_goat

# Of the images and the weight; the stride, padding, dilation and groups.
CASES = {
    "one image in shares": ((1, 40, 24, 20), (6, 40, 3, 3), (1, 1, 1, 1)),
    "several blocks of each image": ((9, 32, 18, 30), (3, 32, 3, 3), (1, (1, 0), 1, 1)),
    "strided groups": ((2, 6, 11, 9), (4, 3, 3, 4), ((2, 1), 2, (1, 2), 2)),
    "padding past the window": ((2, 3, 5, 6), (2, 3, 2, 2), (1, 3, 1, 1)),
    "depthwise": ((3, 4, 9, 37), (4, 1, 7, 5), (1, (3, 1), (1, 2), 4)),
    "depthwise, twice over, strided": ((2, 3, 9, 8), (6, 1, 3, 3), (2, 1, 1, 3)),
    "one input": ((2, 1, 6, 7), (5, 1, 3, 3), (1, 1, 1, 1)),
    "Winograd's, odd sides": ((3, 32, 27, 13), (33, 32, 3, 3), (1, (1, 2), 1, 1)),
    "Winograd's, small images": ((8, 34, 8, 7), (32, 34, 3, 3), (1, 0, 1, 1)),
    "Winograd's, many filters": ((1, 32, 14, 13), (64, 32, 3, 3), (1, 1, 1, 1)),
    "no images": ((0, 2, 6, 7), (2, 2, 3, 3), (1, 1, 1, 1)),
}
TYPES = {"fixed": "", "any batch": ": tensor[?, c, h, w]", "any size": ": tensor[?, c, ?, ?]"}


@pytest.mark.thinned(6)
@pytest.mark.parametrize("type", TYPES.values(), ids=TYPES)
@pytest.mark.parametrize(("images", "weight", "how"), CASES.values(), ids=CASES)
def test_values_and_gradients(images, weight, how, type):
    module = mountain_goat.compile(f"""
        import nn
        def convolved(given) = nn.conv2d(...given, ...{how})
        def loss(given) = sum(sin(convolved(given)))
        def run(x{type}, weight) = (convolved((x, weight)), grad(loss)((x, weight)))
    """)
    torch.manual_seed(0)
    given = [torch.randn(x, dtype=torch.float64, requires_grad=True) for x in (images, weight)]
    expected = torch.nn.functional.conv2d(*given, None, *how)
    slopes = torch.autograd.grad(expected.sin().sum(), given)
    found, ours = module.run(*(x.detach() for x in given))
    for a, b in zip((found, *ours), (expected, *slopes)):
        np.testing.assert_allclose(a, b.detach(), rtol=0, atol=1e-9)


def test_a_depthwise_padding_may_be_a_param():
    module = mountain_goat.compile("""
        import nn
        param padding = 1
        def run(x, weight) = nn.conv2d(x, weight, padding = padding, groups = 2)
    """)
    torch.manual_seed(0)
    x, weight = (torch.randn(x, dtype=torch.float64) for x in ((1, 2, 5, 6), (2, 1, 3, 3)))
    expected = torch.nn.functional.conv2d(x, weight, padding=1, groups=2)
    np.testing.assert_allclose(module.run(x, weight), expected, rtol=0, atol=1e-9)


def test_winograds_method_keeps_a_nan_within_its_windows():
    module = mountain_goat.compile(
        "import nn\ndef run(x, w) = nn.conv2d(x, w, 1, 1)", precision="f32"
    )
    torch.manual_seed(0)
    x, weight = torch.randn(1, 32, 16, 14), torch.randn(32, 32, 3, 3)
    x[0, 3, 6, 9] = torch.nan
    expected = torch.nn.functional.conv2d(x.double(), weight.double(), padding=1)
    np.testing.assert_allclose(module.run(x, weight), expected, rtol=0, atol=1e-4)
