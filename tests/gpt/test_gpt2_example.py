"""examples/gpt2, on tiny random weights under the published names."""

import json
import runpy

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models

import mountain_goat
from tests.gpt.gpt_reference import gpt2_logits
from tests.gpt.gpt_running import EXAMPLES
from tests.shipping.shipped import mgc, succeed

VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS = 37, 24, 12, 3, 2
BLOCK = {
    "ln_1": (WIDTH,),
    "attn.c_attn": (WIDTH, 3 * WIDTH),
    "attn.c_proj": (WIDTH, WIDTH),
    "ln_2": (WIDTH,),
    "mlp.c_fc": (WIDTH, 4 * WIDTH),
    "mlp.c_proj": (4 * WIDTH, WIDTH),
}

continuation = runpy.run_path(EXAMPLES / "gpt2" / "generate.py")["continuation"]


def random_weights():
    parts = {f"h.{i}.{name}": shape for i in range(LAYERS) for name, shape in BLOCK.items()}
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    for name, shape in (parts | {"ln_f": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    # The published files carry causal masks too, which the example has no use for.
    mask = np.tri(CONTEXT, dtype=np.float32)[None, None]
    return weights | {f"h.{i}.attn.bias": mask for i in range(LAYERS)}


WEIGHTS = random_weights()


def publish(folder, prefix):
    save_file({prefix + name: x for name, x in WEIGHTS.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"n_head": HEADS}))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("model"), "")


def greedy(prompt, length):
    tokens = list(prompt)
    for _ in range(length):
        tokens.append(int(gpt2_logits(WEIGHTS, tokens, HEADS)[-1].argmax()))
    return tokens[len(prompt) :]


def test_logits_are_the_references(folder, monkeypatch):
    monkeypatch.chdir(EXAMPLES / "gpt2")
    source = """precision f32
        import model
        param weights = ""
        let w = model.published(load(weights))
        def logits(tokens) = model.logits(w, tokens)"""
    module = mountain_goat.compile(source, heads=HEADS, weights=str(folder / "model.safetensors"))
    tokens = np.arange(CONTEXT) * 5 % VOCABULARY
    np.testing.assert_allclose(
        module.logits(tokens), gpt2_logits(WEIGHTS, tokens, HEADS), atol=1e-3
    )


@pytest.mark.parametrize("prompt", [[7], [3, 1, 4, 1, 5, 9, 2, 6, 5]])
def test_cached_decoding_is_uncached_decoding_to_the_end_of_the_context(folder, prompt):
    length = CONTEXT - len(prompt)
    assert list(continuation(folder, prompt, length=length)) == greedy(prompt, length)


def test_text_goes_in_and_comes_out(folder):
    words = Tokenizer(models.BPE({chr(ord("A") + n): n for n in range(VOCABULARY)}, []))
    words.decoder = decoders.Fuse()  # With none, the library puts spaces between tokens.
    words.save(str(folder / "tokenizer.json"))
    settings = [f"vocabulary={folder}/tokenizer.json", f"weights={folder}/model.safetensors"]
    program = EXAMPLES / "gpt2" / "generate.mg"
    output = succeed(mgc("run", program, *settings, f"heads={HEADS}", "prompt=DB", "length=6"))
    assert output.decode() == f"DB{''.join(map(words.id_to_token, greedy([3, 1], 6)))}\n"


def test_it_ends_at_the_stop_token(folder):
    tokens = greedy([7], 12)
    stopped = list(continuation(folder, [7], length=12, stop=tokens[-1]))
    assert stopped == tokens[: tokens.index(tokens[-1])]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([], "the prompt is empty"),
        ([1] * 20, "20 tokens and 5 more exceed the context of 24"),
        ([VOCABULARY], str(VOCABULARY)),
    ],
)
def test_bad_prompts(folder, capfd, prompt, message):
    with pytest.raises(SystemExit, match="3"):
        list(continuation(folder, prompt, length=5))
    assert message in capfd.readouterr().err.splitlines()[0].partition("error:")[2]


def test_names_may_carry_a_prefix(tmp_path):
    assert list(continuation(publish(tmp_path, "transformer."), [7], length=8)) == greedy([7], 8)
