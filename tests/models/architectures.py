"""Pretrained PyTorch models at their real widths, cut down to a few layers, and batches for them."""

from dataclasses import dataclass

import torch
import transformers
from torch import nn

RESNET = "microsoft/resnet-50"
RESNET_DEPTHS = [1, 2, 1, 1]  # the second block of a stage has the other kind of shortcut


@dataclass
class Architecture:
    module: nn.Module
    batches: list[dict[str, torch.Tensor]]  # of different shapes
    axes: dict[str, dict[int, str]]  # the names of each input's dynamic axes
    output: str = "logits"
    classifies: bool = True  # otherwise the loss is the mean squared error


class OneOutput(nn.Module):
    """Takes its inputs by position and returns one tensor, as both exporters need."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: tuple[str, ...] = ("logits",), **options):
        super().__init__()
        self.model, self.inputs, self.outputs, self.options = model, inputs, outputs, options
        self.eval().requires_grad_()

    def forward(self, *inputs):
        results = self.model(**dict(zip(self.inputs, inputs, strict=True)), **self.options)
        parts = [results[name] for name in self.outputs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def tokens(batch, length):
    return torch.randint(1000, 20000, (batch, length))


def padded_text(batch, length, prefix=""):
    """Each row masks two more tokens than the one before.

    None is the padding token, whose gradient PyTorch drops. An ONNX file does not say which token that is.
    """
    mask = torch.arange(length) < length - 2 * torch.arange(batch)[:, None]
    return {f"{prefix}input_ids": tokens(batch, length), f"{prefix}attention_mask": mask.long()}


def minilm():
    model = transformers.BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    batches = [padded_text(*shape) | {"token_type_ids": torch.randint(2, shape)} for shape in [(2, 9), (3, 20)]]
    module = OneOutput(model, list(batches[0]), ("last_hidden_state",))
    return Architecture(module, batches, {}, "last_hidden_state", classifies=False)


def distilgpt2():
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", n_layer=2)
    batches = [padded_text(2, 9), padded_text(3, 14)]
    axes = {name: {0: "batch", 1: "length"} for name in batches[0]}
    return Architecture(OneOutput(model, list(axes), use_cache=False), batches, axes)


def t5():
    # torch.export fails on T5's default attention.
    model = transformers.T5ForConditionalGeneration.from_pretrained(
        "google-t5/t5-small", num_layers=2, num_decoder_layers=2, attn_implementation="eager"
    )
    # Relative positions beyond 8 fall into logarithmic buckets.
    batches = [padded_text(n, s) | {"decoder_input_ids": tokens(n, t)} for n, s, t in [(2, 9, 5), (3, 28, 19)]]
    source = {0: "batch", 1: "source"}
    axes = {"input_ids": source, "attention_mask": source, "decoder_input_ids": {0: "batch", 1: "target"}}
    return Architecture(OneOutput(model, list(axes), use_cache=False), batches, axes)


def resnet50():
    model = transformers.ResNetForImageClassification.from_pretrained(RESNET, depths=RESNET_DEPTHS)
    batches = [{"pixel_values": torch.randn(shape)} for shape in [(2, 3, 64, 64), (1, 3, 75, 98)]]
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    return Architecture(OneOutput(model, list(axes)), batches, axes)


def vit():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224", num_hidden_layers=1)
    batches = [{"pixel_values": torch.randn(batch, 3, 224, 224)} for batch in (2, 1)]
    axes = {"pixel_values": {0: "batch"}}
    return Architecture(OneOutput(model, list(axes)), batches, axes)


def whisper():
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", encoder_layers=1, decoder_layers=1
    )
    # The encoder takes exactly as many frames as it has positions: here 3 seconds, instead of 30.
    encoder = model.model.encoder
    encoder.config.max_source_positions = 150
    encoder.embed_positions = nn.Embedding.from_pretrained(encoder.embed_positions.weight[:150].clone())
    batches = [
        {"input_features": torch.randn(n, 80, 300)} | padded_text(n, t, "decoder_") for n, t in [(2, 5), (1, 12)]
    ]
    text = {0: "batch", 1: "length"}
    axes = {"input_features": {0: "batch"}, "decoder_input_ids": text, "decoder_attention_mask": text}
    return Architecture(OneOutput(model, list(axes), use_cache=False), batches, axes)


def detr():
    # The published backbone needs the timm package, so the same architecture from transformers stands in.
    backbone = transformers.ResNetBackbone.from_pretrained(RESNET, depths=RESNET_DEPTHS, out_features=["stage4"])
    model = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", backbone_config=backbone.config, encoder_layers=1, decoder_layers=2
    )
    model.model.backbone.model.load_state_dict(backbone.state_dict())

    def padded_images(batch, height, width):
        mask = torch.ones(batch, height, width, dtype=torch.int64)
        mask[0, :, width // 2 :] = 0
        return {"pixel_values": torch.randn(batch, 3, height, width) * mask[:, None], "pixel_mask": mask}

    axes = {
        "pixel_values": {0: "batch", 2: "height", 3: "width"},
        "pixel_mask": {0: "batch", 1: "height", 2: "width"},
    }
    module = OneOutput(model, list(axes), ("logits", "pred_boxes"))
    batches = [padded_images(2, 64, 96), padded_images(1, 107, 130)]
    return Architecture(module, batches, axes, "logits_and_boxes", classifies=False)
