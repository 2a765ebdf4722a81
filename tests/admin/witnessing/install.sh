#!/bin/sh
# Installs aics-witness, an independent C2SP witness, into a folder. It needs a newer Python than Bernstein does.
# Usage: install.sh FOLDER
set -eu

command -v micromamba >/dev/null || { echo "Install micromamba, and run make again." >&2; exit 1; }
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"
rm -rf conda python
micromamba create --yes --quiet --prefix "$PWD/conda" --override-channels --channel conda-forge --file "$here/conda.txt"
conda/bin/uv venv --quiet --python conda/bin/python python
conda/bin/uv pip sync --quiet --compile-bytecode --require-hashes --python python/bin/python "$here/python.txt"
