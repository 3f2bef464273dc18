"""`mgc run -m embed` on a tiny BERT, against NumPy."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny_others import Bert

from tests.shipping.shipped import mgc, needs, start, succeed

BERT = Bert()
LINES = ["the goats climb", "", "The café is up the hill, " * 3, "[SEP] steps", *["up"] * 40]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return f"model={BERT.write(tmp_path_factory.mktemp('bert'))}"


def expected(pool):
    BERT.words.encode_special_tokens = True
    vectors = np.array([pool(BERT.features(line)) for line in LINES])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_each_line_has_its_vector(model):
    Path("lines.txt").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(LINES).encode())
    outcome = mgc("run", "-m", "embed", model)
    assert outcome == (0, b"", "lines.txt:3: note: this line is cut to the model's 12 tokens\n")
    np.testing.assert_allclose(np.load("vectors.npy"), expected(lambda x: x.mean(0)), atol=1e-5)


@needs("cc")
def test_it_builds_into_one_file_with_the_models_own_pooling(tmp_path):
    folder = BERT.write(tmp_path / "bert", "cls_token")
    succeed(mgc("build", "-m", "embed", f"model={folder}", "--embed"))
    shutil.rmtree(folder)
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
        ({"model_type": "t5"}, "its architecture is t5"),
        ({"position_embedding_type": "relative_key"}, "its positions are relative_key"),
        ({"hidden_act": "mish"}, "its activation is mish"),
        ({"pooling": "lasttoken"}, "it pools in another way"),
    ],
)
def test_other_arithmetic_is_refused(tmp_path, change, words):
    outcome = mgc("run", "-m", "embed", f"model={BERT.write(tmp_path / 'bert', **change)}")
    assert outcome.status == 1
    assert words in outcome.errors
