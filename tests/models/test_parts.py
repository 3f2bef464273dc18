"""What decoders are made of, where it is easy to be wrong without knowing."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

import mountain_goat
from tests.models.families import IDS, assert_agree, logits, opened, saved
from tests.models.tiny_models import LLAMA, QWEN

PARTS = """
import transformer
import _rope

def in_chunks(read, var state, x, sizes) {
  var y, at = zeros_like(x), 0
  for n in sizes {
    y[at : at + n] = read(x[at : at + n], var state, at)
    at += n
  }
  return y[:, 0]
}
def windowed(sizes) {
  let zero, one = (weight = zeros(1, 1)), (weight = ones(1, 1))
  let layer = (query = zero, key = zero, value = one, output = one, window = 2)
  def read(x, var cache, at) = transformer.attend(x, layer, var cache, at, y => y, 0.0)
  var cache = transformer.kv_cache(layer, 1, 4, "f32")
  return in_chunks(read, var cache, [[1.0], [2], [4], [8]], sizes)
}
def convolved(sizes) {
  def read(x, var recent, at) = transformer.causal_conv(x, ones(4, 1), var recent, at)
  var recent = transformer.new_state((3, 1))
  return in_chunks(read, var recent, [[1.0], [2], [3], [4], [5]], sizes)
}
def routed(normalised) = transformer.route([2.0, 1, 0, -1], (weight = eye(4)), 2, normalised)[0]
def yarn(more) {
  let rope = (rope_type = "yarn", rope_theta = 1e4, dimensions = 2, factor = 4,
              original_max_position_embeddings = 64, ...more)
  let settings = _rope.scaled((source = "", head_dim = 2, positions = 256), rope)
  return norm(transformer.rope(settings, arange(3, 4))([[0.6, 0.8]]))
}
def results() = (
  windows = stack((windowed((4,)), windowed((1, 1, 1, 1)))),
  sums = stack((convolved((5,)), convolved((2, 1, 2)))),
  shares = stack((routed(true), routed(false))),
  lengths = stack((yarn(()), yarn((attention_factor = 1.5)))))
"""


@pytest.fixture(scope="module")
def results():
    return mountain_goat.compile(PARTS).results()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("windows", [[1, 1.5, 3, 6]] * 2),
        ("sums", [[1, 3, 6, 10, 14]] * 2),
        ("shares", [[0.7311, 0.2689], [0.6439, 0.2369]]),
        ("lengths", [1.13863, 1.5]),
    ],
)
def test_worked_by_hand(results, name, expected):
    assert_agree(results[name], expected)


_GEMMA3_ROPE = {"rope_freq_base": 500.0, "rope_freq_base_swa": 50.0, "rope_scaling_factor": 8.0}


def test_gemma_from_a_gguf_in_f16_with_activations_beyond_its_range(tmp_path):
    model = saved("gemma3", tmp_path, num_hidden_layers=1, query_pre_attn_scalar=32)
    model.model.layers[0].post_attention_layernorm.weight.add_(1e5)
    assert_agrees_as_gguf(model, tmp_path, "gemma3", sliding_window=5, **_GEMMA3_ROPE)


@pytest.mark.thinned
def test_keys_that_a_gemma_gguf_leaves_out_mean_what_they_do_in_llama_cpp(tmp_path):
    small = {"num_hidden_layers": 1, "query_pre_attn_scalar": 32}
    model = saved("gemma3", tmp_path, layer_types=["full_attention"], **small)
    assert_agrees_as_gguf(model, tmp_path, "gemma3", **_GEMMA3_ROPE)
    usual = {"sliding_window": 4096, "attn_logit_softcapping": 50.0}
    model = saved("gemma2", tmp_path, final_logit_softcapping=30.0, **usual, **small)
    assert_agrees_as_gguf(model, tmp_path, "gemma2")


@pytest.mark.thinned
def test_a_gguf_may_both_divide_its_frequencies_and_scale_them(tmp_path):
    path = LLAMA.write_gguf(tmp_path / "m.gguf", lambda writer: writer.add_rope_scaling_factor(2.0))
    module = mountain_goat.compile(f'import llama\nlet found = llama.open("{path}").frequencies')
    np.testing.assert_allclose(module.found, LLAMA.frequencies()[1] / 2, rtol=1e-6)


def test_a_gguf_ends_an_answer_at_a_tool_call_that_it_does_not_list(tmp_path):
    def rename(writer):
        writer.kv_data[0]["tokenizer.ggml.tokens"].value[3] = "<|call|>"

    path = replace(QWEN, ends=(2,)).write_gguf(tmp_path / "m.gguf", rename)
    source = f'import llama_files\nlet ends = llama_files.language("{path}", whole = true).ends'
    assert set(mountain_goat.compile(source).ends) == {-1, 2, 3}


def assert_agrees_as_gguf(model, tmp_path, family, **header):
    """A Gemma of one layer. Such a file holds gains that have had their 1 added."""
    writer = gguf.GGUFWriter(tmp_path / f"{family}.gguf", family)
    header |= {
        "block_count": 1, "context_length": 1024, "embedding_length": 64, "head_count": 4,
        "head_count_kv": 2, "key_length": 32, "layer_norm_rms_eps": 1e-6,
    }  # fmt: skip
    for key, value in header.items():
        getattr(writer, f"add_{key}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA3, 1)
    for name, x in model.named_parameters():
        stored = x + 1 if x.ndim == 1 else x.copy_(x.half()).half()
        writer.add_tensor(names.get_name(name, [".weight"]), np.array(stored.numpy()))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_agree(opened(tmp_path / f"{family}.gguf", "stored").whole(IDS), logits(model))
