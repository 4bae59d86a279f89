"""A network learns a damped oscillation from its differential equation alone: it never sees the solution.

    u'' + 2 d u' + w^2 u = 0,   u(0) = 1,   u'(0) = 0

Usage: python oscillator.py [--steps N] [-o oscillator.png]. It needs Pillow.
"""

import argparse
import itertools

import numpy as np
from PIL import Image, ImageDraw

import intaglio as ig

DAMPING, FREQUENCY = 2.0, 15.0


def network() -> ig.Model:
    """From t in [0, 1] to u."""
    rng = np.random.default_rng(0)
    b = ig.Builder()
    t = b.input("t", "float32", ["points", 1])
    h = FREQUENCY * t
    for layer, (rows, columns) in enumerate(itertools.pairwise([1, 32, 32, 1])):
        w = b.weight(f"w{layer}", (rng.standard_normal((rows, columns)) / rows**0.5 / 2).astype(np.float32))
        h = h @ w + b.weight(f"b{layer}", rng.uniform(-1, 1, columns).astype(np.float32))
        h = b.op("Sin", h) if columns > 1 else h
    b.output("u", 1 + b.op("Tanh", FREQUENCY * t) ** 2 * h)  # this form meets both initial conditions
    return b.build()


def with_residual(model: ig.Model) -> ig.Model:
    # Each u depends on its own t alone, so the gradient of their sum holds each one's derivative.
    model = ig.grad(model, of="u", wrt="t", names="du")
    model = ig.grad(model, of="du", wrt="t", names="ddu")
    b = ig.Builder(model)
    u, du, ddu = (b.value(name) for name in ("u", "du", "ddu"))
    b.output("loss", b.op("ReduceMean", ((ddu + 2 * DAMPING * du) / FREQUENCY**2 + u) ** 2, keepdims=0))
    return b.build()


def draw(t: np.ndarray, exact: np.ndarray, learnt: np.ndarray, path: str) -> None:
    picture = Image.new("RGB", (1280, 640), "white")
    pen = ImageDraw.Draw(picture)
    x, y_exact, y_learnt = 40 + 1200 * t, 360 - 320 * exact, 360 - 320 * learnt
    pen.line([(40, 20), (40, 620), (40, 360), (1240, 360)], "gray", 2)
    pen.line(list(zip(x, y_exact, strict=True)), "lightsteelblue", 14, "curve")
    pen.line(list(zip(x, y_learnt, strict=True)), "crimson", 4, "curve")
    pen.text((900, 40), "exact solution", "steelblue", font_size=32)
    pen.text((900, 84), "network", "crimson", font_size=32)
    pen.text((1170, 400), "t = 1", "gray", font_size=28)
    pen.text((80, 20), "u = 1", "gray", font_size=28)
    picture.reduce(2).quantize(32).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("-o", "--output", default="oscillator.png")
    args = parser.parse_args()

    trainer = ig.TrainingSession(
        with_residual(network()), loss="loss", optimizer=ig.optim.AdamW(lr=0.01, weight_decay=0), threads=1
    )
    t = np.linspace(0, 1, 128, dtype=np.float32)
    for step in range(args.steps):
        trainer.optimizer.lr = 0.01 * (1 - step / args.steps)
        loss = trainer.step({"t": t[:, None]})["loss"]

    t = np.linspace(0, 1, 301, dtype=np.float32)
    learnt = ig.InferenceSession(trainer.model()).run(["u"], {"t": t[:, None]})[0][:, 0]
    damped = np.sqrt(FREQUENCY**2 - DAMPING**2)
    exact = np.exp(-DAMPING * t) * (np.cos(damped * t) + DAMPING / damped * np.sin(damped * t))
    draw(t, exact, learnt, args.output)
    print(f"mean squared residual {loss:.1e}, largest error {np.abs(learnt - exact).max():.4f}")


if __name__ == "__main__":
    main()
