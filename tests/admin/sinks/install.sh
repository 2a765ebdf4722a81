#!/bin/sh
# Installs MinIO and Azurite, at fixed versions, into a folder. Usage: install.sh FOLDER
set -eu

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "MinIO comes from conda-forge. Install micromamba, mamba or conda, and run make again." >&2
    exit 1
}
mkdir -p "$1"
cp "$(dirname "$0")/package.json" "$(dirname "$0")/package-lock.json" "$1"
cd "$1"
rm -rf minio
"$conda" create --yes --quiet --prefix "$PWD/minio" --override-channels --channel conda-forge \
    minio-server=2025.01.20.14.49.07
npm ci --ignore-scripts --no-audit --no-fund
