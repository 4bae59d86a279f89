#!/usr/bin/env bash
# Prints a folder that holds Fashion-MNIST (by Zalando Research, under the MIT licence): Debian's copy, or a download.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/require.sh data
folder=/usr/share/datasets/fashion-mnist
if [ ! -d $folder ]; then
  folder=$PWD/build/fashion-mnist
  mkdir -p "$folder"
  for name in {train,t10k}-{images-idx3,labels-idx1}-ubyte.gz; do
    [ ! -f "$folder/$name" ] || continue
    echo "Downloading $name" >&2
    cmake -DURL="https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/$name" -DFILE="$folder/$name" \
      -P cmake/download.cmake
  done
fi
echo "$folder"
