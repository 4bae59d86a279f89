#!/usr/bin/env python3
"""Write src/base/unicode_tables.h from Python's copy of the Unicode Character Database."""

import itertools
import sys
import textwrap
import unicodedata
from collections.abc import Callable
from pathlib import Path

TARGET = Path(__file__).resolve().parent.parent / "src/base/unicode_tables.h"
CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1)]


def simple_lower(character: str) -> str:
    return character.lower()[0]


def simple_upper(character: str) -> str:
    """Python has the full mappings, of which some give several characters."""
    return next(each for each in (character.upper(), character.title(), character) if len(each) == 1)


def case_runs(change: Callable[[str], str]) -> str:
    runs: list[tuple[int, int, int, int]] = []
    for code, character in enumerate(CHARACTERS):
        if shift := ord(change(character)) - code:
            first, last, step, previous_shift = runs[-1] if runs else (0, 0, 0, 0)
            if shift == previous_shift and code - last in ((1, 2) if first == last else (step,)):
                runs[-1] = (first, code, code - last, shift)
            else:
                runs.append((code, code, 1, shift))
    listing = " ".join(f"{{{first:#x},{last:#x},{step},{shift}}}," for first, last, step, shift in runs)
    return textwrap.fill(listing, 120, initial_indent="  ", subsequent_indent="  ")


def category_runs() -> str:
    runs = (f"{name}{len(list(run))}" for name, run in itertools.groupby(CHARACTERS, unicodedata.category))
    return "\n".join(f'  "{line}"' for line in textwrap.wrap("".join(runs), 115))


if __name__ == "__main__":
    TARGET.write_text(f"""\
// Written by scripts/unicode_tables.py, for Unicode {unicodedata.unidata_version}.
#pragma once

#include <string_view>

namespace intaglio::unicode {{

/// Every `step`th character from `first` to `last` changes its case by moving `shift` places.
struct CaseRun {{
  int first, last, step, shift;
}};

// clang-format off
inline constexpr CaseRun kToLower[] = {{
{case_runs(simple_lower)}
}};

inline constexpr CaseRun kToUpper[] = {{
{case_runs(simple_upper)}
}};

/// All characters in order, as runs: the two letters of a general category, and the length of the run.
inline constexpr std::string_view kCategories =
{category_runs()};
// clang-format on

}}  // namespace intaglio::unicode
""")
