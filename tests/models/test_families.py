"""Each family of decoders, against transformers."""

import subprocess
import sys

import pytest
import torch
import transformers

import mountain_goat
from mountain_goat import CompileError, RunError
from tests.models.families import FAMILIES, IDS, answer, assert_agree, check, opened, saved
from tests.models.tiny_models import QWEN


@pytest.mark.thinned(3)
@pytest.mark.parametrize("way", ["whole", "stepwise"])
@pytest.mark.parametrize("name", FAMILIES)
def test_logits_and_greedy_answers(name, way, tmp_path):
    logits = saved(name, tmp_path)
    check(opened(tmp_path), way, logits, answer(tmp_path))


@pytest.mark.thinned(2)
@pytest.mark.parametrize("name", ["lfm2", "mistral"])
def test_a_cache_that_cannot_go_back_says_so_and_can_start_again(name, tmp_path):
    expected, module = saved(name, tmp_path), opened(tmp_path)
    cache = module.empty.keep()
    assert_agree(module.step(cache, IDS, 0), expected[-1])
    assert_agree(module.step(cache, IDS[:290], 0), expected[289])
    with pytest.raises(RunError, match="read again from 0"):
        module.step(cache, IDS[20:30], 20)


def test_a_bare_base_model_gives_features_but_no_logits(tmp_path):
    saved("qwen3, yarn", tmp_path / "whole", num_hidden_layers=1)
    base = transformers.AutoModel.from_pretrained(tmp_path / "whole")
    base.save_pretrained(tmp_path)
    module = mountain_goat.compile(f"""
        precision f32
        import decoder
        let model = decoder.open("{tmp_path}")
        def read(ids) = decoder.read(model, decoder.new_cache(model, 9, "f32"), ids, 0)[0]""")
    assert_agree(module.read(IDS[:9]), base(torch.tensor(IDS[None, :9]))[0][0].detach())
    with pytest.raises(CompileError, match="no lm_head, and its embeddings are not tied"):
        opened(tmp_path).whole(IDS)


def test_chat_reads_a_recurrent_model_afresh_when_it_drops_old_turns(tmp_path):
    saved("lfm2", tmp_path)
    QWEN.write_text_files(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    opening, turn, out = QWEN.opening(), [], b""
    for line in (first := "Why does the goat climb the steep mountain?", "Why"):
        turn = QWEN.question(line)
        for _ in range(5):
            turn.append(int(model(torch.tensor([opening + turn])).logits[0, -1].argmax()))
        out += QWEN.spelled(turn[-5:]) + b"\n"
    # The second question does not fit after the first answer.
    context = len(opening + QWEN.question(first)) + 6
    settings = [
        f"model={tmp_path}",
        f"context={context}",
        "length=5",
        "temperature=0",
        "stop=false",
    ]
    command = [sys.executable, "-m", "mountain_goat", "run", "-m", "chat", "weights=f32", *settings]
    done = subprocess.run(
        command, input=f"{first}\nWhy\n".encode(), capture_output=True, check=True
    )
    assert done.stdout == out and b"oldest turns are dropped" in done.stderr
