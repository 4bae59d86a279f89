"""Optimizers beyond those that test_training.py compares with PyTorch: Lamb, Muon, groups, narrow state, schedules."""

import json

import numpy as np
import pytest

import intaglio as ig
from helpers import ENGINES, assert_close, assert_same_arrays, classifier, normal, parse, trainer_for
from recipes import GROUPED, GROUPS, MLP_WEIGHTS, MUONS, OPTIMIZERS, RECORD, STEPS, mlp_batches

PYTORCH = json.loads(RECORD.read_text())
NAMES = ["SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSprop", "Lamb", "Muon"]
each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)
each_optimizer = pytest.mark.parametrize("name", NAMES)


def perceptron_run(optimizer):
    trainer = trainer_for(classifier(), optimizer=optimizer)
    trainer.set_weights(MLP_WEIGHTS)
    return [trainer.step(batch)["loss"] for batch in mlp_batches()], trainer.weights()


def fed_gradients(optimizer, w, **options):
    """A trainer whose weight has the feed "g" as its gradient."""
    kind = "double" if w.dtype == np.float64 else "float"
    model = parse(f"({kind}[] g) => ({kind}[] y) {{ y = Mul(g, w) }}", w=w)
    return trainer_for(model, loss="y", optimizer=optimizer, trainable=["w"], **options)


def weight_after(trainer, gradients):
    for g in gradients:
        trainer.step({"g": g})
    return trainer.weights()["w"]


def gradients_for(w):
    return [normal(*w.shape, seed=step + 1, dtype=w.dtype) for step in range(STEPS)]


def lamb(w, gradients, lr, weight_decay=0, eps=1e-6, bias_correction=True, max_weight_norm=np.inf):
    """Algorithm 2 of You et al., "Large batch optimization for deep learning"."""
    m = v = 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g.astype(np.float64) ** 2
        mean, square = (m / (1 - 0.9**t), v / (1 - 0.999**t)) if bias_correction else (m, v)
        step = mean / (np.sqrt(square) + eps) + weight_decay * w
        size = min(np.linalg.norm(w), max_weight_norm)
        w = w - lr * (size / np.linalg.norm(step) if size else 1) * step
    return w


@each_engine
@pytest.mark.parametrize(
    ("start", "settings"),
    [
        (1, {}),
        (0, {}),
        (1, {"weight_decay": 0.3, "eps": 0.1}),
        (1, {"bias_correction": False, "weight_decay": 1, "max_weight_norm": 2}),
    ],
)
def test_lamb_follows_its_equations(start, settings, options):
    w = start * normal(5, 7)
    found = weight_after(fed_gradients(ig.optim.Lamb(0.05, **settings), w, **options), gradients_for(w))
    assert_close(found, lamb(w, gradients_for(w), 0.05, **settings), 1e-5, 2e-6)


def muon(w, gradients, lr):
    """The iteration is a polynomial of the singular values, which is how it is computed here."""
    m = 0
    for g in gradients:
        m = 0.95 * m + g.astype(np.float64)
        u, s, vt = np.linalg.svd((g + 0.95 * m).reshape(len(w), -1), full_matrices=False)
        s /= np.linalg.norm(s)
        for _ in range(5):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        w = w * (1 - lr * 0.1) - lr * max(1, len(u) / vt.shape[1]) ** 0.5 * (u * s @ vt).reshape(w.shape)
    return w


@each_engine
@pytest.mark.parametrize("shape", [(5, 9), (9, 5), (4, 3, 2, 2)])
def test_muon_follows_its_equations(shape, options):
    w = normal(*shape)
    found = weight_after(fed_gradients(ig.optim.Muon(0.05), w, **options), gradients_for(w))
    assert_close(found, muon(w, gradients_for(w), 0.05), 1e-5, 5e-6)


@pytest.mark.parametrize("name", MUONS)
def test_muon_follows_pytorch_as_far_as_its_bfloat16_allows(name):
    losses, weights = perceptron_run(ig.optim.Muon(**MUONS[name]))
    assert_close(losses, PYTORCH[name]["losses"], 3e-3)
    for key, values in PYTORCH[name]["weights"].items():
        change = np.abs(weights[key] - MLP_WEIGHTS[key]).max()
        assert_close(weights[key].ravel()[:3], values, 0, 0.03 * change)


@pytest.mark.parametrize(("shape", "groups"), [((1, 6, 1), {}), ((4, 6), {"w": {"orthogonalize": False}})])
def test_muon_leaves_vectors_and_chosen_matrices_to_adamw(shape, groups):
    w = normal(*shape)
    optimizers = ig.optim.Muon(groups=groups), ig.optim.AdamW(eps=1e-7, weight_decay=0.1)
    np.testing.assert_array_equal(*(weight_after(fed_gradients(each, w), gradients_for(w)) for each in optimizers))


@pytest.mark.parametrize("name", GROUPED)
def test_groups_follow_pytorch(name):
    kind, arguments = OPTIMIZERS[name]
    overlapping = {
        "b*": {"weight_decay": 0, "lr": 0.1},
        "b1": {"lr": arguments.get("lr", 0.01)},
        "?2": {},
        "w2": GROUPS["w2"],
    }
    for groups in (GROUPS, overlapping):
        losses, _ = perceptron_run(getattr(ig.optim, kind)(**arguments, groups=groups))
        assert_close(losses, PYTORCH[f"groups of {name}"]["losses"], 2e-5, 1e-6)


@each_optimizer
def test_every_number_changes_without_compiling(name):
    """A step compiles and fails, and then the numbers change. The result is as if they had been so all along."""
    changes = {"lr": 0.03, "weight_decay": 0.2, "maximize": True, "eps": 0.01, "betas": (0.5, 0.6), "momentum": 0.4}
    changes |= {"rho": 0.3, "alpha": 0.7, "lr_decay": 0.2, "ns_steps": 2, "max_weight_norm": 1, "dampening": 0.1}
    changes = {key: value for key, value in changes.items() if hasattr(getattr(ig.optim, name)(), key)}
    w = normal(3, 4)
    expected = weight_after(fed_gradients(getattr(ig.optim, name)(**changes), w), gradients_for(w))
    for as_group in (False, True):
        trainer = fed_gradients(getattr(ig.optim, name)(), w)
        with pytest.raises(ig.InputError):
            trainer.step({"g": np.nan * w})
        if as_group:
            trainer.optimizer.groups["w"] = changes
        else:
            for key, value in changes.items():
                setattr(trainer.optimizer, key, value)
        assert trainer.report()["compilations"] == 1
        np.testing.assert_array_equal(weight_after(trainer, gradients_for(w)), expected)
        assert trainer.report()["compilations"] == 1


def test_groups_are_changed_in_place():
    trainer = fed_gradients(ig.optim.SGD(lr=1, groups={"w": {"lr": 2}}), np.zeros(1, np.float32))
    groups, one = trainer.optimizer.groups, [np.ones(1, np.float32)]
    assert weight_after(trainer, one) == -2
    groups["w"]["lr"] *= 2
    trainer.optimizer.lr_factor = 0.5
    assert weight_after(trainer, one) == -4
    assert groups == {"w": {"lr": 4}}
    del groups["w"]
    assert weight_after(trainer, one) == -4.5


def test_a_change_that_is_refused_changes_nothing():
    optimizer = ig.optim.Adam(groups={"w": {"lr": 1}})
    trainer = fed_gradients(optimizer, normal(3))
    before = repr(optimizer)
    for change, message in [
        (lambda: optimizer.groups.update({"bias": {"lr": 1}}), '"bias" matches no trained weight'),
        (lambda: optimizer.groups.update({"w": {"lr": 2, "rho": 1}}), 'no setting "rho"'),
        (lambda: optimizer.groups.update({"w": 2}), "must map settings"),
        (lambda: optimizer.groups["w"].update(bf16_state=True), "bf16_state decides what state"),
        (lambda: setattr(optimizer, "amsgrad", True), "amsgrad decides what state"),
        (lambda: setattr(optimizer, "betas", (0.5, 1)), "beta2 is 1"),
        (lambda: setattr(optimizer, "maximize", 2), "true or false"),
        (lambda: setattr(optimizer, "lr_factor", np.nan), "finite"),
        (lambda: fed_gradients(ig.optim.SGD(groups={"v*": {}}), normal(3)), "matches no trained weight"),
        (lambda: ig.optim.Muon(ns_steps=100), "from 0 to 99"),
        (lambda: ig.optim.Muon(adjust_lr_fn="other"), "match_rms_adamw"),
    ]:
        with pytest.raises(ig.OptionError, match=message):
            change()
    assert repr(optimizer) == before
    del trainer
    optimizer.amsgrad = True


@each_optimizer
def test_float64_weights(name):
    w = normal(3, 4)
    narrow, wide = (
        weight_after(fed_gradients(getattr(ig.optim, name)(), w.astype(dtype)), np.array(gradients_for(w), dtype))
        for dtype in (np.float32, np.float64)
    )
    assert wide.dtype == np.float64
    assert_close(narrow, wide, 1e-5, 1e-6)


@each_optimizer
@pytest.mark.parametrize("bf16_state", [False, True])
def test_an_attempt_that_overflows_changes_nothing(name, bf16_state):
    """The automatic scale starts too high for float16, and ends like a run that had its last value all along."""
    model = parse("(float[3,4] g) => (float[3,3] y) { y = Gemm<transB = 1>(g, w) }", w=normal(3, 4))
    settings = {"momentum": 0.5, "dampening": 0.5} if name == "SGD" else {}

    def run(loss_scale):
        optimizer = getattr(ig.optim, name)(bf16_state=bf16_state, **settings)
        trainer = trainer_for(model, loss="y", optimizer=optimizer, precision="fp16", loss_scale=loss_scale)
        weight_after(trainer, [np.full((3, 4), g, np.float32) for g in (1, 8)])
        return trainer

    automatic = run("auto")
    assert automatic.loss_scale < 2**16
    assert_same_arrays(automatic.weights(), run(automatic.loss_scale).weights())


@each_optimizer
def test_bfloat16_state_stays_close(name):
    w = normal(8, 16)
    settings = {"momentum": 0.9} if name == "SGD" else {}
    wide, narrow = (
        weight_after(fed_gradients(getattr(ig.optim, name)(**settings, bf16_state=flag), w), gradients_for(w)) - w
        for flag in (False, True)
    )
    assert 0 < np.linalg.norm(narrow - wide) < 0.02 * np.linalg.norm(wide)


def test_bfloat16_state_decays_by_less_than_its_spacing():
    """Rounded to the nearest, the mean square would never forget the first gradient."""
    first = 100 * (1 + normal(16) ** 2)
    last_steps = []
    for flag in (False, True):
        trainer = fed_gradients(ig.optim.RMSprop(alpha=0.999, bf16_state=flag), 0 * first)
        weight_after(trainer, [first] + 500 * [0 * first])
        trainer.set_weights({"w": 0 * first})
        last_steps.append(weight_after(trainer, [np.ones_like(first)]))
    assert_close(*last_steps, 0.02, 0)


@pytest.mark.parametrize(
    ("name", "schedule"),
    {
        "warm-up": ig.schedules.Warmup(8),
        "cosine": ig.schedules.Cosine(warmup=5, end=0.1),
        "linear": ig.schedules.Linear(12, end=0.25),
        "step": ig.schedules.Step(4, 0.5, warmup=5),
    }.items(),
)
def test_schedules_follow_pytorch(name, schedule):
    assert_close([schedule(step, total=STEPS) for step in range(STEPS)], PYTORCH["schedules"][name], 0, 1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ig.schedules.Cosine()(0), "needs `steps`"),
        (lambda: ig.schedules.Linear(5, warmup=6), "does not fit"),
        (lambda: ig.schedules.Step(0), "step_size is 0"),
        (lambda: ig.schedules.Step(1, 1e300)(5), "gives inf at step 5"),
    ],
)
def test_faulty_schedules_are_refused(call, message):
    with pytest.raises(ig.OptionError, match=message):
        call()
