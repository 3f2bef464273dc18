"""Do `chat`'s greedy answers in f32 equal those of transformers? Run by `make check-models`.

With no arguments it checks two tiny random models and two from the hub. Arguments name other
models on the hub, or `tiny`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from tiny_models import LLAMA, QWEN
from tokenizers import Tokenizer

USUAL = "tiny", "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
PROMPTS = "What is the capital of France?", "Add 1234 and  56, then say it in a café's words."
LENGTH = 24


def saved_by_transformers(tiny, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**tiny.config, initializer_range=0.3)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:  # Biases start at 0 and gains at 1, which would hide them.
                weight += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tiny.write_text_files(folder)
    return str(folder)


def agrees(source):
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    ends = torch.tensor(model.generation_config.eos_token_id).reshape(-1).tolist()
    # AutoTokenizer only renders the template: it drops SmolLM2's splitting of digits.
    render = transformers.AutoTokenizer.from_pretrained(source).apply_chat_template
    path = Path(source, "tokenizer.json")
    words = Tokenizer.from_file(str(path) if path.exists() else hf_hub_download(source, path.name))
    command = [Path(sys.executable).with_name("mgc"), "run", "--threads", "1", "-m", "chat"]
    command += [f"model={source}", "weights=f32", "temperature=0", f"length={LENGTH}"]
    verdicts = []
    for prompt in PROMPTS:
        messages = [{"role": "user", "content": prompt}]
        text = render(messages, tokenize=False, add_generation_prompt=True)
        ids = torch.tensor([words.encode(text, add_special_tokens=False).ids])
        made = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=LENGTH, do_sample=False
        )
        answer = [n for n in made[0, ids.shape[1] :].tolist() if n not in ends]
        theirs = words.decode(answer, skip_special_tokens=False) + "\n"
        done = subprocess.run([*command, f"prompt={prompt}"], stdout=subprocess.PIPE, check=True)
        ours = done.stdout.decode(errors="replace")
        verdicts.append(ours == theirs)
        verdict = "equal" if ours == theirs else f"DIFFERENT from {theirs!r}"
        print(f"{Path(source).name}: {len(answer)} tokens, {verdict}: {ours!r}", flush=True)
    return all(verdicts)


def main(names):
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        tiny = (QWEN, LLAMA) if "tiny" in names else ()
        sources = [saved_by_transformers(x, Path(scratch, f"tiny-{x.family}")) for x in tiny]
        verdicts = [agrees(source) for source in (*sources, *names) if source != "tiny"]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or USUAL))
