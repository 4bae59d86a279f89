"""Trains the models of the tests in PyTorch, and writes the results to pytorch.json beside this file.

The tests only read that file. To write it again, run this script where torch is installed.
"""

import json

import torch
from torch.nn import functional

import recipes
from recipes import CNN_WEIGHTS, MLP_WEIGHTS, OPTIMIZERS, RECORD, cnn_batches, mlp_batches


def mlp(w, batch):
    return torch.tanh(batch["x"] @ w["w1"] + w["b1"]) @ w["w2"] + w["b2"]


def cnn(w, batch):
    x = functional.conv2d(batch["x"], w["filter1"], padding=1)
    x = functional.batch_norm(x, None, None, w["scale"], w["shift"], training=True)
    x = functional.max_pool2d(x.relu(), 2)
    x = functional.conv2d(x, w["filter2"], w["bias"], stride=2, padding=1).relu()
    return functional.linear(x.flatten(1), w["head"])


def classes(y, t, function=functional.cross_entropy, **options):
    return function(y.flatten(0, 1), t.flatten(0, 1), **options)


def ctc(y, b, frames=None, lengths=None, **options):
    frames = torch.full([4], 6) if frames is None else frames
    lengths = (b["letters"] > 0).sum(1) if lengths is None else lengths
    return functional.ctc_loss(y.log_softmax(2).transpose(0, 1), b["letters"].clamp(min=0), frames, lengths, **options)


def pairs(y, other, signs, **options):
    return functional.cosine_embedding_loss(y.flatten(0, 1), other.flatten(0, 1), signs.flatten(), **options)


def focal(y, b, w):
    each = classes(y, b["labels"], reduction="none")
    return ((1 - (-each).exp()) ** 2 * each).mean() + 0.01 * w["w1"].square().sum()


WEIGHT = torch.tensor(recipes.CLASS_WEIGHTS)
with_logits = functional.binary_cross_entropy_with_logits
# Of the logits, the batch and the weights.
LOSSES = {
    "ignored": lambda y, b, w: classes(y, b["some_labels"]),
    "class weights": lambda y, b, w: classes(y, b["some_labels"], weight=WEIGHT),
    "smoothing": lambda y, b, w: classes(y, b["some_labels"], label_smoothing=0.2),
    "both": lambda y, b, w: classes(y, b["some_labels"], label_smoothing=0.2, weight=WEIGHT),
    "summed": lambda y, b, w: classes(y, b["labels"], ignore_index=1, weight=WEIGHT, reduction="sum"),
    "shift": lambda y, b, w: classes(y[:, :-1], b["some_labels"][:, 1:]),
    "axis": lambda y, b, w: functional.cross_entropy(y, b["labels_by_class"]),
    "soft": lambda y, b, w: classes(y, b["shares"]),
    "soft with all": lambda y, b, w: classes(y[:, :-1], b["shares"][:, 1:], label_smoothing=0.1, weight=WEIGHT),
    "squashed twice": lambda y, b, w: classes(y.softmax(2), b["labels"]),
    "NLL": lambda y, b, w: classes(y.log_softmax(2), b["some_labels"], functional.nll_loss, weight=WEIGHT),
    "NLL of anything": lambda y, b, w: classes(y, b["labels"], functional.nll_loss),
    "NLL of probabilities": lambda y, b, w: classes(y.softmax(2).log(), b["labels"], functional.nll_loss),
    "BCE": lambda y, b, w: with_logits(y, b["bits"]),
    "BCE with weights": lambda y, b, w: with_logits(y, b["shares"], WEIGHT, pos_weight=torch.tensor(3.0)),
    "BCE of a sigmoid": lambda y, b, w: functional.binary_cross_entropy(y.sigmoid(), b["bits"]),
    "BCE of a softmax": lambda y, b, w: functional.binary_cross_entropy(y.double().softmax(2), b["bits"].double()),
    "BCE of probabilities": lambda y, b, w: functional.binary_cross_entropy(y.sigmoid() ** 2, b["bits"]),
    "MSE": lambda y, b, w: functional.mse_loss(y, b["real"]),
    "L1": lambda y, b, w: functional.l1_loss(y, b["real"]),
    "summed L1": lambda y, b, w: functional.l1_loss(y, b["real"], reduction="sum"),
    "Huber": lambda y, b, w: functional.huber_loss(y, b["real"]),
    "narrow Huber": lambda y, b, w: functional.huber_loss(y, b["real"], delta=0.3),
    "KL": lambda y, b, w: functional.kl_div(y.log_softmax(2), b["shares"], reduction="batchmean"),
    "KL of logits": lambda y, b, w: functional.kl_div(y.log_softmax(2), b["log_shares"], log_target=True),
    "cosine": lambda y, b, w: pairs(y, b["real"], torch.ones(24)),
    "cosine of pairs": lambda y, b, w: pairs(y, y.sigmoid(), b["signs"], margin=0.2),
    "CTC": lambda y, b, w: ctc(y, b),
    "CTC with lengths": lambda y, b, w: ctc(y, b, b["frames"], b["lengths"]),
    "CTC as in torch": lambda y, b, w: ctc(y, b, b["few_frames"], zero_infinity=True, reduction="sum"),
    "weighted sum": lambda y, b, w: (
        0.5 * classes(y, b["labels"]) + functional.mse_loss(y.sigmoid(), b["bits"]) - 0.01 * y.sum()
    ),
    "focal": focal,
}


def plain(name, arguments):
    return lambda weights: [getattr(torch.optim, name)(weights.values(), **arguments)]


def grouped(name, arguments):
    return lambda weights: [
        getattr(torch.optim, name)(
            [{"params": [w], **recipes.GROUPS.get(key, {})} for key, w in weights.items()], **arguments
        )
    ]


def muon(arguments):
    return lambda w: [
        torch.optim.Muon([w["w1"], w["w2"]], **arguments),
        torch.optim.AdamW([w["b1"], w["b2"]], lr=arguments.get("lr", 1e-3), eps=1e-7, weight_decay=0.1),
    ]


def labelled(y, b, w):
    return functional.cross_entropy(y, b["labels"])


def train(forward, initial, batches, make_optimizers, loss_of=labelled):
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in initial.items()}
    optimizers = make_optimizers(weights)
    losses = []
    for arrays in batches:
        batch = {name: torch.tensor(value) for name, value in arrays.items()}
        loss = loss_of(forward(weights, batch), batch, weights)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        losses.append(round(loss.item(), 7))
    first_values = {name: [round(v, 7) for v in value.flatten()[:3].tolist()] for name, value in weights.items()}
    return {"losses": losses, "weights": first_values}


def factors(make_scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = make_scheduler(optimizer)
    found = []
    for _ in range(recipes.STEPS):
        found.append(round(scheduler.get_last_lr()[0], 10))
        optimizer.step()
        scheduler.step()
    return found


def schedules():
    made = torch.optim.lr_scheduler

    def warm(optimizer, then):
        return made.SequentialLR(optimizer, [made.LinearLR(optimizer, 1 / 5, total_iters=4), then], [5])

    return {
        "warm-up": factors(lambda o: made.LinearLR(o, 1 / 8, total_iters=7)),
        "cosine": factors(lambda o: warm(o, made.CosineAnnealingLR(o, 15, eta_min=0.1))),
        "linear": factors(lambda o: made.LinearLR(o, 1, 0.25, total_iters=12)),
        "step": factors(lambda o: warm(o, made.StepLR(o, 4, 0.5))),
    }


if __name__ == "__main__":
    optimizers = {name: plain(*optimizer) for name, optimizer in OPTIMIZERS.items()}
    optimizers |= {f"groups of {name}": grouped(*OPTIMIZERS[name]) for name in recipes.GROUPED}
    optimizers |= {name: muon(arguments) for name, arguments in recipes.MUONS.items()}
    runs = {name: train(mlp, MLP_WEIGHTS, mlp_batches(), make) for name, make in optimizers.items()}
    runs["cnn"] = train(cnn, CNN_WEIGHTS, cnn_batches(), optimizers["momentum"])
    for name, loss in LOSSES.items():
        runs[name] = train(mlp, MLP_WEIGHTS, recipes.sequence_batches(), plain(*recipes.LOSS_OPTIMIZER), loss)
    runs["schedules"] = schedules()
    lines = [f'  "{name}": {json.dumps(value)}' for name, value in {"torch": torch.__version__, **runs}.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
