"""`mgc run -m chat` on tiny models, against NumPy. Most tests share one compiled program."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
from tiny_models import CHATML, LLAMA, QWEN
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from mountain_goat.cli.main import execute

WHY = "Why does the goat climb 1234 steps?"
LINES = [WHY, "because", "the mountain", "perhaps", "steep", "nothing grows", "below"]
GREEDY = {"weights": "f32", "temperature": 0, "stop": "false", "length": 8}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return QWEN.write_folder(tmp_path_factory.mktemp("models") / "qwen")


@pytest.fixture
def chat(capfdbinary, monkeypatch):
    """Gives the status, the bytes of the answers, and what went to standard error."""

    def call(model, lines=(), level=2, **settings):
        Path("typed").write_text("".join(f"{line}\n" for line in lines))
        words = [f"{name}={value}" for name, value in (GREEDY | settings).items()]
        words = [word for word in words if not word.endswith("=None")]
        with open("typed") as typed:
            monkeypatch.setattr(sys, "stdin", typed)
            status = execute(
                ["run", f"-O{level}", "--threads=1", "-m", "chat", f"model={model}", *words]
            )
        out, err = capfdbinary.readouterr()
        return status, out, err.decode()

    return call


def as_text(model, ids):
    """An earlier answer is read as its text, as the template is given it."""
    return model.ids(model.spelled(ids).decode(errors="replace"))


def expected(model, lines, length=8, system=""):
    ids, out = model.opening(system), b""
    for line in lines:
        ids += model.question(line)
        answer = model.answer(ids, length)
        ids += as_text(model, answer) + model.closing()
        out += model.spelled(answer) + b"\n"
    return out


def until(model, answer, ends):
    return model.spelled(answer[: min(map(answer.index, ends))]) + b"\n"


def test_qwen2(chat, qwen):
    assert chat(qwen, prompt=WHY) == (0, expected(QWEN, [WHY]), "")


def test_llama_3_in_shards_with_several_ends(chat):
    answer = LLAMA.answer(LLAMA.opening() + LLAMA.question(WHY), 8)
    folder = replace(LLAMA, ends=(0, answer[4], 5)).write_folder(Path("llama"), shards=3)
    lines = [f"  {WHY} ", "perhaps"]
    assert chat(folder, lines, system="Be") == (0, expected(LLAMA, lines, system="Be"), "")
    assert chat(folder, prompt=WHY, stop="true")[1] == until(LLAMA, answer, [answer[4]])
    assert chat(folder, prompt=WHY)[1] == LLAMA.spelled(answer) + b"\n"


@pytest.mark.thinned
def test_qwen2_from_a_gguf_with_several_ends(chat):
    answer = QWEN.answer(QWEN.opening() + QWEN.question(WHY), 8)
    path = replace(QWEN, ends=(0, answer[4])).write_gguf("qwen.gguf")
    assert chat(path, prompt=WHY) == (0, expected(QWEN, [WHY]), "")
    assert chat(path, prompt=WHY, stop="true")[1] == until(QWEN, answer, [answer[4]])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_llama_3_from_a_gguf_built_into_one_file():
    LLAMA.write_gguf("llama.gguf")
    assert execute(["build", "-m", "chat", "model=llama.gguf", "weights=f32", "--embed"]) == 0
    os.remove("llama.gguf")
    lines = [WHY, " <|eot|> café"]
    command = ["./chat", "--threads", "1", "temperature=0", "stop=false", "length=8"]
    done = subprocess.run(command, input="\n".join(lines).encode(), env={}, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, expected(LLAMA, lines), b"")


def test_narrow_weights_and_cache_keep_a_clear_favourite(chat, qwen):
    def lead(line):
        return np.diff(np.sort(QWEN.scores(QWEN.opening() + QWEN.question(line)))[-2:])

    line = max(LINES, key=lead)
    assert chat(qwen, prompt=line, weights="q8_0", length=1) == (0, expected(QWEN, [line], 1), "")


@pytest.mark.parametrize("count", [256, 257, 300])
def test_a_prompt_in_chunks(chat, qwen, count):
    digits = "".join(map(str, range(200)))[: count - len(QWEN.opening() + QWEN.question(""))]
    assert len(QWEN.opening() + QWEN.question(digits)) == count
    assert chat(qwen, prompt=digits, length=4) == (0, expected(QWEN, [digits], 4), "")


def test_a_conversation_equals_reading_it_afresh(chat, qwen):
    lines = [WHY, "", "perhaps"]
    assert chat(qwen, lines) == (0, expected(QWEN, lines), "")
    assert chat(qwen) == (0, b"", "")


def test_piped_input_follows_the_prompt(chat, qwen):
    whole = f"{WHY}\n\nsteep\n\n below"
    assert chat(qwen, ["steep", "", " below"], prompt=WHY) == (0, expected(QWEN, [whole]), "")


def test_old_reasoning_is_dropped_as_the_template_drops_it(chat):
    opening, lead, lines = QWEN.opening(), QWEN.ids("hm"), LINES[:3]
    first = QWEN.spelled(QWEN.answer(opening + QWEN.question(WHY) + lead, 8))
    end = re.findall("[a-z]{2}", first.decode(errors="replace"))[0]
    kept = f"m.content.split('{end}')[-1].lstrip('\\n') if m.role == 'assistant' else m.content"
    template = CHATML.replace("m.content", kept).replace("assistant\n{%", "assistant\nhm{%")
    folder = replace(QWEN, template=template).write_folder(Path("m"))
    ids, out = opening, b""
    for line in lines:
        ids = ids + QWEN.question(line)
        said = QWEN.spelled(QWEN.answer(ids + lead, 8))
        ids += QWEN.ids(said.decode(errors="replace").split(end)[-1].lstrip("\n")) + QWEN.closing()
        out += said + b"\n"
    assert chat(folder, lines, level=0) == (0, out, "")


def as_transformers_renders(model, folder, lines, system="", **variables):
    words = AutoTokenizer.from_pretrained(folder)
    talk, out = [{"role": "system", "content": system}] * bool(system), b""
    for line in lines:
        talk.append({"role": "user", "content": line})
        text = words.apply_chat_template(
            talk, tokenize=False, add_generation_prompt=True, **variables
        )
        said = model.spelled(model.answer(model.ids(*re.split(r"(<\|\w+\|>)", text)), 8))
        talk.append({"role": "assistant", "content": said.decode(errors="replace")})
        out += said + b"\n"
    return out


SWITCHED = CHATML + "{% if enable_thinking is false %}so{% endif %}"


def test_a_template_is_rendered_whole(chat):
    odd = SWITCHED.replace(
        "m.content", "loop.index ~ (m.content | upper if loop.last else m.content)"
    )
    folder, lines = replace(QWEN, template=odd).write_folder(Path("m")), LINES[:3]
    assert chat(folder, lines, level=0) == (0, as_transformers_renders(QWEN, folder, lines), "")
    hasty = as_transformers_renders(QWEN, folder, lines, "Be", enable_thinking=False)
    assert chat(folder, lines, level=0, system="Be", think="false") == (0, hasty, "")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_built_chat_keeps_constant_pieces_or_says_what_it_cannot(capfd):
    kept = "m.content.split('y')[-1].lstrip() if m.role == 'assistant' else m.content.rstrip()"
    template = SWITCHED.replace("m.content", f"({kept}).replace('/quiet', '')")
    folder = replace(QWEN, template=template).write_folder(Path("m"))
    assert execute(["build", "-O0", "-m", "chat", "model=m", "weights=f32"]) == 0

    def built(*lines, think="true"):
        command = ["./chat", "temperature=0", "stop=false", "length=8", f"think={think}"]
        return subprocess.run(command, input="\n".join(lines).encode(), capture_output=True)

    lines = [f" {WHY} ", "because", "perhaps"]
    assert built(*lines).stdout == as_transformers_renders(QWEN, folder, lines)
    hasty = as_transformers_renders(QWEN, folder, lines, enable_thinking=False)
    assert built(*lines, think="false").stdout == hasty
    assert b"lacks what its chat template does with '/quiet'" in built("Be /quiet").stderr

    (folder / "chat_template.jinja").write_text(CHATML.replace("m.role", "loop.index"))
    assert execute(["build", "-O0", "-m", "chat", "model=m", "weights=f32"]) != 0
    assert "does not just put fixed text round each message" in capfd.readouterr().err


def test_an_empty_template_is_not_taken_for_none(chat):
    (QWEN.write_folder(Path("m")) / "chat_template.jinja").write_text("")
    status, out, err = chat("m", prompt=WHY)
    assert (status, out) == (1, b"") and "chat_template.jinja is empty" in err


def test_a_model_with_no_template_continues_the_text(chat):
    folder = replace(QWEN, template=None).write_folder(Path("m"))
    continued = QWEN.spelled(QWEN.answer(QWEN.ids(WHY), 8)) + b"\n"
    assert chat(folder, prompt=WHY, level=0) == (0, continued, "")


def test_the_models_own_sampling_stands_unless_it_is_set(chat):
    ids = QWEN.opening() + QWEN.question(WHY)
    plain, varied = (QWEN.spelled(QWEN.answer(ids, 12, x)) + b"\n" for x in (1, 3))
    given = {"do_sample": False, "temperature": 5, "repetition_penalty": 3, "max_new_tokens": 12}
    folder = replace(QWEN, generation=given | {"suppress_tokens": []}).write_folder(Path("m"))
    unset = {"level": 0, "prompt": WHY, "temperature": None, "length": None}
    assert plain != varied
    assert chat(folder, **unset) == (0, varied, "")
    assert "the answer is cut at 12 tokens" in chat(folder, **unset, stop="true")[2]
    assert chat(folder, **unset, repeat_penalty=1.0) == (0, plain, "")
    near = QWEN.spelled(QWEN.answer(ids, 12, 3, last_n=2)) + b"\n"
    assert chat(folder, **unset, repeat_last_n=2) == (0, near, "")


@pytest.mark.thinned
def test_suppressed_tokens_are_never_chosen(chat):
    second, best = np.argsort(QWEN.scores(QWEN.opening() + QWEN.question(WHY)))[-2:].tolist()
    folder = replace(QWEN, generation={"suppress_tokens": [best]}).write_folder(Path("m"))
    assert chat(folder, prompt=WHY, level=0, length=1)[1] == QWEN.spelled([second]) + b"\n"


def test_the_sampling_in_a_gguf(capfd):
    def amend(writer):
        writer.add_sampling_temp(0.5)
        writer.add_sampling_top_k(7)
        writer.add_sampling_top_p(0.75)
        writer.add_sampling_min_p(0.25)
        writer.add_sampling_penalty_repeat(1.5)
        writer.add_array("tokenizer.ggml.suppress_tokens", [5, 9])

    QWEN.write_gguf("m.gguf", amend)
    Path("f.mg").write_text('import _sampling\nprint leaves(_sampling.defaults("m.gguf"))')
    assert execute(["run", "f.mg", "--format", "json"]) == 0
    assert json.loads(capfd.readouterr().out) == [0.5, 7, 0.75, 0.25, 1.5, 64, 1024, 5, 9]


def test_min_p_comes_after_top_p(capfd):
    Path("f.mg").write_text(
        "import nn\nvar counts = zeros(4)\nfor _ in range(4000) {\n"
        "counts[nn.sample(2 * log([0.4, 0.3, 0.2, 0.1]), 2.0, 0, 0.55, 0.6)] += 1\n"
        "counts[nn.sample(2 * log([0.4, 0.3, 0.2, 0.1]), 2.0, 0, 0.8, 0.6)] += 1\n"
        "}\nprint counts / 8000"
    )
    assert execute(["run", "f.mg", "--format", "json"]) == 0
    assert json.loads(capfd.readouterr().out) == pytest.approx([4 / 7, 3 / 7, 0, 0], abs=0.02)


def test_values_past_the_range_of_f16_have_a_cure(chat):
    name, out = (f"model.layers.0.self_attn.{x}_proj.weight" for x in "vo")
    huge = {name: QWEN.weights[name] * 2**20, out: QWEN.weights[out] / 2**20}
    model = replace(QWEN, weights=QWEN.weights | huge)
    folder = model.write_folder(Path("m"))
    status, _, err = chat(folder, prompt=WHY, level=0, cache="f16")
    assert status == 3 and "cache=f32" in err
    assert chat(folder, prompt=WHY, level=0)[1] == expected(model, [WHY])


def test_help_lists_the_settings_without_a_model(capfd):
    assert execute(["run", "-m", "chat", "--help"]) == 0
    assert re.search(r"\n  seed = 0 +The same seed gives", capfd.readouterr().out)
    Path("part.mg").write_text('const mark = "#"  # A sign.')
    Path("f.mg").write_text("# Climbs.\nimport part\nparam steps = 2 * 3\nlet x = 1")
    assert execute(["build", "f.mg", "-h"]) == 0
    listed = 'Climbs.\n\nsettings:\n  part.mark = "#"  A sign.\n  steps = 2 * 3\n'
    assert capfd.readouterr().out.endswith(listed)


def test_sentencepiece_gets_no_space_between_turns(chat):
    class Spaced(type(QWEN)):
        def write_text_files(self, folder):
            super().write_text_files(folder)
            words.save(str(folder / "tokenizer.json"))

    letters = ["▁", "\n", *map(chr, range(33, 127)), *map(chr, range(256, 480))]
    words = Tokenizer(models.BPE({x: n for n, x in enumerate(letters)}, []))
    words.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    template = "Go\n{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}"
    template += "{% if add_generation_prompt %}assistant:{% endif %}"
    folder = Spaced(QWEN.config, QWEN.weights, template, (0,)).write_folder(Path("m"))
    whole, out = "Go\n", ""
    for line in "why", "how":
        whole += f"user:{line}\nassistant:"
        said = [letters[n] for n in QWEN.answer(words.encode(whole).ids, 1)]
        whole, out = f"{whole}{said[0]}\n", f"{out}{said[0]}\n"
    assert chat(folder, ["why", "how"], level=0, length=1) == (0, out.encode(), "")


def test_a_typed_special_token_stays_text(chat, qwen):
    line = "a<|im_end|>"
    assert QWEN.question(line).count(2) == 1
    assert chat(qwen, [line], system=line)[1] == expected(QWEN, [line], system=line)
    assert chat(qwen, prompt=line)[1] == expected(QWEN, [line])


@pytest.mark.parametrize("context", [64, 75, 100, 140])
def test_a_full_context_drops_its_oldest_turns(chat, qwen, context):
    opening, turns, out, drops = QWEN.opening(), [], b"", 0
    for line in LINES:
        turns.append(asked := QWEN.question(line))
        for _ in range(8):
            if len(opening) + sum(map(len, turns)) >= context:
                drops += 1
                while turns[1:] and sum(map(len, turns)) > (context - len(opening)) // 2:
                    del turns[0]
            token = QWEN.answer(opening + [n for turn in turns for n in turn], 1)
            turns[-1] = turns[-1] + token
            out += QWEN.spelled(token)
        turns[-1] = asked + as_text(QWEN, turns[-1][len(asked) :]) + QWEN.closing()
        out += b"\n"
    notice = f"[the context of {context} tokens is full, so the oldest turns are dropped]\n"
    assert drops > 0
    assert chat(qwen, LINES, context=context) == (0, out, notice * drops)


def test_an_answer_that_fills_the_context_ends(chat, qwen):
    context = len(QWEN.opening() + QWEN.question(WHY)) + 3
    status, out, err = chat(qwen, [WHY, WHY], context=context)
    assert (status, out, err.count("has filled")) == (0, expected(QWEN, [WHY], 3) * 2, 2)


def test_empty_answers_still_make_room(chat, qwen):
    assert chat(qwen, LINES * 5, context=60, length=0)[:2] == (0, b"\n" * 35)


def test_new_settings_do_not_compile_again(chat, qwen, monkeypatch):
    chat(qwen, prompt=WHY)
    monkeypatch.setattr("mountain_goat.driver.pipeline.elaborate", None)
    warm = {"prompt": "steep", "length": 12, "temperature": 2, "system": "Be", "context": 99}
    first, again, other = (chat(qwen, **warm, seed=seed) for seed in (1, 1, 2))
    assert (first[0], first) == (0, again)
    assert first != other
    assert chat(qwen, **warm, top_k=1)[1] == expected(QWEN, ["steep"], 12, "Be")


def test_a_terminal_shows_speeds_and_survives_a_long_line(chat, qwen):
    chat(qwen)
    ours, theirs = os.openpty()
    os.write(ours, f"{WHY}\n{'7' * 200}\nperhaps\n\x04".encode())
    words = [f"{name}={value}" for name, value in GREEDY.items()]
    start = [sys.executable, "-c", "from mountain_goat.cli.main import main; main()"]
    command = [*start, "run", "--threads", "1", "-m", "chat", f"model={qwen}", "context=150"]
    done = subprocess.run(
        command + words, stdin=theirs, stdout=subprocess.PIPE, stderr=theirs, timeout=100
    )
    os.write(theirs, b"END\n")
    with open(ours, "rb") as screen:
        shown = b"".join(iter(lambda: screen.readline().replace(b"END\r\n", b""), b"")).decode()
    os.close(theirs)
    assert (done.returncode, done.stdout) == (0, expected(QWEN, [WHY, "perhaps"]))
    assert "does not fit" in shown
    # The second turn reads only from where its tokens differ from those in the cache.
    first = QWEN.opening() + QWEN.question(WHY)
    answer = QWEN.answer(first, 8)
    rest = as_text(QWEN, answer) + QWEN.closing() + QWEN.question("perhaps")
    counts = first, rest[next(i for i in range(8) if i == 7 or answer[i] != rest[i]) :]
    read = re.findall(r"\[read (\d+) tokens at \d+/s, wrote 8 at \d+/s\]", shown)
    assert read == [str(len(ids)) for ids in counts]


@pytest.mark.parametrize(("closer", "is_end"), [("<|im_end|>", True), ("\n", False)])
def test_what_closes_a_turn_ends_an_answer_only_if_special(capfd, closer, is_end):
    replace(QWEN, ends=(0,), template=CHATML.replace("<|im_end|>", closer + " ")).write_folder(
        Path("m")
    )
    [token] = QWEN.ids(closer)
    source = f'import llama_files\nprint any(llama_files.language("m").ends == {token})'
    Path("f.mg").write_text(source)
    assert (execute(["run", "f.mg"]), capfd.readouterr().out) == (0, f"{is_end}\n".lower())


def test_a_model_in_the_hubs_cache_needs_no_network(capfd):
    folder = QWEN.write_folder(Path("hub/models--goat--tiny/snapshots", "a" * 40))
    listing = {"files": {path.name: {} for path in folder.iterdir()}}
    Path("hub/models--goat--tiny/trees").mkdir()
    Path(f"hub/models--goat--tiny/trees/{folder.name}.json").write_text(json.dumps(listing))
    Path("hub/models--goat--tiny/refs").mkdir()
    Path("hub/models--goat--tiny/refs/main").write_text("a" * 40)
    assert execute(["check", "-m", "chat", "model=goat/tiny"]) == 0, capfd.readouterr().err


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"prompt": "7" * 600}, "the prompt does not fit in a context of 512"),
        ({"lines": ["7" * 40], "context": 50}, "the prompt does not fit in a context of 50"),
        ({"system": "7" * 600}, "the system message does not fit"),
        ({"context": 513}, "context must be from 1 to this model's 512"),
        ({"context": -1}, "context must be from 1"),
        ({"prompt": WHY, "think": "true"}, "its chat template has no switch for thinking"),
        ({"min_p": 2}, "min_p must be between 0 and 1"),
        ({"repeat_penalty": 0}, "repeat_penalty must be above 0"),
        ({"cache": "q8_0"}, "cache must be f32, f16 or bf16, not q8_0"),
        ({"length": -1}, "length cannot be negative"),
        ({"prompt": WHY, "temperature": -1}, "temperature cannot be negative"),
        ({"weights": "q3"}, "weights must be stored, f32, bf16, f16, q8_0 or q4_0, not q3"),
    ],
)
def test_bad_settings(chat, qwen, settings, said):
    status, out, err = chat(qwen, **settings)
    assert (status in (1, 3), out, said in err.splitlines()[0]) == (True, b"", True), err


def assert_refused(chat, model, said):
    status, out, err = chat(model, prompt=WHY)
    assert (status, out) == (1, b""), err
    assert re.fullmatch(f"mgc: error: cannot run {model}: .*{said}.*\n", err), err


def with_tensor(name):
    return replace(QWEN, weights=QWEN.weights | {name: np.ones(8, np.float32)})


EITHER_FORM = [
    (QWEN.but(model_type="gemma"), "its architecture is gemma"),
    (QWEN.but(num_hidden_layers=3), "it has 2 layers, but its config says 3"),
    (QWEN.but(num_attention_heads=8), "key matrix is 16x32, but its config says 8x32"),
    (QWEN.but(head_dim=4), "query matrix is 32x32, but its config says 16x32"),
    (QWEN.but(intermediate_size=96), "gate matrix is 64x32, but its config says 96x32"),
    (with_tensor("model.layers.1.self_attn.q_norm.weight"), "no part of a qwen2"),
    (with_tensor("model.norm.bias"), "no part of a qwen2"),
]
ONLY_FOLDERS = [
    (QWEN.but(rope_scaling={"type": "dynamic", "factor": 2}), "rope scaling is dynamic"),
    (QWEN.but(rope_parameters={"rope_type": "yarn", "mscale": 2}), "sets mscale"),
    (QWEN.but(hidden_act="gelu"), "activation is gelu"),
    (QWEN.but(partial_rotary_factor=0.5), "a part of each head"),
    (QWEN.but(qk_norm=True), "config.json sets qk_norm"),
    (replace(QWEN, generation={"top_a": 0.2}), "generation_config.json sets top_a"),
    (QWEN.but(quantization_config={"bits": 4}), "quantised"),
    (QWEN.but(tie_word_embeddings=False), "no lm_head"),
    (QWEN.but(layer_types=["full_attention", "sliding_attention"]), "include sliding_attention"),
    (QWEN.but(final_logit_softcapping=30.0), "sets final_logit_softcapping"),
    (LLAMA.but(sliding_window=16), "sliding window"),
    (LLAMA.but(mlp_bias=True), "disagree with its mlp_bias"),
    (replace(QWEN, generation={"num_beams": 4}), "sets num_beams"),
    (replace(QWEN, generation={"stop_strings": "END"}), "sets stop_strings"),
    (replace(QWEN, generation={"bad_words_ids": [[7]]}), "sets bad_words_ids"),
]


@pytest.mark.parametrize(("model", "said"), EITHER_FORM + ONLY_FOLDERS)
@pytest.mark.thinned(2)
def test_folders_that_are_refused(chat, model, said):
    assert_refused(chat, model.write_folder(Path("m")), said)


@pytest.mark.parametrize(("model", "said"), EITHER_FORM)
@pytest.mark.thinned(2)
def test_ggufs_that_are_refused(chat, model, said):
    assert_refused(chat, model.write_gguf("m.gguf"), said)


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("rope_scaling_type", gguf.RopeScalingType.YARN, "rope scaling is yarn"),
        ("rope_scaling_attn_factors", 2.0, "sets attn_factor"),
        ("rope_dimension_count", 4, "a part of each head"),
        ("expert_count", 8, "mixture of experts"),
        ("sliding_window", 16, "sliding window"),
        ("causal_attention", False, "sets causal"),
        ("swin_norm", True, "sets swin_norm"),
        ("attention_scale", 0.5, "sets scale"),
        ("sampling_mirostat", 2, "sets mirostat"),
    ],
)
def test_headers_that_are_refused(chat, key, value, said):
    path = QWEN.write_gguf("m.gguf", lambda writer: getattr(writer, f"add_{key}")(value))
    assert_refused(chat, path, said)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("models/typo", "no such folder.*the hub cannot be reached"),
        ("./typo", "no such folder"),
        ("typo.gguf", "no such file"),
    ],
)
def test_a_missing_model(chat, model, said):
    assert_refused(chat, model, said)
    assert execute(["check", "-m", "chat", f"model={model}"]) == 1


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_missing_file(chat, name):
    (QWEN.write_folder(Path("m")) / name).unlink()
    assert_refused(chat, "m", name)
