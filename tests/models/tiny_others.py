"""A tiny BERT and a tiny Whisper, as folders, and their results by NumPy alone."""

import json
import math
import re
import zlib
from functools import cached_property

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from tests.hosts.tiny_text import byte_pairs, word_pieces

WIDTH, HEADS, INNER = 32, 2, 64
erf = np.vectorize(math.erf)


def gelu(x):
    return x * (1 + erf(x / 2**0.5)) / 2


def softmax(x):
    shares = np.exp(x - x.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


class Weights(dict):
    """Each is drawn when it is first used, so running the model once makes them all."""

    def of(self, name, *shape):
        if name not in self:
            drawn = np.random.default_rng(len(self)).normal(size=shape)
            self[name] = (0.3 * drawn + ("norm.weight" in name.lower())).astype(np.float32)
        return self[name].astype(float)

    def linear(self, x, name, outputs=WIDTH, bias=True):
        product = x @ self.of(f"{name}.weight", outputs, x.shape[-1]).T
        return product + self.of(f"{name}.bias", outputs) if bias else product

    def norm(self, x, name, eps):
        centred = x - x.mean(-1, keepdims=True)
        scaled = centred / np.sqrt(centred.var(-1, keepdims=True) + eps)
        return scaled * self.of(f"{name}.weight", WIDTH) + self.of(f"{name}.bias", WIDTH)


def attended(q, k, v, hidden=0):
    q, k, v = (x.reshape(len(x), HEADS, -1).swapaxes(0, 1) for x in (q, k, v))
    shares = softmax(q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5 + hidden)
    return (shares @ v).swapaxes(0, 1).reshape(-1, WIDTH)


def write_folder(folder, weights, tokenizer, **files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(content))
    save_file(weights, folder / "model.safetensors")
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


class Bert:
    LIMIT = 12

    def __init__(self):
        self.weights, self.words = Weights(), Tokenizer.from_str(word_pieces().to_str())
        self.words.no_padding()
        self.words.enable_truncation(self.LIMIT)
        self.features("")

    def features(self, *texts):
        w, encoded = self.weights, self.words.encode(*texts)
        ids, types = encoded.ids, encoded.type_ids
        tables = {"word": self.words.get_vocab_size(), "position": 20, "token_type": 2}
        words, places, kinds = (
            w.of(f"embeddings.{name}_embeddings.weight", n, WIDTH) for name, n in tables.items()
        )
        x = w.norm(words[ids] + places[: len(ids)] + kinds[types], "embeddings.LayerNorm", 0.01)
        for layer in ("encoder.layer.0", "encoder.layer.1"):
            parts = (w.linear(x, f"{layer}.attention.self.{n}") for n in ("query", "key", "value"))
            x = x + w.linear(attended(*parts), f"{layer}.attention.output.dense")
            x = w.norm(x, f"{layer}.attention.output.LayerNorm", 0.01)
            inner = gelu(w.linear(x, f"{layer}.intermediate.dense", INNER))
            x = w.norm(
                x + w.linear(inner, f"{layer}.output.dense"), f"{layer}.output.LayerNorm", 0.01
            )
        return x

    def write(self, folder, pooling="mean_tokens", **config):
        config = {
            "model_type": "bert", "num_hidden_layers": 2, "num_attention_heads": HEADS,
            "layer_norm_eps": 0.01, **config,
        }  # fmt: skip
        steps = [
            {"path": "", "type": "sentence_transformers.models.Transformer"},
            {"path": "pool", "type": "sentence_transformers.models.Pooling"},
        ]
        files = {
            "config": config,
            "modules": steps,
            "pool/config": {f"pooling_mode_{pooling}": True},
        }
        files["sentence_bert_config"] = {"max_seq_length": self.LIMIT}
        return write_folder(folder, self.weights, self.words, **files)


class Whisper:
    """Its window is 20 frames, a fifth of a second."""

    FRAMES, BANDS, ROOM = 20, 8, 64
    UNSURE, SILENT = -1.35, 1e-5

    def __init__(self):
        self.weights, self.words = Weights(), Tokenizer.from_str(byte_pairs().to_str())
        self.end = self.words.get_vocab_size()
        names = "eot", "sot", "en", "de", "transcribe", "prev", "nospeech", "notimestamps"
        self.words.add_special_tokens([f"<|{name}|>" for name in names])
        self.start, *self.languages, self.task = range(self.end + 1, self.end + 5)
        self.previous, self.no_speech, self.untimed = range(self.end + 5, self.end + 8)
        self.translate = self.previous  # Any other token will do.
        self.count = self.untimed + 2 + self.FRAMES // 2
        self.scores(self.heard(np.zeros((self.FRAMES, self.BANDS))), [0])

    def log_mel(self, samples):
        samples = np.pad(samples, (0, max(self.FRAMES * 160 - len(samples), 0)))
        framed = np.pad(samples, 200, "reflect")
        frames = [framed[i : i + 400] for i in range(0, len(samples) - 159, 160)]
        powers = abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
        mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), self.BANDS + 2)
        edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
        filters = [
            np.interp(np.arange(201) * 40, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0])
            for i in range(self.BANDS)
        ]
        levels = np.log10(np.maximum(powers @ np.transpose(filters), 1e-10))
        return (np.maximum(levels, levels.max() - 8) + 4) / 4

    def _attend(self, x, source, name, hidden=0):
        w = self.weights
        x = w.norm(x, f"{name}_layer_norm", 1e-5)
        source = x if source is None else source
        k, v = (w.linear(source, f"{name}.{n}_proj", bias=n == "v") for n in "kv")
        return w.linear(attended(w.linear(x, f"{name}.q_proj"), k, v, hidden), f"{name}.out_proj")

    def _feed(self, x, layer):
        w = self.weights
        inner = w.linear(w.norm(x, f"{layer}.final_layer_norm", 1e-5), f"{layer}.fc1", INNER)
        return w.linear(gelu(inner), f"{layer}.fc2")

    def heard(self, x):
        w, layer = self.weights, "model.encoder.layers.0"
        for name, stride in ("model.encoder.conv1", 1), ("model.encoder.conv2", 2):
            weight, framed = (
                w.of(f"{name}.weight", WIDTH, x.shape[1], 3),
                np.pad(x, [(1, 1), (0, 0)]),
            )
            taps = (framed[k : k + len(x) : stride] @ weight[..., k].T for k in range(3))
            x = gelu(sum(taps) + w.of(f"{name}.bias", WIDTH))
        x = x + w.of("model.encoder.embed_positions.weight", len(x), WIDTH)
        x = x + self._attend(x, None, f"{layer}.self_attn")
        return w.norm(x + self._feed(x, layer), "model.encoder.layer_norm", 1e-5)

    def scores(self, heard, ids):
        w, layer = self.weights, "model.decoder.layers.0"
        table = w.of("model.decoder.embed_tokens.weight", self.count, WIDTH)
        x = table[ids] + w.of("model.decoder.embed_positions.weight", self.ROOM, WIDTH)[: len(ids)]
        future = np.triu(np.full((len(ids),) * 2, -np.inf), 1)
        x = x + self._attend(x, None, f"{layer}.self_attn", future)
        x = x + self._attend(x, heard, f"{layer}.encoder_attn")
        return table @ w.norm(x + self._feed(x, layer), "model.decoder.layer_norm", 1e-5)[-1]

    def _allowed(self, scores, said):
        zero = self.untimed + 1
        scores[self.suppressed] = scores[self.untimed] = -np.inf
        times = [n for n in said if n >= zero]
        if not said:
            scores[:zero] = -np.inf
        elif said[-1] < zero:
            scores[zero : times[-1] + 1] = -np.inf
        elif len(said) == 1 or said[-2] >= zero:
            scores[zero:] = -np.inf
        else:
            scores[: times[-1]] = -np.inf
        if softmax(scores)[zero:].sum() > softmax(scores)[:zero].max():
            scores[:zero] = -np.inf
        return scores

    def _attempt(self, heard, prompt, temperature, draws):
        said, total = [], 0
        while len(said) < min(self.ROOM // 2, self.ROOM + 1 - len(prompt)):
            scores = self._allowed(self.scores(heard, prompt + said), said)
            token = int(scores.argmax())
            if temperature:
                token = int((softmax(scores / temperature).cumsum() > next(draws)).argmax())
            total += np.log(softmax(scores)[token])
            if token == self.end:
                break
            said.append(token)
        return said, total / (len(said) + 1)

    def _loops(self, said):
        data = self.words.decode([n for n in said if n < self.end]).strip().encode()
        return len(data) > 2.4 * len(zlib.compress(data))

    def _timed(self, said, first, length):
        """Each run of words, with the seconds of the timestamps on either side."""
        times = [first + 2 * (n - self.untimed - 1) for n in said] + [first + length]
        for run in re.finditer("w+", "".join("t" if n > self.untimed else "w" for n in said)):
            start, end = times[run.start() - 1], times[run.end()]
            yield start / 100, max(start, end) / 100, self.words.decode(said[slice(*run.span())])

    def transcript(self, samples, draws, language=None, task=None):
        """`draws` are the uniform numbers for sampling. `events` notes what was decided,
        `segments` when each part was said, and `windows` how hot and how likely each one was."""
        levels = self.log_mel(np.pad(samples, (0, 400)))[: len(samples) // 160]
        draws, context, words, self.events = iter(draws), [], [], set()
        self.segments, self.windows, frames = [], {}, len(levels)
        while len(window := levels[: self.FRAMES]):
            heard = self.heard(np.pad(window, [(0, self.FRAMES - len(window)), (0, 0)]))
            likeliest = self.languages[self.scores(heard, [self.start])[self.languages].argmax()]
            prompt = [self.previous] * bool(context) + context[1 - self.ROOM // 2 :] + [self.start]
            is_silent = softmax(self.scores(heard, prompt))[self.no_speech] > self.SILENT
            prompt += [language or likeliest, task or self.task]
            for temperature in 0, 0.2, 0.4, 0.6, 0.8, 1:
                said, chance = self._attempt(heard, prompt, temperature, draws)
                event = "unsure" if chance < self.UNSURE else "loop" if self._loops(said) else ""
                if event == "unsure" and is_silent:
                    event, said = "silence", []
                self.events.add(event)
                if event in ("", "silence"):
                    break
            marks = "".join("t" if n > self.untimed else "w" for n in said)
            covered = len(window)
            if "tt" in marks and not marks.endswith("wt"):
                said = said[: marks.rindex("tt") + 1]
                covered = 2 * (said[-1] - self.untimed - 1)
            self.segments += self._timed(said, frames - len(levels), len(window))
            self.windows[frames - len(levels)] = temperature, chance
            levels = levels[covered:]
            if said:
                words += [n for n in said if n < self.end]
                self.events.add("context" if context else "")
                context = context + said if temperature < 0.5 else []
                language = language or (None if is_silent else likeliest)
        return self.words.decode(words).strip()

    @cached_property
    def suppressed(self):
        """All but tokens of plain letters, and the times."""
        texts = (self.words.decode([n]) for n in range(self.untimed))
        return [
            n for n, text in enumerate(texts) if not (text.isascii() and text.strip().isalpha())
        ]

    def write(self, folder, config=None, **changes):
        config = {"model_type": "whisper", **(config or {})} | {
            f"{x}coder_attention_heads": HEADS for x in ("en", "de")
        }
        rules = {
            "eos_token_id": self.end, "decoder_start_token_id": self.start, "is_multilingual": True,
            "lang_to_id": dict(zip(("<|en|>", "<|de|>"), self.languages)),
            "task_to_id": {"transcribe": self.task, "translate": self.translate},
            "no_timestamps_token_id": self.untimed,
            "suppress_tokens": self.suppressed, "logprob_threshold": self.UNSURE,
            "no_speech_threshold": self.SILENT, **changes,
        }  # fmt: skip
        return write_folder(
            folder, self.weights, self.words, config=config, generation_config=rules
        )
