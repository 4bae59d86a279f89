"""Small PyTorch modules, each with something that an exporter blurs."""

import copy
from dataclasses import dataclass, field

import torch
import transformers
from torch import nn


@dataclass
class Trap:
    module: nn.Module
    inputs: dict[str, torch.Tensor]
    filled: list[str] = field(default_factory=list)  # the inputs that a trainer is not given
    is_training: bool = False


class Forward(nn.Module):
    """Modules, buffers and parameters by name, and a function that uses them."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def tokens():
    """None is the padding token, whose gradient PyTorch drops."""
    return torch.randint(1, 50, (3, 6))


def fresh():
    """All biases are 0 and all scales 1, so the exporters keep one of each."""
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=16, **sizes, max_position_embeddings=8, initializer_range=0.3
    )
    bert = transformers.BertModel(config, add_pooling_layer=False)
    module = Forward(lambda m, *inputs: m.head(m.bert(*inputs)[0]), bert=bert, head=nn.Linear(16, 5))
    # Unless they are inputs, the exporter folds the lookups of types and positions into constants.
    rest = {"token_type_ids": torch.randint(2, (3, 6)), "position_ids": torch.arange(6).repeat(3, 1)}
    return Trap(module, {"input_ids": tokens(), "attention_mask": torch.ones(3, 6, dtype=torch.int64)} | rest)


def clones():
    """Two layers with equal random values, as nn.TransformerEncoder makes them; and one layer that is used twice."""
    layer = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    module = Forward(
        lambda m, x: m.twice(m.twice(m.second(m.first(x))).tanh()),
        first=layer,
        second=copy.deepcopy(layer),
        twice=nn.Linear(8, 8),
    )
    nn.init.zeros_(module.twice.bias)
    return Trap(module, {"x": torch.randn(3, 4, 8)})


def tied():
    module = Forward(
        lambda m, x: m.head(m.mix(m.table(x)).tanh()),
        table=nn.Embedding(50, 8),
        mix=nn.Linear(8, 8),
        head=nn.Linear(8, 50, bias=False),
    )
    module.head.weight = module.table.weight
    return Trap(module, {"input_ids": tokens()})


def statistics():
    """The batch is large, since PyTorch's running variance is unbiased and ONNX's is not."""
    module = nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.BatchNorm1d(6, momentum=0.25), nn.Linear(6, 5))
    return Trap(Forward(lambda m, x: m.body(x), body=module), {"x": torch.randn(4000, 8) + 1}, is_training=True)


def normalised():
    """The mean and the scale of an image, and normalisations whose constants the exporters make up."""
    body = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.Tanh(), nn.Flatten(), nn.LayerNorm(16, elementwise_affine=False)
    )
    module = Forward(
        lambda m, x: m.head(m.body((x - m.mean) / m.std)),
        mean=torch.rand(1, 3, 1, 1),
        std=torch.rand(1, 3, 1, 1) + 0.5,
        body=body,
        head=nn.Linear(16, 5),
    )
    return Trap(module, {"image": torch.rand(3, 3, 4, 4)})


def masked():
    def attend(m, x):
        scores = m.query(x) @ x.transpose(1, 2) * m.temperature * m.allowed + m.silence
        return m.head(scores.softmax(-1) @ x)

    allowed = torch.ones(4, 4).tril()
    parts = {"temperature": torch.tensor(0.3), "allowed": allowed, "silence": (allowed - 1) * 1e4}
    return Trap(Forward(attend, query=nn.Linear(8, 8), head=nn.Linear(8, 5), **parts), {"x": torch.randn(3, 4, 8)})


def decoder():
    """A Llama as it is exported for generation: rotary frequencies, tied embeddings, positions and a cache."""

    def with_cache(m, input_ids, attention_mask, position_ids, key, value):
        cache = transformers.DynamicCache()
        cache.update(key, value, 0)
        past, length = key.shape[2], input_ids.shape[1]
        is_earlier = torch.arange(past + length) <= torch.arange(length)[:, None] + past
        mask = torch.where(is_earlier & (attention_mask[:, None, None] > 0), 0.0, -1e9)
        return m.llama(input_ids, mask, position_ids, cache).logits

    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 24}
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        tie_word_embeddings=True,
        initializer_range=0.3,
        attn_implementation="eager",
        **sizes,
    )
    mask = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]])
    inputs = {"input_ids": tokens(), "attention_mask": mask, "position_ids": mask.cumsum(1) - 1}
    inputs |= {f"past_key_values.0.{name}": torch.zeros(3, 1, 0, 8) for name in ("key", "value")}
    return Trap(Forward(with_cache, llama=transformers.LlamaForCausalLM(config)), inputs, list(inputs)[2:])


def example_and_axes(trap):
    """What to export with. A cache must not be empty then, and its length stays open."""
    example, axes = dict(trap.inputs), {name: {} for name in trap.inputs}
    if trap.filled:
        example["attention_mask"] = torch.ones(3, 8, dtype=torch.int64)
        axes["attention_mask"] = {1: "total"}
        for name in trap.filled[1:]:
            example[name], axes[name] = torch.randn(3, 1, 2, 8), {2: "past"}
    return example, axes
