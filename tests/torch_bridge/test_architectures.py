"""Unlike models from transformers, by both routes, against PyTorch's values and gradients."""

import pytest
import torch

from tests.torch_bridge.architectures import ARCHITECTURES, Model, exported
from tests.torch_bridge.importing import assert_same_gradients, loaded

pytestmark = [pytest.mark.thinned, pytest.mark.filterwarnings("error:Mountain Goat")]


def assert_close(ours, theirs):
    torch.testing.assert_close(torch.as_tensor(ours), theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_compiled(name):
    torch.compiler.reset()
    model, inputs = Model(name), ARCHITECTURES[name].inputs(2, 7)
    ours = torch.compile(model, backend="mountain_goat", fullgraph=True)(inputs)
    theirs = model(inputs)
    assert_close(ours, theirs)
    upstream = torch.randn_like(theirs) / theirs.numel() ** 0.5
    weights = [x for x in model.parameters() if x.requires_grad]
    slopes = [
        torch.autograd.grad(x, weights, upstream, materialize_grads=True) for x in (ours, theirs)
    ]
    for pair in zip(*slopes):
        assert_close(*pair)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_imported(name, tmp_path):
    model = Model(name)
    net = loaded(exported(name, model), tmp_path)
    for sizes in (1, 5), (3, 9):
        inputs = ARCHITECTURES[name].inputs(*sizes)
        assert_close(net.forward(net.weights, *inputs.values()), theirs := model(inputs))
    assert_same_gradients(net, model, theirs, inputs.values())
