"""LoRA as `-m finetune` does it, with a line for each step. Arguments: MODEL STEPS BATCH TIME"""

import sys

import peft
import torch
import transformers

name, steps, batch, time = sys.argv[1], *map(int, sys.argv[2:])
base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
trained = [weight for weight in model.parameters() if weight.requires_grad]
optimiser = torch.optim.AdamW(trained, 5e-4, weight_decay=0, fused=True)
for step in range(steps):
    ids = torch.randint(1000, (batch, time))
    model(ids, labels=ids, use_cache=False).loss.backward()
    torch.nn.utils.clip_grad_norm_(trained, 1.0)
    optimiser.step()
    optimiser.zero_grad()
    print(step, flush=True)
