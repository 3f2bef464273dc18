"""Running and training a model with an adapter."""

import numpy as np
import peft
import pytest
import torch
from safetensors.numpy import load_file

import mountain_goat
from tests.models.families import IDS

SHORT = IDS[:24] % 256


def adapted_logits(source, adapter):
    return mountain_goat.compile(f"""
        precision f32
        import decoder
        let model = decoder.open("{source}", "f32", "{adapter}")
        def whole(ids) {{
          let cache = decoder.new_cache(model, len(ids), "f32")
          return decoder.logits(model, decoder.read(model, cache, ids, 0)[0])
        }}""").whole(SHORT)


LENGTHS = 19, 1, 70, 23
"""Of sequences that are packed together."""


def loss_and_gradients(source, folder, recomputes=False, device="cpu"):
    """For random adapters, which are saved in `folder`. The gradients have PEFT's names."""
    module = mountain_goat.compile(
        f"""
        precision f32
        import decoder
        import lora
        let model = decoder.open("{source}", "f32")
        def run(ids: int[n], learned: bool[n], positions: int[n]) {{
          let fresh = lora.flattened(lora.new(model, 4), model)
          let flat = fresh + normal(shape(fresh)) / 20
          lora.save_adapters("{folder}", lora.unflattened(flat, model), "{source}")
          let loss, slope = value_and_grad(lora.loss)(
            flat, model, ids, learned, positions, {str(recomputes).lower()})
          save("{folder}/slope.safetensors", (layers = lora.unflattened(slope, model)))
          return loss
        }}""",
        device=device,
    )
    ids = IDS[: sum(LENGTHS)] % 256
    loss = module.run(ids, ids % 3 > 0, np.concatenate([np.arange(n) for n in LENGTHS]))
    return loss, load_file(f"{folder}/slope.safetensors")


def assert_as_peft(found, model, folder):
    """PEFT takes the sequences one at a time."""
    loss, slopes = found
    model = peft.PeftModel.from_pretrained(model, folder, is_trainable=True).eval()
    total = 0
    for ids in torch.as_tensor(IDS[: sum(LENGTHS)] % 256).split(LENGTHS):
        logits, wanted = model(ids[None], use_cache=False).logits[0, :-1], ids[1:]
        labels = torch.where(wanted % 3 > 0, wanted, -100)
        total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    total.backward()
    assert loss == pytest.approx(total.item(), rel=1e-5)
    theirs = {
        name[name.index("layers.") :].replace(".default", ""): x.grad.numpy()
        for name, x in model.named_parameters()
        if x.requires_grad
    }
    assert slopes.keys() == theirs.keys()
    for name, slope in theirs.items():
        np.testing.assert_allclose(slopes[name], slope, 0, 1e-4 * np.abs(slope).max(), err_msg=name)
