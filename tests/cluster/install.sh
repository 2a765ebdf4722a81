#!/bin/sh
# Unpacks Docker, Podman and Kubernetes into a folder, and makes the test images. Installing them would start services.
# Usage: install.sh FOLDER
set -eu

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "Kubernetes comes from conda-forge. Install micromamba, mamba or conda, and run make again." >&2
    exit 1
}
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"
[ -x conda/bin/kubelet ] || "$conda" create --yes --quiet --prefix "$PWD/conda" --override-channels \
    --channel conda-forge kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
apt-get download -qq docker.io containerd runc tini containernetworking-plugins busybox-static \
    podman conmon golang-github-containers-common libassuan0 libgpgme11 libsubid4 || {
    echo "Docker comes from Debian's packages. Run apt-get update, and run make again." >&2
    exit 1
}
rm -rf debian
for package in *.deb; do
    dpkg-deb --extract "$package" debian
    rm "$package"
done
# What the Dockerfile installs, since a build has no network here.
"$here/../../.venv/bin/python" -m pip download --quiet --disable-pip-version-check --require-hashes \
    --requirement "$here/../../requirements/extras.txt" --dest wheels
sh "$here/../../scripts/set-up.sh" databases
sh "$here/../../scripts/set-up.sh" nss-wrapper
/usr/bin/python3 "$here/images.py" "$PWD"
