"""Grad-CAM: which parts of a picture make an ImageNet classifier name a class.

Usage: python grad_cam.py resnet.onnx photo.jpg [--label N ...] [-o grad-cam.png]. It needs onnx and Pillow.
"""

import argparse

import numpy as np
import onnx
from PIL import Image, ImageOps

import intaglio as ig

SIZE = (224, 224)
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def last_feature_map(path: str) -> str:
    """The tensor that the model pools before its head."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    return [node.input[0] for node in nodes if node.op_type in ("GlobalAveragePool", "AveragePool", "ReduceMean")][-1]


def overlay(photo: Image.Image, heat: np.ndarray) -> Image.Image:
    gray = Image.fromarray(np.uint8(255 * heat / max(heat.max(), 1e-30))).resize(SIZE, Image.Resampling.BICUBIC)
    return Image.blend(photo, ImageOps.colorize(gray, "navy", "yellow", mid="crimson"), 0.55)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo")
    parser.add_argument("--label", type=int, nargs="+", help="the classes to explain; by default the likeliest")
    parser.add_argument("--layer", help="the feature map; by default the last")
    parser.add_argument("-o", "--output", default="grad-cam.png")
    args = parser.parse_args()

    model, layer = ig.load(args.model), args.layer or last_feature_map(args.model)
    photo = ImageOps.fit(Image.open(args.photo).convert("RGB"), SIZE)
    feeds = {model.inputs[0].name: ((np.float32(photo) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]}

    # The new input "choice" weights the logits, so that one model explains any class.
    session = ig.InferenceSession(ig.grad(model, of=model.outputs[0].name, wrt=layer, grad_output="choice"))
    (logits,) = session.run([model.outputs[0].name], feeds)
    panels = [photo]
    for label in args.label or [int(logits.argmax())]:
        choice = np.zeros_like(logits)
        choice[0, label] = 1
        features, gradient = session.run([layer, f"{layer}.grad"], feeds | {"choice": choice})
        heat = np.maximum((gradient.mean((2, 3), keepdims=True) * features).sum(1)[0], 0)
        panels.append(overlay(photo, heat))
        print(f"class {label}: logit {logits[0, label]:.4f}, mean heat {heat.mean():.6f}")
    Image.fromarray(np.hstack(panels)).save(args.output)


if __name__ == "__main__":
    main()
