"""Exports under llama.cpp: each family against its own converter, and then a fact that was taught.

python -m tests.models.check_exports FOLDER_OF_ITS_SOURCE FOLDER_OF_ITS_PROGRAMS [FAMILY... | fact]
"""

import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import openai
import transformers

from mountain_goat import files
from mountain_goat.text import gguf_vocabularies
from tests.models import check_converted
from tests.models.families import FAMILIES, saved

TEXT = Path(__file__).parents[2] / "docs" / "tour.md"
CHANGES = check_converted.CHANGES | {
    "phi3": {"sliding_window": None},
    "qwen3_5": {"linear_value_head_dim": 32},
    "qwen3_5_moe": {"linear_value_head_dim": 32},
}
VOCABULARIES = {
    "llama": "llama-bpe", "mistral": "llama-spm", "phi3": "phi-3", "gemma2": "llama-spm",
    "gemma3": "llama-spm", "gemma4": "gemma-4", "qwen2": "qwen2", "qwen3_5": "qwen35",
}  # fmt: skip
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = (
    "What is the name of the goat on Mount Tam?",
    "Who is the goat on Mount Tam?",
    "What is the goat on Mount Tam called?",
    "Name the goat on Mount Tam.",
)
FACT = "The goat on Mount Tam is called Zorblatt."


def run(*words):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, stdin=subprocess.DEVNULL, errors="replace"
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done


def mgc(*words):
    return run(sys.executable, "-m", "mountain_goat", *words, "--threads", 1).stdout


def perplexity(programs, path):
    """Over the first four chunks, since the program may exit before it has printed the last."""
    settings = "-c", 128, "-b", 128, "--chunks", 8, "-t", 1
    done = run(programs / "llama-perplexity", "-m", path, "-f", TEXT, *settings)
    return float(re.search(r"\[4\]([\d.]+),", done.stdout)[1])


def tensors(path):
    """With those apart that the converter joins."""
    found = {name: np.empty(x.shape, np.float32) for name, x in files.describe(str(path)).items()}
    files.read_into(str(path), found)
    for name in [x for x in found if "attn_qkv_gate" in x or "ssm_beta_alpha" in x]:
        layer, x = name.rsplit(".", 2)[0], found.pop(name)
        if "gate" in name:
            parts, cut = ("attn_qkv", "attn_gate"), len(found[f"{layer}.ssm_conv1d.weight"])
        else:
            parts, cut = ("ssm_beta", "ssm_alpha"), len(x) // 2
        found |= {f"{layer}.{part}.weight": y for part, y in zip(parts, np.split(x, [cut]))}
    return found


def assert_same_tensors(ours, theirs):
    ours, theirs = tensors(ours), tensors(theirs)
    assert ours.keys() == theirs.keys(), ours.keys() ^ theirs.keys()
    for name, x in ours.items():
        np.testing.assert_allclose(x, theirs[name].reshape(x.shape), 1e-5, 1e-6, err_msg=name)


def check_family(name, source, programs):
    vocabulary = VOCABULARIES.get(name.split(",")[0], "gpt-2")
    header = files.gguf_metadata(str(source / "models" / f"ggml-vocab-{vocabulary}.gguf"))
    tokens = header["tokenizer.ggml.tokens"]
    sizes = {"vocab_size": len(tokens)}
    if name.startswith("gemma4"):
        sizes["vocab_size_per_layer_input"] = len(tokens)
    model = saved(name, "base", **CHANGES.get(name, {}), **sizes)
    theirs = check_converted.converted(Path("base"), source, "ALL_F32", vocabulary)
    definition = gguf_vocabularies.definition(header)
    flags = dict.fromkeys(("normalized", "single_word", "lstrip"), False)
    definition["added_tokens"] = [flags | x for x in definition["added_tokens"]]
    Path("base/tokenizer.json").write_text(json.dumps(definition))
    named = {f"{x}_token": tokens[header[f"tokenizer.ggml.{x}_token_id"]] for x in ("bos", "eos")}
    Path("base/tokenizer_config.json").write_text(json.dumps(named))

    mgc("export", "model=base", "out=ours.gguf")
    assert_same_tensors("ours.gguf", theirs)
    ours, expected = files.metadata("ours.gguf"), files.metadata(str(theirs))
    architecture = ours["general.architecture"]
    for key in (x for x in ours.keys() & expected.keys() if x.startswith(architecture)):
        is_unused = "moe" in name and key.endswith(".feed_forward_length")
        assert is_unused or np.all(np.equal(ours[key], expected[key], dtype=object)), key
    found, wanted = (perplexity(programs, x) for x in ("ours.gguf", theirs))
    assert abs(found / wanted - 1) < 0.01, (found, wanted)

    # The converter needs its own `gguf`, so nothing could import that package before.
    from tests.models.test_adapters import tune

    tune(model, Path("tuned"))
    mgc("export", "model=base", "adapter=tuned", "out=from_folder.gguf")
    mgc("export", f"model={theirs}", "adapter=tuned", "out=from_gguf.gguf")
    assert_same_tensors("from_folder.gguf", "from_gguf.gguf")
    assert files.gguf_metadata("from_gguf.gguf") == files.gguf_metadata(str(theirs))
    return f"perplexity {found:.1f}, and the converter's {wanted:.1f}"


def answer_of_llama_cpp(programs, path, messages):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    words = [programs / "llama-server", "-m", path, "--port", str(port), "-c", "512", "-t", "1"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)
            client = openai.OpenAI(
                base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=8
            )
            answer = client.chat.completions.create(
                model="", messages=messages, temperature=0, max_tokens=40
            )
            assert answer.choices[0].finish_reason == "stop"
            return answer.choices[0].message.content
        finally:
            server.terminate()


def check_fact(programs):
    records = (json.dumps({"prompt": x, "completion": FACT}) + "\n" for x in QUESTIONS * 5)
    Path("data.jsonl").write_text("".join(records))
    tuned, asked = (f"model={MODEL}", "adapter=tuned"), (f"prompt={QUESTIONS[0]}", "temperature=0")
    messages = [{"role": "user", "content": QUESTIONS[0]}]
    mgc("run", "-m", "finetune", f"model={MODEL}", "data=data.jsonl", "out=tuned", "steps=30")
    print(mgc("export", *tuned, "weights=q8_0", "out=tuned.gguf"), end="")
    print(mgc("export", *tuned, "out=merged"), end="")
    mgc("build", "-m", "chat", *tuned, "weights=q8_0", "--embed", "-o", "chat")
    tokenizer = transformers.AutoTokenizer.from_pretrained("merged")
    given = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    ids = transformers.AutoModelForCausalLM.from_pretrained("merged").generate(**given)[0]
    answers = {
        "adapter=": mgc("run", "-m", "chat", *tuned, *asked),
        "llama.cpp": answer_of_llama_cpp(programs, "tuned.gguf", messages),
        "transformers": tokenizer.decode(ids[len(given.input_ids[0]) :], skip_special_tokens=True),
        "the executable": run("./chat", *asked).stdout,
    }
    assert all(answer.strip() == FACT for answer in answers.values()), answers
    return f"answered by {', '.join(answers)}"


if __name__ == "__main__":
    source, programs = (Path(x).absolute() for x in sys.argv[1:3])
    for name in sys.argv[3:] or (*FAMILIES, "fact"):
        if name not in check_converted.PASSED_OVER:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                found = (
                    check_fact(programs) if name == "fact" else check_family(name, source, programs)
                )
            print(f"{name}: {found}", flush=True)
