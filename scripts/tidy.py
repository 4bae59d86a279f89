#!/usr/bin/env python3
"""Run clang-tidy on each of our files in a build, except those that have passed before just as they are now.

Usage: tidy.py BUILD_FOLDER
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "intaglio" / "tidy"
# Before version 22, it also searched the system headers, and took five times as long.
# One vector target is enough, since the kernels' source is the same for all.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-w", "--extra-arg=-DHWY_COMPILE_ONLY_STATIC="]


def output_of(command: list[str], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@dataclass
class Source:
    """One file, which the build may have compiled as part of a larger unit."""

    path: Path
    flags: list[str]
    headers_digest: bytes


def sources_of(entry: dict[str, str], build: Path) -> list[Source]:
    words = shlex.split(entry["command"])
    output = words.index("-o")
    read = output_of(["ninja", "-t", "deps", words[output + 1]], build).splitlines()[1:]
    paths = [(build / name).resolve() for name in filter(None, map(str.strip, read))]
    digest = hashlib.sha256()
    for path in paths:
        digest.update(b"" if path.suffix in {".cpp", ".cxx"} else path.read_bytes())
    return [Source(path, words[1:output], digest.digest()) for path in dict.fromkeys(paths) if path.suffix == ".cpp"]


def passes(source: Source, settings: str) -> bool:
    command = f"{settings}{source.flags}".replace(str(ROOT), "")
    mark = CACHE / hashlib.sha256(command.encode() + source.headers_digest + source.path.read_bytes()).hexdigest()
    if not mark.exists():
        done = subprocess.run([*TIDY, source.path, "--", *source.flags], capture_output=True, text=True, check=False)
        if done.returncode:
            print(done.stdout or done.stderr, flush=True)
            return False
        mark.touch()
    return True


def main(build: Path) -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    settings = f"{TIDY}{output_of([TIDY[0], '--version'], ROOT)}{(ROOT / '.clang-tidy').read_text()}"
    ours = {
        ROOT / name for name in output_of(["git", "ls-files", "-co", "--exclude-standard", "*.cpp"], ROOT).splitlines()
    }
    entries = json.loads((build / "compile_commands.json").read_text())
    sources = {each.path: each for entry in entries for each in sources_of(entry, build) if each.path in ours}
    for path in sorted(ours - sources.keys()):
        print(f"{path} has not been built")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(lambda source: passes(source, settings), sources.values()))
    print(f"clang-tidy: {clean} of {len(ours)} files are clean")
    return 0 if clean == len(ours) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
