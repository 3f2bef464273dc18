"""`mgc run -m embed` on a tiny BERT, against NumPy."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_others import WIDTH, Bert, Weights
from tokenizers import Tokenizer, normalizers

from tests.shipping.shipped import mgc, needs, start, succeed

BERT = Bert()
LINES = [
    "the goats climb",
    "",
    "The café is up the hill, " * 3,
    " [SEP] steps",
    " up",
    *["up"] * 40,
]


def write(folder, *steps, pooling=None, config=None, **files):
    """Each step is the kind of a module, whose folder has the same name."""
    BERT.write(folder, **config or {})
    modules = [
        {
            "path": "" if kind == "Transformer" else kind,
            "type": f"sentence_transformers.models.{kind}",
        }
        for kind in ("Transformer", "Pooling", *steps)
    ]
    pooling = pooling or {"pooling_mode_mean_tokens": True}
    for name, content in {"modules": modules, "Pooling/config": pooling, **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(content))
    return f"model={folder}"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write(tmp_path_factory.mktemp("bert"), "Normalize")


def expected(pool, prompt=""):
    BERT.words.encode_special_tokens = True
    return np.array([pool(BERT.features(prompt + line)) for line in LINES])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embedded(*settings):
    Path("lines.txt").write_text("\n".join(LINES))
    succeed(mgc("run", "-m", "embed", *settings))
    return np.load("vectors.npy")


def test_each_line_has_its_vector(model):
    Path("lines.txt").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(LINES).encode())
    outcome = mgc("run", "-m", "embed", model)
    assert outcome == (0, b"", "lines.txt:3: note: this line is cut to the model's 12 tokens\n")
    means = expected(lambda x: x.mean(0))
    np.testing.assert_allclose(np.load("vectors.npy"), unit(means), atol=1e-5)


@pytest.mark.thinned
def test_every_pooling_can_leave_out_a_chosen_prompt(tmp_path):
    skipped = len(BERT.words.encode("the ").ids) - 1
    ways = {
        "lasttoken": lambda x: x[-1],
        "weightedmean": lambda x: np.average(x, 0, skipped + 1 + np.arange(len(x))),
        "mean_sqrt_len_tokens": lambda x: x.sum(0) / len(x) ** 0.5,
        "mean": lambda x: x.mean(0),
        "max": lambda x: x.max(0),
        "cls": lambda x: x[0],
    }
    model = write(
        tmp_path / "bert",
        pooling={"pooling_mode": list(ways), "include_prompt": False},
        config_sentence_transformers={"prompts": {"query": "the "}},
    )
    right = np.hstack([expected(lambda x, f=f: f(x[skipped:]), "the ") for f in ways.values()])
    np.testing.assert_allclose(embedded(model, "prompt=query"), right, atol=1e-5)


def test_a_default_prompt_and_the_steps_after_pooling(tmp_path):
    folder, w = tmp_path / "bert", Weights()
    model = write(
        folder,
        *("Dense", "Dropout", "LayerNorm", "Normalize"),
        pooling={"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
        config_sentence_transformers={
            "prompts": {"p": "up"}, "default_prompt_name": "p", "truncate_dim": 5,
        },
        **{"Dense/config": {"use_residual": True}, "LayerNorm/config": {"dimension": WIDTH}},
    )  # fmt: skip
    x = expected(lambda x: np.hstack([x.max(0), x.mean(0)]), "up")
    x = w.norm(np.tanh(w.linear(x, "linear")) + w.linear(x, "residual", bias=False), "norm", 1e-5)
    for step in "Dense", "LayerNorm":
        save_file(w, folder / step / "model.safetensors")
    np.testing.assert_allclose(embedded(model), unit(x)[:, :5], atol=1e-5)


@pytest.mark.parametrize(
    ("is_listed", "settings", "own", "seen"),
    [
        (False, {}, {}, "the cafe"),
        (False, {"tokenizer_class": "PreTrainedTokenizerFast"}, {}, "The Café"),
        (False, {"do_lower_case": False}, {"do_lower_case": True}, "the café"),
        (True, {"do_lower_case": True}, {}, "the cafe"),
        (True, {"do_lower_case": False, "strip_accents": True}, {}, "The Cafe"),
    ],
)
def test_the_case_of_the_text(tmp_path, is_listed, settings, own, seen):
    write(tmp_path / "m", tokenizer_config=settings, sentence_bert_config=own)
    cased = Tokenizer.from_file("m/tokenizer.json")
    cased.normalizer = normalizers.BertNormalizer(lowercase=False)
    cased.save("m/tokenizer.json")
    if is_listed:
        cased.model.save("m")
        Path("m/tokenizer.json").unlink()
    Path("p.mg").write_text('import bert\nprint encode(bert.open("m").tokenizer, "The Café")')
    assert json.loads(succeed(mgc("run", "p.mg", "--format=json"))) == cased.encode(seen).ids


@needs("cc")
@pytest.mark.thinned
def test_it_builds_into_one_file_with_the_models_own_pooling(tmp_path):
    model = write(tmp_path / "bert", pooling={"pooling_mode_cls_token": True})
    succeed(mgc("build", "-m", "embed", model, "--embed"))
    shutil.rmtree("bert")
    Path("other.txt").write_text("\n".join(LINES))
    succeed(start("./embed", "file=other.txt", "out=o.npy", env={}))
    np.testing.assert_allclose(np.load("o.npy"), expected(lambda x: x[0]), atol=1e-5)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("file=no.txt", "no file no.txt"),
        ("file=empty", "has no lines"),
        ("out=lines.txt", "replace"),
    ],
)
def test_bad_files(model, setting, words):
    Path("lines.txt").write_text("up")
    Path("empty").touch()
    outcome = mgc("run", "-m", "embed", model, setting)
    assert outcome.status == 3
    assert words in outcome.errors.splitlines()[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"config": {"model_type": "t5"}}, "its architecture is t5"),
        ({"config": {"position_embedding_type": "relative_key"}}, "its positions are relative_key"),
        ({"config": {"hidden_act": "mish"}}, "its activation is mish"),
        ({"config": {"auto_map": {"AutoModel": "own.Model"}}}, "sets auto_map"),
        ({"config": {"rotary_emb_base": 1000}}, "its config.json sets rotary_emb_base"),
        ({"config": {"is_decoder": True}}, "its config.json sets is_decoder"),
        ({"config": {"model_type": "modernbert", "qk_norm": True}}, "its config.json sets qk_norm"),
        ({"adapter_config": {}}, "it has an adapter_config.json"),
        ({"pooling": {"pooling_mode": "median"}}, "its pooling_mode is median"),
        ({"pooling": {"pooling_mode_median": True}}, "sets pooling_mode_median"),
        ({"modules": [{"path": "", "type": "own.Transformer"}] * 2}, "type own.Transformer"),
        ({"sentence_bert_config": {"model_args": {"a": 1}}}, "sets model_args"),
        ({"tokenizer_config": {"truncation_side": "left"}}, "sets truncation_side"),
        ({"config_sentence_transformers": {"default_prompt_name": "p"}}, "no prompt called p"),
        ({"config_sentence_transformers": {"model_type": "SparseEncoder"}}, "a SparseEncoder"),
    ],
)
@pytest.mark.thinned(2)
def test_other_arithmetic_is_refused(tmp_path, change, words):
    outcome = mgc("run", "-m", "embed", write(tmp_path / "bert", **change))
    assert outcome.status == 1
    assert words in outcome.errors
