# From the files that Qwen3.5 is published in, to the record that qwen35.mg describes.
import _decoders
import _rope

let FAMILIES = ("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text", "qwen35", "qwen35moe")

# Their own keys in config.json, and in a .gguf's header.
let _KEYS = (
  "linear_conv_kernel_dim", "linear_key_head_dim", "linear_value_head_dim", "linear_num_key_heads",
  "linear_num_value_heads", "shared_expert_intermediate_size", "full_attention_interval",
  "attn_output_gate", "mlp_only_layers", "mamba_ssm_dtype", "mtp_num_hidden_layers",
  "mtp_use_dedicated_embeddings", "ssm", "recurrent_layers", "nextn_predict_layers",
  "expert_shared_feed_forward_length")
let _DEFAULTS = (head_dim = 256, partial_rotary_factor = 0.25, max_position_embeddings = 32768)

def _linear(x, paths) = _decoders.linear(_decoders.part(x, paths))

def _delta_from_folder(x) = (
  mix_in = _linear(x, ("in_proj_qkv",)), output_gate = _linear(x, ("in_proj_z",)),
  output = _linear(x, ("out_proj",)),
  exact = (taps = _decoders.taps(x.conv1d.weight), rate = _linear(x, ("in_proj_b",)),
           step = (weight = x.in_proj_a.weight, bias = x.dt_bias), decay = -exp(x.A_log),
           norm = x.norm.weight))

# Later files join the projections in pairs.
def _delta_from_gguf(x) {
  def pair(joint, apart, sizes) {
    if has(x, joint) { return _decoders.rows_of(_linear(x, (joint,)), sizes) }
    return (_linear(x, (name,)) for name in apart)
  }
  let taps, output = _decoders.taps(x.ssm_conv1d.weight), _linear(x, ("ssm_out",))
  let mix_in, output_gate = pair("attn_qkv_gate", ("attn_qkv", "attn_gate"),
                                 (size(taps, 1), size(output.weight, 1)))
  let rate, step = pair("ssm_beta_alpha", ("ssm_beta", "ssm_alpha"), 2)
  return (mix_in = mix_in, output_gate = output_gate, output = output,
          exact = (taps = taps, rate = rate, step = (...step, bias = x.ssm_dt.bias),
                   decay = x.ssm_a, norm = x.ssm_norm.weight))
}

def _shared_expert(x) {
  def of(name) = _linear(x, ("mlp.shared_expert.{name}_proj", "ffn_{name}_shexp"))
  let share = _decoders.part(x, ("mlp.shared_expert_gate", "ffn_gate_inp_shexp")).weight
  return (gate = of("gate"), up = of("up"), down = of("down"), share = reshape(share, -1))
}

def model(source, weights) {
  let files = _decoders.open(source, FAMILIES, _KEYS, _DEFAULTS)
  _decoders.require_activation(files, "silu")
  def gain(x) = x if files.is_gguf else x + 1  # A folder holds each gain less 1.
  def mixer(x) {
    if has(x, "linear_attn") { return _delta_from_folder(x.linear_attn) }
    if has(x, "ssm_out") { return _delta_from_gguf(x) }
    let parts = _decoders.attention(files, x, has_norms = true, is_gated = true)
    return (...parts, query_norm = gain(parts.query_norm), key_norm = gain(parts.key_norm))
  }
  def layer(x) {
    let feed = _decoders.feed(files, x)
    return (...gain(_decoders.norms(x)), ...mixer(x), ...feed,
            ...((shared = _shared_expert(x)) if has(feed, "router") else ()))
  }
  return (..._decoders.finished(files, (layer(x) for x in files.layers), weights),
          ..._rope.scaled(files, _rope.settings(files), may_be_partial = true),
          final_norm = gain(files.final_norm), is_dealt = files.is_gguf,
          key_dim = get(files.config, "linear_key_head_dim",
                        get(files.config, "ssm.state_size", 128)))
}
