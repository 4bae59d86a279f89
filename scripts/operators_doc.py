#!/usr/bin/env python3
"""Write docs/operators.md from the registry of the built module."""

import itertools
from pathlib import Path

import intaglio as ig

TARGET = Path(__file__).resolve().parent.parent / "docs/operators.md"
INTRODUCTION = """\
# Operators

`scripts/operators_doc.py` writes this page from `ig.operators()`.

An operator runs in every version of its domain from the one under **Since**. One that does not run is refused when a
model is opened, for the reason in its note. **Gradient** is "n/a" where the operator does not take floating-point data
to floating-point results, and "no" where a gradient that reaches it is an error.
"""


def row(operator: ig.Operator) -> str:
    runs, gradient = ("yes", operator.gradient) if operator.runs else ("no", "no")
    note = (operator.note[:1].upper() + operator.note[1:]).removesuffix(".").replace("|", r"\|")
    cells = [operator.name, str(operator.since), runs, gradient, note]
    return f"| {' | '.join(cells)} |\n"


def page() -> str:
    parts = [INTRODUCTION]
    for domain, operators in itertools.groupby(ig.operators(), lambda operator: operator.domain):
        parts.append(
            f"\n## {domain or 'ai.onnx'}\n\n| Operator | Since | Runs | Gradient | Note |\n|---|---|---|---|---|\n"
        )
        parts.extend(map(row, operators))
    return "".join(parts)


if __name__ == "__main__":
    TARGET.write_text(page())
