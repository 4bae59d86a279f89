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
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "intaglio" / "tidy"
# Before version 22, it also searched the system headers, and took five times as long.
# One vector target is enough, since the kernels' source is the same for all.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-w", "--extra-arg=-DHWY_COMPILE_ONLY_STATIC="]


def output_of(command: list[str], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def fingerprint(entry: dict[str, str], build: Path, settings: str) -> str:
    """Covers the command, and the content of all that the compiler read for the file."""
    words = shlex.split(entry["command"])
    read = output_of(["ninja", "-t", "deps", words[words.index("-o") + 1]], build).splitlines()[1:]
    digest = hashlib.sha256((settings + entry["command"].replace(str(ROOT), "")).encode())
    for path in [entry["file"], *filter(None, map(str.strip, read))]:
        digest.update((build / path).read_bytes())
    return digest.hexdigest()


def passes(entry: dict[str, str], build: Path, settings: str) -> bool:
    mark = CACHE / fingerprint(entry, build, settings)
    if not mark.exists():
        done = subprocess.run([*TIDY, "-p", build, entry["file"]], capture_output=True, text=True, check=False)
        if done.returncode:
            print(done.stdout or done.stderr, flush=True)
            return False
        mark.touch()
    return True


def main(build: Path) -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    settings = f"{TIDY}{output_of([TIDY[0], '--version'], ROOT)}{(ROOT / '.clang-tidy').read_text()}"
    ours = {str(ROOT / name) for name in output_of(["git", "ls-files", "-co", "--exclude-standard"], ROOT).splitlines()}
    entries = [entry for entry in json.loads((build / "compile_commands.json").read_text()) if entry["file"] in ours]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: passes(entry, build, settings), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
