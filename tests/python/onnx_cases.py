"""All of ONNX's backend tests but the downloaded models, by names such as "node/test_abs"."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests

# The Makefile fetches these from an older release.
PYTORCH_DIR = Path(sys.prefix) / "onnx-pytorch"
SETS = {"node": DATA_DIR, "simple": DATA_DIR, "pytorch-converted": PYTORCH_DIR, "pytorch-operator": PYTORCH_DIR}


def plain(value):
    """An array, a list of them or None."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return None if value is None else np.asarray(value)


def read_values(folder, prefix, infos):
    values = []
    for index in range(len(list(folder.glob(f"{prefix}_*.pb")))):
        content = (folder / f"{prefix}_{index}.pb").read_bytes()
        is_sequence = infos[index].type.HasField("sequence_type")
        values.append(
            numpy_helper.to_list(onnx.SequenceProto.FromString(content))
            if is_sequence
            else onnx.TensorProto.FromString(content)
        )
    return values


def loaded(case):
    model, data_sets = case.model, case.data_sets
    if model is None:
        model = onnx.load(Path(case.model_dir) / "model.onnx")
        data_sets = [
            (read_values(folder, "input", model.graph.input), read_values(folder, "output", model.graph.output))
            for folder in sorted(Path(case.model_dir).glob("test_data_set_*"))
        ]
    return replace(case, model=model, data_sets=plain(data_sets))


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [] if value is None else [value]


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # some cases overflow or divide by zero on purpose
    CASES = {
        f"{kind}/{case.name}": loaded(case)
        for kind, folder in SETS.items()
        for case in sorted(load_model_tests(str(folder), kind), key=lambda case: case.name)
    }
