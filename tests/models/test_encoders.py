"""`Embedder` and `Reranker` on tiny random models that transformers saves, against its results."""

import json

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, processors

from mountain_goat import CompileError, UsageError
from mountain_goat.models import Embedder, Reranker
from tests.hosts.tiny_text import word_pieces

LIMIT = 24
TEXTS = ["the goats climb", "", "The café is up the hill, " * 9, "up " * 13, *["up"] * 35]
_BIASES = dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias"), True)
_OLDER = {
    "layer_types": None, "rope_parameters": None, "global_attn_every_n_layers": 2,
    "global_rope_theta": 50.0, "local_rope_theta": 9.0,
}  # fmt: skip


def saved(folder, family, maker, pair="$A [SEP] $B:1 [SEP]:1", later=None, **settings):
    """Gives a function from texts, or pairs, to transformers' result for each by itself. `later`
    are changes to the config.json that it wrote."""
    words = Tokenizer.from_str(word_pieces().to_str())
    words.no_padding()
    words.enable_truncation(LIMIT)
    ends = [(name, words.token_to_id(name)) for name in ("[CLS]", "[SEP]")]
    if family == "mpnet":  # It takes the id 1 for padding.
        ends[0] = "[CLS]", 0
    words.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", f"[CLS] {pair}", ends)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=words.get_vocab_size(), hidden_size=32, intermediate_size=48,
        num_hidden_layers=3, num_attention_heads=2, max_position_embeddings=40, pad_token_id=0,
        bos_token_id=1, eos_token_id=1, **settings,
    )  # fmt: skip
    torch.manual_seed(0)
    model = maker.from_config(config).requires_grad_(False)
    for weight in model.parameters():
        weight.add_(torch.randn_like(weight) / 4)
    model.save_pretrained(folder)
    written = json.loads((folder / "config.json").read_text()) | (later or {})
    (folder / "config.json").write_text(json.dumps(written))
    words.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": LIMIT}))
    is_bare = maker is not transformers.AutoModelForSequenceClassification
    model = (transformers.AutoModel if is_bare else maker).from_pretrained(folder)

    @torch.no_grad()
    def result(*texts):
        encoded = words.encode(*texts)
        types = {"token_type_ids": torch.tensor([encoded.type_ids])} if family == "bert" else {}
        return model(torch.tensor([encoded.ids]), **types)[0][0].numpy()

    return result


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("maker", "settings"),
    [("AutoModel", {}), ("AutoModelForMaskedLM", _BIASES | {"later": _OLDER})],
)
@pytest.mark.thinned(2)
def test_modernbert_past_its_window(tmp_path, maker, settings):
    maker = getattr(transformers, maker)
    features = saved(tmp_path, "modernbert", maker, local_attention=6, **settings)
    embedder = Embedder(tmp_path)
    with pytest.warns(UserWarning, match=r"texts\[2\] does not fit in the model's 24 tokens"):
        found = embedder.embed(TEXTS)
    np.testing.assert_allclose(found, unit([features(x).mean(0) for x in TEXTS]), atol=1e-5)
    assert embedder.embed([]).shape == (0, 32)
    for texts, words in ("up", "not one string"), (["a", 1], "not int"), (TEXTS, "does not fit"):
        with pytest.raises(UsageError, match=words):
            embedder.embed(texts, truncate=False)


@pytest.mark.thinned
def test_a_null_local_rope_theta_is_the_global_one(tmp_path):
    """So transformers 4 reads it. Version 5 fails on it."""
    later = _OLDER | {"local_rope_theta": _OLDER["global_rope_theta"]}
    features = saved(tmp_path, "modernbert", transformers.AutoModel, later=later)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"local_rope_theta": None}))
    right = unit([features(TEXTS[0]).mean(0)])
    np.testing.assert_allclose(Embedder(tmp_path).embed(TEXTS[:1]), right, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mpnet", {}),  # Its positions start at 2, whatever its pad_token_id.
        ("distilbert", {"later": {"hidden_act": "relu", "layer_norm_eps": 0.1}}),
    ],
)
@pytest.mark.thinned
def test_keys_that_only_a_relative_heeds(tmp_path, family, settings):
    features = saved(tmp_path, family, transformers.AutoModel, **settings)
    right = unit([features(TEXTS[0]).mean(0)])
    np.testing.assert_allclose(Embedder(tmp_path).embed(TEXTS[:1]), right, atol=1e-5)


@pytest.mark.parametrize("family", ["qwen3", "mistral"])
@pytest.mark.thinned(2)
def test_a_decoder_gives_its_last_token_after_a_prompt(tmp_path, family):
    own = {"head_dim": 16} if family == "qwen3" else {"sliding_window": 5}
    features = saved(tmp_path, family, transformers.AutoModel, num_key_value_heads=1, **own)
    steps = {"": "Transformer", "pool": "Pooling"}
    (tmp_path / "pool").mkdir()
    for name, content in {
        "modules": [{"path": x, "type": f"sentence_transformers.models.{steps[x]}"} for x in steps],
        "pool/config": {"pooling_mode_lasttoken": True},
        "config_sentence_transformers": {"prompts": {"query": "the hill, "}},
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    texts = ["the goats climb", "", "up " * 13]
    right = unit([features("the hill, " + x)[-1] for x in texts])
    np.testing.assert_allclose(Embedder(tmp_path).embed(texts, "query"), right, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*and is cut")
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"num_labels": 1}),
        ("xlm-roberta", {"num_labels": 3, "pair": "$A [SEP] [SEP] $B [SEP]"}),
    ],
)
@pytest.mark.thinned
def test_a_cross_encoder_cuts_the_longer_text_first(tmp_path, family, settings):
    logits = saved(tmp_path, family, transformers.AutoModelForSequenceClassification, **settings)
    reranker = Reranker(tmp_path)
    for query in "goats", "up " * 13, "the " * 14:
        right = np.squeeze([logits(query, text) for text in TEXTS[:5]])
        np.testing.assert_allclose(reranker.scores(query, TEXTS[:5]), right, atol=1e-4)


def test_a_model_without_a_head_does_not_rerank(tmp_path):
    saved(tmp_path, "bert", transformers.AutoModel)
    with pytest.raises(CompileError, match="with a head that classifies sequences"):
        Reranker(tmp_path)
