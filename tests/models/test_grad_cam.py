"""examples/grad_cam.py, on a ResNet."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_the_example_draws_a_map_for_each_class(exporter, folder, tmp_path):
    photo, picture = tmp_path / "photo.png", tmp_path / "maps.png"
    Image.fromarray(load_sample_image("flower.jpg")).save(photo)
    script = Path(__file__).parents[2] / "examples/grad_cam.py"
    command = [
        sys.executable,
        script,
        folder / f"resnet50-{exporter}.onnx",
        photo,
        "--label",
        "985",
        "281",
        "-o",
        picture,
    ]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    heats = [float(heat) for heat in re.findall(r"mean heat (\S+)", printed)]
    assert len(heats) == 2
    assert min(heats) > 0
    _, first, second = np.hsplit(np.float32(Image.open(picture)), 3)
    assert first.shape == (224, 224, 3)
    assert np.abs(first - second).mean() > 1
