#!/usr/bin/env python3
"""Print the test accuracy that ONNX Runtime gets from the file that `make demo` saved.

Usage: demo_accuracy.py DATA_FOLDER MODEL.onnx
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import onnxruntime


def main(folder: Path, model: str) -> None:
    images = np.frombuffer(gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((folder / "t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (logits,) = session.run(None, {"image": images.reshape(-1, 1, 28, 28).astype(np.float32)})
    print(f"ONNX Runtime's test accuracy: {np.mean(logits.argmax(axis=1) == labels):.2%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
