"""What the tests of imported programs share."""

import torch
from safetensors.torch import save_file
from torch.utils._pytree import tree_leaves

import mountain_goat
from mountain_goat.editor.formatting import formatted
from mountain_goat.syntax.sources import source_from_text
from mountain_goat.torch.importing import imported

SLOPES = """
def slopes(upstream, inputs) {
  let tree = grad(w => sum(leaves(forward(w, ...inputs))[0] * upstream))(weights)
  return paths(tree), leaves(tree)
}
"""


def loaded(program, folder, more=SLOPES):
    """The module, after a check of its looks. Its source is `net.mg`."""
    source, tensors = imported(program, str(folder / "net.safetensors"))
    save_file({k: x.contiguous().clone() for k, x in tensors.items()}, folder / "net.safetensors")
    (folder / "net.mg").write_text(source + more)
    assert formatted(source_from_text(source, "net.mg")) == source
    assert not [x for x in source.split("\n") if len(x) > 100 and not x.startswith("param")]
    return mountain_goat.load(folder / "net.mg")


def assert_same_gradients(net, model, result, inputs):
    """Of a random sum of the first result. A weight that we left out must have none."""
    result = tree_leaves(result)[0]
    upstream = torch.randn_like(result) / result.numel() ** 0.5
    model.zero_grad()
    result.backward(upstream)
    ours = dict(zip(*net.slopes(upstream, tuple(inputs))))
    theirs = dict(model.named_parameters(remove_duplicate=False))
    kept = {id(theirs[name]) for name in ours if name in theirs}
    assert all(x.grad is None or id(x) in kept for x in theirs.values())
    for name, slope in ours.items():
        slope, wanted = torch.as_tensor(slope), getattr(theirs.get(name), "grad", None)
        wanted = torch.zeros_like(slope) if wanted is None else wanted
        torch.testing.assert_close(slope, wanted, rtol=1e-4, atol=1e-4, msg=name.__add__)
