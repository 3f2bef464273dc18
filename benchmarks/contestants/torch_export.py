"""Save a transformers model by `torch.export`, for any batch and length. Arguments: MODEL FILE"""

import sys

import torch
import transformers

model = transformers.AutoModel.from_pretrained(sys.argv[1]).eval()
inputs = {name: torch.ones(2, 9, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("time", max=512)}
program = torch.export.export(model, (), inputs, dynamic_shapes=dict.fromkeys(inputs, sizes))
torch.export.save(program, sys.argv[2])
