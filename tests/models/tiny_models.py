"""Tiny random models, the files they would be published in, and their answers by NumPy alone."""

import json
from dataclasses import dataclass, field, replace
from functools import cache

import gguf
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SPECIAL = ["<|begin|>", "<|im_start|>", "<|im_end|>", "<|head|>", "<|/head|>", "<|eot|>"]
VOCABULARY = 320
CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe a goat.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
HEADERS = (
    "{{ bos_token }}{% for m in messages %}"
    "<|head|>{{ m.role }}<|/head|>\n\n{{ m.content | trim }}<|eot|>{% endfor %}"
    "{% if add_generation_prompt %}<|head|>assistant<|/head|>\n\n{% endif %}"
)
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_GGUF_NAMES = {
    "model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output",
    "model.layers": "blk", "input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output", "self_attn.": "attn_", "mlp.": "ffn_", "_proj": "",
}  # fmt: skip


@cache
def _tokenizer(family):
    made = Tokenizer(models.BPE(ignore_merges=family == "llama"))
    split = _SPLIT if family == "llama" else _SPLIT.replace("{1,3}", "")
    if family == "qwen2":
        made.normalizer = normalizers.NFC()
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    made.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(split), "isolated"), bytewise]
    )
    made.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL,
        initial_alphabet=bytewise.alphabet(),
        show_progress=False,
    )
    corpus = [
        "system",
        "user",
        "assistant",
        "Why does the goat climb the steep mountain? Be a goat",
    ]
    made.train_from_iterator([*corpus, "because nothing grows below, perhaps"], trainer)
    assert made.get_vocab_size() == VOCABULARY
    made.encode_special_tokens = True
    return made


@dataclass(frozen=True)
class Model:
    config: dict
    weights: dict
    template: str | None
    ends: tuple
    generation: dict = field(default_factory=dict)

    @property
    def family(self):
        return "qwen2" if self.config["model_type"] == "qwen2" else "llama"

    def but(self, **config):
        return replace(self, config=self.config | config)

    def ids(self, *parts):
        """A part that is the name of a special token is that token. All else is plain text."""
        made = _tokenizer(self.family)
        found = ([SPECIAL.index(x)] if x in SPECIAL else made.encode(x).ids for x in parts)
        return [n for ids in found for n in ids]

    def spelled(self, ids):
        hidden = [*range(33), *range(127, 161), 173]
        letters = "".join(map(_tokenizer(self.family).id_to_token, ids))
        return bytes(ord(x) if ord(x) < 256 else hidden[ord(x) - 256] for x in letters)

    def _turn(self, role, text):
        if self.template == HEADERS:
            return self.ids("<|head|>", role, "<|/head|>", f"\n\n{text.strip()}")
        return self.ids("<|im_start|>", f"{role}\n{text}")

    def closing(self):
        return self.ids("<|eot|>") if self.template == HEADERS else self.ids("<|im_end|>", "\n")

    def opening(self, system=""):
        if self.template == HEADERS:
            return [0, *(self._turn("system", system) + self.closing() if system else [])]
        return self._turn("system", system or "Be a goat.") + self.closing()

    def question(self, text):
        return self._turn("user", text) + self.closing() + self._turn("assistant", "")

    def frequencies(self):
        """Before any scaling, and after."""
        config = self.config
        head_dim = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
        plain = config.get("rope_parameters", config)["rope_theta"] ** -(
            np.r_[:head_dim:2] / head_dim
        )
        if not (rope := config.get("rope_scaling")):
            return plain, plain
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        waves, span = 2 * np.pi / plain, rope["original_max_position_embeddings"]
        smooth = (span / waves - low) / (high - low)
        slow = plain / rope["factor"]
        between = (1 - smooth) * slow + smooth * plain
        return plain, np.select([waves < span / high, waves > span / low], [plain, slow], between)

    def scores(self, ids):
        """For the token after `ids`, which are all read afresh, in f64."""
        w, time, frequencies = self.weights, len(ids), self.frequencies()[1]
        angles = np.tile(np.outer(np.arange(time), frequencies), 2)
        head_dim, future = angles.shape[1], np.triu(np.full((time, time), -np.inf), 1)

        def norm(x, name):
            spread = np.sqrt((x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"])
            return x / spread * w[f"{name}.weight"]

        def linear(x, name):
            return x @ w[f"{name}_proj.weight"].T + w.get(f"{name}_proj.bias", 0)

        def heads(x, turns=True):
            x = x.reshape(time, -1, head_dim).swapaxes(0, 1)
            x = x.repeat(self.config["num_attention_heads"] // len(x), axis=0)
            first, second = np.split(x, 2, axis=-1)
            turned = x * np.cos(angles) + np.concatenate([-second, first], -1) * np.sin(angles)
            return turned if turns else x

        x = w["model.embed_tokens.weight"][ids].astype(float)
        for layer in (f"model.layers.{n}" for n in range(self.config["num_hidden_layers"])):
            y = norm(x, f"{layer}.input_layernorm")
            q, k, v = (heads(linear(y, f"{layer}.self_attn.{n}"), n != "v") for n in "qkv")
            shares = np.exp(q @ k.swapaxes(1, 2) / head_dim**0.5 + future)
            attended = (shares / shares.sum(-1, keepdims=True)) @ v
            x += linear(attended.swapaxes(0, 1).reshape(time, -1), f"{layer}.self_attn.o")
            y = norm(x, f"{layer}.post_attention_layernorm")
            gate, up = linear(y, f"{layer}.mlp.gate"), linear(y, f"{layer}.mlp.up")
            x += linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down")
        return w.get("lm_head.weight", w["model.embed_tokens.weight"]) @ norm(x[-1], "model.norm")

    def answer(self, ids, length, penalty=1, last_n=0):
        """The likeliest tokens, past any that would end the answer."""
        made = []
        for _ in range(length):
            scores, used = self.scores(ids + made), (ids + made)[-last_n:]
            scores[used] *= penalty ** -np.sign(scores[used])
            made.append(int(scores.argmax()))
        return made

    def write_text_files(self, folder):
        _tokenizer(self.family).save(str(folder / "tokenizer.json"))
        settings = {"bos_token": SPECIAL[0], "eos_token": SPECIAL[2]}
        if self.template == HEADERS:
            (folder / "chat_template.jinja").write_text(self.template)
        elif self.template:
            settings["chat_template"] = self.template
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        generation = {"eos_token_id": self.ends, **self.generation}
        (folder / "generation_config.json").write_text(json.dumps(generation))

    def write_folder(self, folder, shards=1):
        folder.mkdir(parents=True)
        self.write_text_files(folder)
        (folder / "config.json").write_text(json.dumps(self.config))
        if shards == 1:
            save_file(self.weights, folder / "model.safetensors")
            return folder
        places = {name: f"part-{n % shards}.safetensors" for n, name in enumerate(self.weights)}
        for shard in set(places.values()):
            save_file({k: v for k, v in self.weights.items() if places[k] == shard}, folder / shard)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        return folder

    def write_gguf(self, path, amend=lambda writer: None):
        config, (plain, scaled) = self.config, self.frequencies()
        writer = gguf.GGUFWriter(path, config["model_type"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
        if "head_dim" in config:
            writer.add_key_length(config["head_dim"])
        pairs = json.loads(_tokenizer(self.family).to_str())["model"]
        tokens = sorted(pairs["vocab"], key=pairs["vocab"].get)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("llama-bpe" if self.family == "llama" else "qwen2")
        writer.add_token_list(tokens)
        writer.add_token_types([3 if token in SPECIAL else 1 for token in tokens])
        writer.add_token_merges([" ".join(pair) for pair in pairs["merges"]])
        writer.add_bos_token_id(0)
        for add, end in zip((writer.add_eos_token_id, writer.add_eot_token_id), self.ends):
            add(end)
        if self.template:
            writer.add_chat_template(self.template)
        if "rope_scaling" in config:
            writer.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))
        for name, x in self.weights.items():
            if self.family == "llama" and ("q_proj" in name or "k_proj" in name):
                x = x.reshape(-1, 2, len(plain), *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
            for theirs, ours in _GGUF_NAMES.items():
                name = name.replace(theirs, ours)
            writer.add_tensor(name, x)
        amend(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def _random(template, ends, **config):
    width, inner, heads, kv_heads = 32, 64, 4, 2
    config |= {
        "hidden_size": width, "intermediate_size": inner, "num_hidden_layers": 2,
        "num_attention_heads": heads, "num_key_value_heads": kv_heads, "rms_norm_eps": 0.01,
        "vocab_size": VOCABULARY, "max_position_embeddings": 512,
    }  # fmt: skip
    head_dim = config.get("head_dim", width // heads)
    shapes = {"model.embed_tokens.weight": (VOCABULARY, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = VOCABULARY, width
    for layer in "model.layers.0", "model.layers.1":
        for name in "input", "post_attention":
            shapes[f"{layer}.{name}_layernorm.weight"] = (width,)
        for name, count in zip("qkv", (heads, kv_heads, kv_heads)):
            shapes[f"{layer}.self_attn.{name}_proj.weight"] = count * head_dim, width
            if config["model_type"] == "qwen2":
                shapes[f"{layer}.self_attn.{name}_proj.bias"] = (count * head_dim,)
        shapes[f"{layer}.self_attn.o_proj.weight"] = width, heads * head_dim
        shapes[f"{layer}.mlp.gate_proj.weight"] = inner, width
        shapes[f"{layer}.mlp.up_proj.weight"] = inner, width
        shapes[f"{layer}.mlp.down_proj.weight"] = width, inner
    random = np.random.default_rng(0)
    weights = {
        name: (("norm" in name) + 0.3 * random.normal(size=shape)).astype(np.float32)
        for name, shape in shapes.items()
    }
    return Model(config, weights, template, ends)


# Its eight frequencies fall in all three bands of the scaling.
LLAMA = _random(
    HEADERS, (0, 5), model_type="llama", head_dim=16, tie_word_embeddings=False, rope_theta=500.0,
    rope_scaling={
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
)  # fmt: skip
QWEN = _random(
    CHATML, (2,), model_type="qwen2", tie_word_embeddings=True,
    rope_parameters={"rope_type": "default", "rope_theta": 300.0},
)  # fmt: skip
