"""The models that speed is judged on, each as a PyTorch module and as the ONNX file it exports to."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn


@dataclass
class Workload:
    """A model with one input `x` and one output `y`, a batch for it, and how it is trained."""

    module: nn.Module
    x: Tensor
    target: Tensor
    optimizer: str  # "sgd" (lr 0.01, momentum 0.9) or "adamw" (lr 1e-4, PyTorch's defaults)

    @property
    def classifies(self) -> bool:
        """Whether the loss is cross-entropy over the last axis; otherwise it is mean squared error."""
        return not self.target.is_floating_point()

    def loss(self, y: Tensor, target: Tensor) -> Tensor:
        if self.classifies:
            return nn.functional.cross_entropy(y.flatten(0, -2), target.flatten())
        return nn.functional.mse_loss(y, target)

    def export(self, path: Path, *, optimize: bool) -> None:
        """Write the model as PyTorch's exporter does, with or without its own optimisations."""
        if isinstance(self.module, Recurrent):
            self.module.export(path, self.x)
            return
        module = fold_batch_norm(self.module.eval()) if optimize else self.module.eval()
        torch.onnx.export(
            module,
            (self.x,),
            path,
            input_names=["x"],
            output_names=["y"],
            opset_version=18,
            dynamo=True,
            optimize=optimize,
            external_data=False,
            verbose=False,
        )


def fold_batch_norm(module: nn.Module) -> nn.Module:
    """A copy with batch norms merged into convolutions. The exporter's own folding (0.5.6) breaks ResNet."""
    module = copy.deepcopy(module)
    for parent in list(module.modules()):
        for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    return module


class Logits(nn.Module):
    """Gives a Hugging Face model a single tensor as its output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


class Recurrent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width // 2, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0][:, -1])

    def export(self, path: Path, x: Tensor) -> None:
        """Write LSTM nodes directly, since some versions of PyTorch's exporter unroll them."""
        import onnx.parser

        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["" : 18]>
            lstm (float{list(x.shape)} x) => (float[{len(x)}, 10] y) <int64[1] one = {{1}}, int64[1] zero = {{0}}> {{
                steps = Transpose<perm = [1, 0, 2]>(x)
                states = LSTM<hidden_size = {self.lstm.hidden_size}>(steps, W0, R0, B0)
                hidden = Squeeze(states, one)
                "", last = LSTM<hidden_size = {self.lstm.hidden_size}>(hidden, W1, R1, B1)
                features = Squeeze(last, zero)
                y = Gemm<transB = 1>(features, head_weight, head_bias)
            }}""")

        def gates(name: str) -> Tensor:  # PyTorch orders the gates i, f, c, o; ONNX i, o, f, c
            i, f, c, o = getattr(self.lstm, name).chunk(4)
            return torch.cat([i, o, f, c])[None]

        weights = {"head_weight": self.head.weight, "head_bias": self.head.bias}
        for n in range(2):
            weights[f"W{n}"], weights[f"R{n}"] = gates(f"weight_ih_l{n}"), gates(f"weight_hh_l{n}")
            weights[f"B{n}"] = torch.cat([gates(f"bias_ih_l{n}"), gates(f"bias_hh_l{n}")], dim=1)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(w.detach().numpy(), k) for k, w in weights.items())
        onnx.save(model, path)


class Catenary(nn.Module):
    """A curve fit with no matrix product: broadcast Sub and Div, Cosh and exp(x) - 1."""

    def __init__(self, curves: int) -> None:
        super().__init__()
        self.centre = nn.Parameter(torch.randn(curves) * 0.1)
        self.width = nn.Parameter(torch.rand(curves) + 2)
        self.decay = nn.Parameter(torch.rand(curves) * 0.2)

    def forward(self, x: Tensor) -> Tensor:
        offset = x - self.centre
        return self.width * torch.cosh(offset / self.width) - torch.expm1(-self.decay * offset)


def classifier(module: nn.Module, x: Tensor, classes: int, optimizer: str) -> Workload:
    # With the initial running statistics, deep activations shrink to denormals, which are slow everywhere.
    torch.optim.swa_utils.update_bn([x[:8]], module)
    return Workload(module, x, torch.randint(classes, x.shape[:1]), optimizer)


def mlp(gpu: bool) -> Workload:
    layers = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
    return classifier(nn.Sequential(*layers), torch.randn(256 if gpu else 64, 784), 10, "adamw")


def cnn(gpu: bool) -> Workload:
    def block(cin: int, cout: int) -> list[nn.Module]:
        return [nn.Conv2d(cin, cout, 3, padding=1, bias=False), nn.BatchNorm2d(cout), nn.ReLU(), nn.MaxPool2d(2)]

    layers = [*block(1, 32), *block(32, 64), nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10)]
    return classifier(nn.Sequential(*layers), torch.randn(512 if gpu else 128, 1, 28, 28), 10, "sgd")


def resnet18(gpu: bool) -> Workload:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000)
    x = torch.randn(128 if gpu else 8, 3, 224, 224)
    return classifier(Logits(ResNetForImageClassification(config)), x, 1000, "sgd")


def mobilenet_v2(gpu: bool) -> Workload:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(num_labels=1000, classifier_dropout_prob=0.0, tf_padding=False)
    x = torch.randn(128 if gpu else 8, 3, 224, 224)
    return classifier(Logits(MobileNetV2ForImageClassification(config)), x, 1000, "sgd")


def minilm(gpu: bool) -> Workload:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    x = torch.randint(1, 30000, (64 if gpu else 8, 128))
    return classifier(Logits(BertForSequenceClassification(config)), x, 2, "adamw")


def distilgpt2(gpu: bool) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=6, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False)
    tokens = torch.randint(50257, (16, 513) if gpu else (2, 129))
    return Workload(Logits(GPT2LMHeadModel(config)), tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous(), "adamw")


def lstm(gpu: bool) -> Workload:
    return classifier(Recurrent(256), torch.randn(128 if gpu else 32, 64, 128), 10, "adamw")


def catenary(gpu: bool) -> Workload:
    x = torch.randn(65536 if gpu else 4096, 1024)
    return Workload(Catenary(1024), x, torch.cosh(x), "adamw")


def vit(gpu: bool) -> Workload:
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(
        hidden_size=192, num_hidden_layers=6, num_attention_heads=3, intermediate_size=768, num_labels=100
    )
    return classifier(
        Logits(ViTForImageClassification(config)), torch.randn(64 if gpu else 8, 3, 224, 224), 100, "adamw"
    )


def llama(gpu: bool) -> Workload:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=8000,
        hidden_size=384,
        intermediate_size=1024,
        num_hidden_layers=4,
        num_attention_heads=6,
        num_key_value_heads=2,
        use_cache=False,
    )
    tokens = torch.randint(8000, (32 if gpu else 2, 257))
    return Workload(Logits(LlamaForCausalLM(config)), tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous(), "adamw")


class UNet(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()

        def block(cin: int, cout: int) -> nn.Module:
            layers = [(nn.Conv2d(c, cout, 3, padding=1), nn.GroupNorm(8, cout), nn.SiLU()) for c in (cin, cout)]
            return nn.Sequential(*itertools.chain(*layers))

        self.down = nn.ModuleList([block(3, width), block(width, 2 * width), block(2 * width, 4 * width)])
        self.widen = nn.ConvTranspose2d(4 * width, 2 * width, 2, stride=2)
        self.up = nn.ModuleList([block(4 * width, 2 * width), block(3 * width, width)])
        self.head = nn.Conv2d(width, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        top = self.down[0](x)
        middle = self.down[1](nn.functional.max_pool2d(top, 2))
        bottom = self.down[2](nn.functional.avg_pool2d(middle, 2))
        middle = self.up[0](torch.cat([self.widen(bottom), middle], 1))
        doubled = nn.functional.interpolate(middle, scale_factor=2, mode="bilinear")
        return self.head(self.up[1](torch.cat([doubled, top], 1)))


def unet(gpu: bool) -> Workload:
    x = torch.randn(64 if gpu else 4, 3, 96, 96)
    return Workload(UNet(), x, torch.tanh(x), "adamw")


def conv1d(gpu: bool) -> Workload:
    def block(cin: int, cout: int, **options: int) -> list[nn.Module]:
        return [nn.Conv1d(cin, cout, 5, **options), nn.BatchNorm1d(cout), nn.LeakyReLU()]

    layers = [
        *block(2, 64, stride=2),
        *block(64, 64, dilation=2),
        *block(64, 128, stride=2),
        *block(128, 128, dilation=4),
    ]
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(128, 10))
    return classifier(module, torch.randn(256 if gpu else 16, 2, 4000), 10, "adamw")


def odd_channels(gpu: bool) -> Workload:
    def block(cin: int, cout: int, size: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(cin, cout, size, stride, size // 2), nn.BatchNorm2d(cout), nn.Hardswish()]

    layers = [*block(3, 21, 5, 1), *block(21, 37, 3, 2), *block(37, 75, 3, 1), *block(75, 101, 5, 2)]
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(101, 7))
    return classifier(module, torch.randn(256 if gpu else 16, 3, 67, 67), 7, "sgd")


WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    make.__name__: make
    for make in (
        mlp,
        cnn,
        resnet18,
        mobilenet_v2,
        minilm,
        distilgpt2,
        lstm,
        catenary,
        vit,
        llama,
        unet,
        conv1d,
        odd_channels,
    )
}


def build(name: str, gpu: bool, batch: int | None = None) -> Workload:
    torch.manual_seed(0)
    work = WORKLOADS[name](gpu)
    if batch:
        rows = torch.arange(batch) % len(work.x)
        work.x, work.target = work.x[rows], work.target[rows]
    return work
