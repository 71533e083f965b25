"""Prints each token's logprob as a trainer computes it. It runs in the Python that has PyTorch.

Usage: forward_pass.py MODEL_FOLDER < ids.json
"""

import importlib
import json
import sys

torch = importlib.import_module("torch")
transformers = importlib.import_module("transformers")

ids = torch.tensor(json.load(sys.stdin))
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
with torch.no_grad():
    logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1)
print(json.dumps([0.0, *logprobs.gather(1, ids[1:, None])[:, 0].tolist()]))
