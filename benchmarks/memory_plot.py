"""Draws the time of a step against its memory, with a panel for each workload."""

import math
from typing import Any

Lines = dict[str, list[dict[str, Any]]]
WIDTH, HEIGHT, LEFT, TOP, GAP = 230, 200, 60, 60, 60
COLOURS = ["#1463b8", "#d1541a"]


def label(x: float, y: float, words: object, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {more}>{words}</text>'


def ticks(most: float) -> range:
    power = 10 ** max(math.floor(math.log10(most / 5)), 0)
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= most)
    return range(0, math.ceil(most / step) * step + 1, step)


def panel(left: int, title: str, lines: Lines) -> list[str]:
    curves = [[(point["bytes"] / 1e6, point["seconds"] * 1e3) for point in line] for line in lines.values()]
    across, up = (ticks(max(point[axis] for curve in curves for point in curve)) for axis in (0, 1))

    def at(megabytes: float, milliseconds: float) -> tuple[float, float]:
        return left + WIDTH * megabytes / across[-1], TOP + HEIGHT * (1 - milliseconds / up[-1])

    parts = [label(left + WIDTH / 2, TOP - 12, title, more='font-weight="bold"')]
    parts.append(label(left + WIDTH / 2, TOP + HEIGHT + 36, "activations, MB"))
    parts += [label(at(tick, 0)[0], TOP + HEIGHT + 17, tick) for tick in across]
    for tick in up:
        y = at(0, tick)[1]
        parts += [f'<path d="M{left} {y:.0f}h{WIDTH}" stroke="#ddd"/>', label(left - 6, y + 4, tick, "end")]
    for colour, curve in zip(COLOURS, curves, strict=True):
        places = [at(*point) for point in curve]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in places]
    return parts


def plot(workloads: dict[str, Lines]) -> str:
    width, height = LEFT + len(workloads) * (WIDTH + GAP) - GAP + 25, TOP + HEIGHT + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="12"><rect width="100%" height="100%" fill="white"/>',
        label(-TOP - HEIGHT / 2, 16, "ms a step", more='transform="rotate(-90)"'),
    ]
    for i, name in enumerate(next(iter(workloads.values()))):
        parts.append(label(LEFT + 230 * i, 20, name, "start", f'fill="{COLOURS[i]}" font-weight="bold"'))
    for i, (title, lines) in enumerate(workloads.items()):
        parts += panel(LEFT + i * (WIDTH + GAP), title, lines)
    return "\n".join([*parts, "</svg>\n"])
