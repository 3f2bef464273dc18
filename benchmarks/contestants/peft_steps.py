"""LoRA as `-m finetune` does it, with a line after each round of steps.

Arguments: MODEL PRECISION COMPILES ROUNDS STEPS BATCH, and a count of tokens or a file of talks.
"""

import json
import sys
from pathlib import Path

import peft
import torch
import transformers

name, precision, *numbers, data = sys.argv[1:]
compiles, rounds, steps, batch = map(int, numbers)
base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
trained = [weight for weight in model.parameters() if weight.requires_grad]
optimiser = torch.optim.AdamW(trained, 5e-4, weight_decay=0, fused=True)
forward = torch.compile(model) if compiles else model
tokenizer = transformers.AutoTokenizer.from_pretrained(name)


def example(messages):
    ids = torch.tensor(tokenizer.apply_chat_template(messages)["input_ids"])
    asked = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
    return ids, torch.where(torch.arange(len(ids)) < len(asked), -100, ids)


def batches():
    if data.isdigit():
        yield from ((ids, ids) for ids in torch.randint(1000, (steps, batch, int(data))))
        return
    examples = [example(x["messages"]) for x in json.loads(Path(data).read_text())]
    for chosen in torch.randperm(len(examples)).split(batch):
        # Padding on the right needs no mask, so attention stays causal and fused.
        columns = zip(zip(*(examples[i] for i in chosen)), (0, -100))
        yield (torch.nn.utils.rnn.pad_sequence(x, True, filler) for x, filler in columns)


torch.manual_seed(0)
for done in range(rounds):
    for ids, labels in batches():
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "mixed"):
            loss = forward(ids, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
    print(done, flush=True)
