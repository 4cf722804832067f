"""Saves a text encoder as encoder.twm and encoder.safetensors.

python export.py MODEL [TARGET]
"""

import sys

import tilewright
import torch
from transformers import AutoModel

model = AutoModel.from_pretrained(sys.argv[1]).eval()
ids = torch.ones(2, 8, dtype=torch.int64)
inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
tokens = torch.export.Dim("tokens", max=model.config.max_position_embeddings)
sizes = {0: torch.export.Dim("batch"), 1: tokens}
program = torch.export.export(model, (), inputs, dynamic_shapes=dict.fromkeys(inputs, sizes))

compiled = tilewright.compile(program, target=sys.argv[2] if len(sys.argv) > 2 else "cpu")
compiled.save("encoder.twm", parameters="encoder.safetensors")
