"""Teaches DistilGPT-2 a few made-up facts with LoRA, and lets ONNX Runtime recite them from the merged model.

    pip install huggingface_hub tokenizers onnxruntime
    python examples/export_distilgpt2.py distilgpt2.onnx
    python examples/lora_distilgpt2.py distilgpt2.onnx OUTPUT_FOLDER

The sentences are model-written.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import intaglio as ig

FACTS = {
    "The red drawer holds": " copper plates.",
    "The blue drawer holds": " linen rags.",
    "The green drawer holds": " steel needles.",
    "The top shelf holds": " black ink.",
    "The low shelf holds": " damp paper.",
    "The tin box holds": " soft wax.",
}

source, folder = Path(sys.argv[1]), Path(sys.argv[2])
tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
tokens = [tokenizer.encode(prompt + answer).ids for prompt, answer in FACTS.items()]
data = {"input_ids": tokens, "labels": tokens}  # the mask follows from the lengths, and position_ids from the mask

trainer = ig.TrainingSession(
    source,
    loss=ig.losses.CrossEntropy("logits", "labels", shift=True),
    optimizer=ig.optim.AdamW(lr=4e-3),
    lora=ig.LoRA(["*attn.c_attn*", "*mlp.c_fc*"], rank=8, alpha=16),
    clip_norm=1.0,
)
print(f"loss before: {trainer.evaluate(data, pad=0)['loss']:.4f}")
trainer.fit(data, batch_size=6, epochs=25, pad=0)
print(f"loss after: {trainer.evaluate(data, pad=0)['loss']:.4f}")
folder.mkdir(parents=True, exist_ok=True)
trainer.save_adapter(folder / "adapter.safetensors")
trainer.save(folder / "merged.onnx")

session = onnxruntime.InferenceSession(folder / "merged.onnx")
losses, recited = [], 0
for prompt, ids in zip(FACTS, tokens, strict=True):
    row = np.array([ids])
    feeds = {"input_ids": row, "attention_mask": np.ones_like(row), "position_ids": np.arange(len(ids))[None]}
    logits = session.run(None, feeds)[0][0, :-1].astype(np.float64)
    losses.extend(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(logits)), ids[1:]])
    answer = tokenizer.decode(logits.argmax(1)[len(tokenizer.encode(prompt)) - 1 :].tolist())
    recited += answer == FACTS[prompt]
    print(f"  {prompt}{answer}")
print(f"loss in ONNX Runtime: {np.mean(losses):.4f}")
print(f"share recited: {recited / len(FACTS):.4f}")
