"""Tiny random models from transformers, and inputs for them."""

# ruff: noqa: C408

from typing import NamedTuple

import torch
import transformers

STACK = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=24)
TEXT = dict(STACK, vocab_size=50, bos_token_id=1, eos_token_id=2, pad_token_id=0)
DECODER = dict(TEXT, use_cache=False, num_key_value_heads=1)
BOTH_STACKS = dict(
    d_model=16,
    encoder_layers=1,
    decoder_layers=1,
    encoder_attention_heads=2,
    decoder_attention_heads=2,
    encoder_ffn_dim=24,
    decoder_ffn_dim=24,
    vocab_size=50,
    bos_token_id=1,
    eos_token_id=2,
    pad_token_id=0,
    decoder_start_token_id=1,
    use_cache=False,
)
SOUND = dict(
    STACK,
    conv_dim=(8, 8),
    conv_stride=(3, 2),
    conv_kernel=(5, 3),
    num_conv_pos_embeddings=4,
    num_conv_pos_embedding_groups=2,
)


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -2:] = 0
    return {"input_ids": torch.randint(3, 50, (batch, length)), "attention_mask": mask}


def translation(batch, length):
    return text(batch, length) | {"decoder_input_ids": torch.randint(3, 50, (batch, 4))}


def pictures(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 16, 16)}


def captions(batch, length):
    return text(batch, length) | pictures(batch, length)


def waves(batch, length):
    return {"input_values": torch.randn(batch, 12 * length)}


def spectra(batch, length):
    ids = torch.randint(3, 50, (batch, length))
    return {"input_features": torch.randn(batch, 6, 20), "decoder_input_ids": ids}


class Architecture(NamedTuple):
    inputs: object
    settings: dict
    varying: tuple = ("input_ids", "attention_mask")
    """The inputs whose second axis has any length."""


ARCHITECTURES = {
    "bert": Architecture(text, TEXT),
    "gpt2": Architecture(text, dict(TEXT, use_cache=False)),
    "llama": Architecture(text, DECODER),
    "t5": Architecture(
        translation,
        dict(
            vocab_size=50,
            d_model=16,
            d_kv=8,
            d_ff=24,
            num_layers=2,
            num_decoder_layers=1,
            num_heads=2,
            use_cache=False,
        ),
    ),
    "mixtral": Architecture(
        text,
        dict(DECODER, num_local_experts=4, sliding_window=4),
    ),
    "deberta-v2": Architecture(
        text,
        dict(
            TEXT,
            relative_attention=True,
            position_buckets=8,
            pos_att_type=["p2c", "c2p"],
            pooler_hidden_size=16,
        ),
    ),
    "vit": Architecture(pictures, dict(STACK, image_size=16, patch_size=4)),
    "swin": Architecture(
        pictures,
        dict(
            image_size=16, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4
        ),
    ),
    "resnet": Architecture(pictures, dict(embedding_size=8, hidden_sizes=[8, 16], depths=[2, 1])),
    "convnext": Architecture(
        pictures,
        dict(num_stages=2, hidden_sizes=[8, 16], depths=[2, 1], layer_scale_init_value=0.5),
    ),
    "whisper": Architecture(
        spectra, dict(BOTH_STACKS, num_mel_bins=6, max_source_positions=10), ("decoder_input_ids",)
    ),
    "wav2vec2": Architecture(waves, SOUND, ("input_values",)),
    "bart": Architecture(translation, BOTH_STACKS),
    "clip": Architecture(
        captions,
        dict(
            text_config=TEXT,
            vision_config=dict(STACK, image_size=16, patch_size=8),
            projection_dim=8,
        ),
    ),
    "mobilenet_v2": Architecture(
        pictures,
        dict(depth_multiplier=0.1, image_size=16, finegrained_output=False, output_stride=8),
    ),
    "segformer": Architecture(
        pictures,
        dict(
            num_encoder_blocks=2,
            depths=[1, 1],
            sr_ratios=[2, 1],
            hidden_sizes=[8, 16],
            patch_sizes=[7, 3],
            strides=[4, 2],
            num_attention_heads=[1, 2],
            mlp_ratios=[2, 2],
        ),
    ),
    "gpt_neox": Architecture(text, dict(TEXT, use_cache=False)),
    "hubert": Architecture(
        waves, dict(SOUND, feat_extract_norm="layer", do_stable_layer_norm=True), ("input_values",)
    ),
}


class Model(torch.nn.Module):
    """The first result of a model."""

    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name].settings)
        self.inner = transformers.AutoModel.from_config(config)
        for x in self.parameters():  # Zeros and ones would hide mistakes.
            x.data += 0.1 * torch.randn_like(x)
        self.eval()

    def forward(self, inputs):
        return self.inner(**inputs)[0]


def exported(name, model):
    inputs = ARCHITECTURES[name].inputs(2, 7)
    axes = {x: range(1 + (x in ARCHITECTURES[name].varying)) for x in inputs}
    sizes = {x: dict.fromkeys(axes[x], torch.export.Dim.AUTO) for x in inputs}
    return torch.export.export(model, (inputs,), dynamic_shapes=(sizes,))
