"""The weights, data, optimizers and losses of the runs that are recorded from PyTorch. Nothing is random."""

from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("pytorch.json")
STEPS = 20


def scattered(*shape, start=0):
    index = np.arange(np.prod(shape)) + start + sum(shape)
    return np.sin(index * index * 0.37).reshape(shape).astype(np.float32)


OPTIMIZERS = {
    "default SGD": ("SGD", {}),
    "plain": ("SGD", {"lr": 0.2}),
    "decay": ("SGD", {"lr": 0.2, "weight_decay": 0.1}),
    "momentum": ("SGD", {"lr": 0.05, "momentum": 0.9}),
    "dampening": ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3}),
    "dampening without momentum": ("SGD", {"lr": 0.1, "dampening": 0.5}),
    "nesterov": ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.05}),
    "default AdamW": ("AdamW", {}),
    "AdamW": ("AdamW", {"lr": 0.05, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2}),
    "SGD upwards": ("SGD", {"lr": 0.01, "momentum": 0.5, "weight_decay": 0.1, "maximize": True}),
    "AMSGradW": ("AdamW", {"lr": 0.05, "betas": (0.8, 0.5), "amsgrad": True}),
    "default Adam": ("Adam", {}),
    "Adam": ("Adam", {"lr": 0.03, "betas": (0.7, 0.95), "eps": 1e-4, "weight_decay": 0.1}),
    "Adam upwards": ("Adam", {"lr": 0.01, "weight_decay": 0.1, "maximize": True}),
    "decoupled Adam": ("Adam", {"lr": 0.03, "weight_decay": 0.3, "decoupled_weight_decay": True}),
    "AMSGrad": ("Adam", {"lr": 0.03, "betas": (0.9, 0.5), "weight_decay": 0.05, "amsgrad": True}),
    "default Adamax": ("Adamax", {}),
    "Adamax": ("Adamax", {"lr": 0.03, "betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    "default Adagrad": ("Adagrad", {}),
    "Adagrad": ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.2}),
    "Adagrad upwards": ("Adagrad", {"eps": 0.1, "maximize": True}),
    "default Adadelta": ("Adadelta", {}),
    "Adadelta": ("Adadelta", {"lr": 0.5, "rho": 0.7, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    "default RMSprop": ("RMSprop", {}),
    "RMSprop": ("RMSprop", {"alpha": 0.9, "eps": 1e-3, "weight_decay": 0.1, "momentum": 0.6}),
    "centered RMSprop": ("RMSprop", {"lr": 0.003, "alpha": 0.8, "momentum": 0.3, "centered": True, "maximize": True}),
}
# Each weight's settings, on top of those of the optimizer.
GROUPS = {"b1": {"weight_decay": 0}, "b2": {"weight_decay": 0, "lr": 0.1}, "w2": {"lr": 0.002}}
GROUPED = ["nesterov", "AdamW", "RMSprop"]
# PyTorch's Muon takes only matrices, so the vectors get its AdamW.
MUONS = {
    "default Muon": {},
    "Muon": {"lr": 0.02, "momentum": 0.8, "nesterov": False, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"},
}
MLP_WEIGHTS = {"w1": scattered(4, 8), "b1": scattered(8), "w2": scattered(8, 3), "b2": scattered(3)}
CNN_WEIGHTS = {
    "filter1": scattered(5, 2, 3, 3) / 3,
    "scale": 1 + scattered(5) / 4,
    "shift": scattered(5, start=9) / 4,
    "filter2": scattered(6, 5, 3, 3) / 5,
    "bias": scattered(6) / 4,
    "head": scattered(3, 24) / 4,
}


def batches(*shape):
    return [{"x": scattered(*shape, start=1000 * i), "labels": (np.arange(shape[0]) + i) % 3} for i in range(STEPS)]


def mlp_batches():
    return batches(7, 4)


def cnn_batches():
    return batches(5, 2, 8, 8)


def sequence_batches():
    """For the perceptron at each of 6 positions, with a target of each kind."""
    for i in range(STEPS):
        real = scattered(4, 6, 3, start=77 * i)
        labels = (np.abs(scattered(4, 6, start=55 * i)) * 100).astype(np.int64) % 3
        shares = np.maximum(real, 0) + np.eye(3, dtype=np.float32)[labels]
        yield {
            "x": scattered(4, 6, 4, start=1000 * i),
            "labels": labels,
            "some_labels": np.where(real[..., 0] > 0.5, -100, labels),
            "labels_by_class": (labels[:, :3] + i) % 6,
            "real": 2 * real,
            "bits": (real > 0).astype(np.float32),
            "shares": shares / shares.sum(-1, keepdims=True),
            "log_shares": real - np.log(np.exp(real).sum(-1, keepdims=True)),
            "signs": np.where(labels > 0, 1, -1),
            "letters": np.where(np.arange(3) < np.c_[[3, 2, 0, 1]], 1 + labels[:, :3] % 2, -1),
            "frames": np.array([6, 4, 5, 2]),
            "few_frames": np.array([2, 4, 5, 2]),
            "lengths": np.array([3, 1, 0, 1]),
        }


CLASS_WEIGHTS = [0.5, 2.0, 1.25]
# The class, its two names and its options. record_pytorch.py has each one's counterpart.
LOSSES = {
    "ignored": ("CrossEntropy", "logits", "some_labels", {}),
    "class weights": ("CrossEntropy", "logits", "some_labels", {"weight": CLASS_WEIGHTS}),
    "smoothing": ("CrossEntropy", "logits", "some_labels", {"label_smoothing": 0.2}),
    "both": ("CrossEntropy", "logits", "some_labels", {"label_smoothing": 0.2, "weight": CLASS_WEIGHTS}),
    "summed": ("CrossEntropy", "logits", "labels", {"ignore_index": 1, "weight": CLASS_WEIGHTS, "reduction": "sum"}),
    "shift": ("CrossEntropy", "logits", "some_labels", {"shift": True}),
    "axis": ("CrossEntropy", "logits", "labels_by_class", {"axis": 1}),
    "soft": ("CrossEntropy", "logits", "shares", {}),
    "soft with all": (
        "CrossEntropy",
        "logits",
        "shares",
        {"label_smoothing": 0.1, "weight": CLASS_WEIGHTS, "shift": True},
    ),
    "squashed twice": ("CrossEntropy", "softmax", "labels", {"unsquash": False}),
    "NLL": ("NegativeLogLikelihood", "log_softmax", "some_labels", {"weight": CLASS_WEIGHTS}),
    "NLL of anything": ("NegativeLogLikelihood", "logits", "labels", {}),
    "NLL of probabilities": ("NegativeLogLikelihood", "softmax", "labels", {}),
    "BCE": ("BinaryCrossEntropy", "logits", "bits", {}),
    "BCE with weights": ("BinaryCrossEntropy", "logits", "shares", {"weight": CLASS_WEIGHTS, "pos_weight": 3}),
    "BCE of a sigmoid": ("BinaryCrossEntropy", "sigmoid", "bits", {}),
    "BCE of a softmax": ("BinaryCrossEntropy", "softmax", "bits", {}),
    "BCE of probabilities": ("BinaryCrossEntropy", "squared", "bits", {"from_logits": False}),
    "MSE": ("MeanSquaredError", "logits", "real", {}),
    "L1": ("L1", "logits", "real", {}),
    "summed L1": ("L1", "logits", "real", {"reduction": "sum"}),
    "Huber": ("Huber", "logits", "real", {}),
    "narrow Huber": ("Huber", "logits", "real", {"delta": 0.3}),
    "KL": ("KLDivergence", "log_softmax", "shares", {}),
    "KL of logits": ("KLDivergence", "logits", "log_shares", {"log_target": True, "reduction": "mean"}),
    "cosine": ("Cosine", "logits", "real", {}),
    "cosine of pairs": ("Cosine", "logits", "sigmoid", {"labels": "signs", "margin": 0.2}),
    "CTC": ("CTC", "logits", "letters", {}),
    "CTC with lengths": ("CTC", "log_softmax", "letters", {"input_lengths": "frames", "target_lengths": "lengths"}),
    "CTC as in torch": (
        "CTC",
        "time_first",
        "letters",
        {"input_lengths": "few_frames", "zero_infinity": True, "batch_first": False, "reduction": "sum"},
    ),
}
LOSS_OPTIMIZER = ("SGD", {"lr": 0.02, "momentum": 0.5})
