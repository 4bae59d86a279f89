"""examples/resnet_new_head.sh, which needs `intaglio` on PATH."""

import csv
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from checks import open_in_onnxruntime, relative_error

SCRIPT = Path(__file__).parents[2] / "examples" / "resnet_new_head.sh"
SIZE = 64
# In random colours and at random scales, so that only the pattern tells the classes apart.
PATTERNS = {
    "checks": lambda y, x: np.sin(y) * np.sin(x),
    "columns": lambda y, x: np.sin(x + 0 * y),
    "rows": lambda y, x: np.sin(y + 0 * x),
}


def draw(folder, count, size, seed):
    random = np.random.default_rng(seed)
    for name, pattern in PATTERNS.items():
        (folder / name).mkdir(parents=True)
        for i in range(count):
            y, x = ((grid + random.uniform(0, 50)) / random.uniform(2, 3.5) for grid in np.mgrid[:size, :size])
            colours = np.where(pattern(y, x)[..., None] > 0, random.uniform(0, 90, 3), random.uniform(165, 255, 3))
            Image.fromarray(np.uint8(colours)).save(folder / name / f"{i}.{'jpg' if i % 2 else 'png'}")


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_it_learns_and_onnxruntime_reproduces_it(folder, tmp_path, exporter):
    draw(photos := tmp_path / "my photos", 20, 80, seed=0)
    draw(unseen := tmp_path / "unseen", 10, SIZE, seed=1)
    command = [SCRIPT, folder / f"resnet50-{exporter}.onnx", photos, saved := tmp_path / "mine.onnx", "--threads", "2"]
    subprocess.run(command, env=os.environ | {"IMAGE_SIZE": str(SIZE), "EPOCHS": "8"}, check=True)
    losses = [float(row["val_loss"]) for row in csv.DictReader((tmp_path / "mine.csv").read_text().splitlines())]
    assert min(losses) < 0.7 * losses[0]

    printed = subprocess.run(["intaglio", "run", saved, "--data", unseen, "--json"], capture_output=True, check=True)
    result = json.loads(printed.stdout)
    session = open_in_onnxruntime(saved)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["intaglio.classes"])
    pixels = np.array([Image.open(file) for file in result["files"]]) / 255
    images = np.float32((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    (logits,) = session.run(None, {"pixel_values": images})
    assert relative_error(np.float32(result["outputs"]["logits"]["values"]).reshape(-1, 3), logits) < 1e-4
    assert result["predictions"] == [classes[label] for label in logits.argmax(1)]
    assert (
        np.mean([Path(f).parent.name == p for f, p in zip(result["files"], result["predictions"], strict=True)]) > 0.9
    )
