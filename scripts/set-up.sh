#!/bin/sh
# Installs what the Makefile needs and the machine lacks. Usage: set-up.sh bubblewrap | ssh | chromium | git-crypt | git-lfs | gpg | tmux | softhsm | databases | nss-wrapper | npm | venv PYTHON
set -eu

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else echo "This needs root: sudo $*" >&2 && sudo "$@"; fi
}

install() {
    echo "Installing $1." >&2
    if command -v apt-get >/dev/null; then
        as_root apt-get update -qq && as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1"
    elif command -v dnf >/dev/null; then
        as_root dnf install -y "$1"
    elif command -v zypper >/dev/null; then
        as_root zypper --non-interactive install "$1"
    elif command -v pacman >/dev/null; then
        as_root pacman -S --noconfirm --needed "$1"
    else
        echo "No known package manager is here. Install $1 by hand, and run make again." >&2
        return 1
    fi
}

case $1 in
bubblewrap) command -v bwrap >/dev/null || install bubblewrap ;;
ssh) command -v ssh-keygen >/dev/null || install openssh-client ;;
chromium) command -v chromium >/dev/null || command -v chromium-browser >/dev/null || install chromium ;;
git-crypt) command -v git-crypt >/dev/null || install git-crypt ;;
git-lfs) command -v git-lfs >/dev/null || install git-lfs ;;
softhsm) command -v softhsm2-util >/dev/null || install softhsm2 ;;
tmux) command -v tmux >/dev/null || install tmux ;;
gpg) command -v gpg-agent >/dev/null || install gnupg ;;
databases)
    command -v redis-server >/dev/null || install redis-server
    command -v pg_isready >/dev/null && ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || install postgresql
    ;;
nss-wrapper) ls /usr/lib/*/libnss_wrapper.so >/dev/null 2>&1 || install libnss-wrapper ;;
npm) command -v npm >/dev/null || install npm ;;
venv)
    "$2" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
        echo "Python 3.11 or later is needed. Name one with: make PYTHON=python3.12" >&2
        exit 1
    }
    # Debian and Ubuntu ship this part of the standard library as a package of its own.
    "$2" -c 'import ensurepip' 2>/dev/null ||
        install "$("$2" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
    "$2" -m venv .venv
    ;;
*) echo "Usage: $0 bubblewrap | ssh | chromium | git-crypt | git-lfs | gpg | tmux | softhsm | databases | nss-wrapper | npm | venv PYTHON" >&2 && exit 2 ;;
esac
