#!/usr/bin/env bash
# Usage: install-peers.sh FOLDER
# Makes a Python environment with PyTorch and the other peers.
set -euo pipefail
folder=$(realpath -m "$1")

echo "Installing the peers in $folder" >&2
if command -v micromamba > /dev/null; then
  [ -x "$folder/bin/python" ] || micromamba create --quiet --yes --prefix "$folder" --channel conda-forge python=3.12 pytorch-cpu pip
else
  # This build of PyTorch also brings several GB of CUDA libraries.
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet torch
fi
"$folder/bin/pip" install --quiet -r "$(dirname "$0")/requirements.txt"
