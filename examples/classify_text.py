"""Fine-tunes the hub's MiniLM to sort messages to a shop by their topic, and checks the saved model in ONNX Runtime.

    pip install huggingface_hub tokenizers onnxruntime
    python examples/classify_text.py OUTPUT_FOLDER

The sentences in messages.tsv are model-written and model-labelled. Every fourth is held out.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import intaglio as ig

REPOSITORY, CLASSES = "Xenova/all-MiniLM-L6-v2", ["billing", "delivery", "fault"]

folder = Path(sys.argv[1])
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.no_padding()
rows = [line.split("\t") for line in Path(__file__).with_name("messages.tsv").read_text().splitlines()]


def encode(part: list[list[str]]) -> dict[str, list[list[int]] | list[int]]:
    """The lengths differ. `fit` pads each batch to its longest, and makes the attention mask."""
    texts = tokenizer.encode_batch([text for _, text in part])
    return {
        "input_ids": [text.ids for text in texts],
        "token_type_ids": [text.type_ids for text in texts],
        "labels": [CLASSES.index(label) for label, _ in part],
    }


training, held_out = encode([row for i, row in enumerate(rows) if i % 4]), encode(rows[::4])
model = ig.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
model = ig.add_head(model, on="last_hidden_state", num_classes=len(CLASSES), pool="mean", mask="attention_mask")
trainer = ig.TrainingSession(model, loss=ig.losses.CrossEntropy("logits", "labels"), optimizer=ig.optim.AdamW(lr=2e-4))

print(f"loss before: {trainer.evaluate(held_out, pad=0)['loss']:.4f}")
trainer.fit(training, batch_size=6, epochs=3, pad=0)
after = trainer.evaluate(held_out, pad=0)
print(f"loss after: {after['loss']:.4f}\naccuracy: {after['accuracy']:.4f}")
folder.mkdir(parents=True, exist_ok=True)
trainer.save(folder / "classifier.onnx")

session = onnxruntime.InferenceSession(folder / "classifier.onnx")
losses = []
for label, text in rows[::4]:
    ids = np.array([tokenizer.encode(text).ids])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    logits = session.run(["logits"], feeds)[0][0]
    losses.append(np.logaddexp.reduce(logits) - logits[CLASSES.index(label)])
    print(f"  {CLASSES[logits.argmax()]:9}{text}")
print(f"loss in ONNX Runtime: {np.mean(losses):.4f}")
