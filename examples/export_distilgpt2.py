"""Exports DistilGPT-2 for lora_distilgpt2.py. Only this step needs torch and transformers.

python examples/export_distilgpt2.py distilgpt2.onnx
"""

import sys
from pathlib import Path

import torch
import transformers


class Logits(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gpt2 = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.gpt2(input_ids, attention_mask=attention_mask, position_ids=positions, use_cache=False).logits


def export(path: Path) -> None:
    names = ["input_ids", "attention_mask", "position_ids"]
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0]])
    torch.onnx.export(
        Logits().eval(),
        (torch.randint(1000, mask.shape), mask, mask.cumsum(1) - 1),
        path,
        input_names=names,
        output_names=["logits"],
        dynamic_shapes=[{0: "batch", 1: "length"} for _ in names],
        external_data=False,
    )


if __name__ == "__main__":
    export(Path(sys.argv[1]))
