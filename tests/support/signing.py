"""Signing keys of a test's own, and git configured to use them."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import pytest

NAME, ADDRESS = "Ada Lovelace", "ada@example.com"


def configure(project, **settings):
    """Set these in the user's global git configuration. An underscore stands for a dot."""
    for key, value in settings.items():
        project.git("config", "--global", key.replace("_", "."), str(value))


def tool(project, *command):
    done = subprocess.run(command, env=project.env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def sign_with_ssh(project, passphrase=""):
    """Return the private key's file."""
    key, signers = project.base / "keys/signing", project.base / "allowed_signers"
    key.parent.mkdir()
    tool(project, "ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", key)
    signers.write_text(f"{ADDRESS} {key.with_suffix('.pub').read_text()}")
    configure(project, user_name=NAME, user_email=ADDRESS, commit_gpgSign="true", gpg_format="ssh")
    configure(project, user_signingKey=key, gpg_ssh_allowedSignersFile=signers)
    return key


@contextmanager
def ssh_agent(project, key):
    # A socket's path may be only about 100 bytes long.
    with tempfile.TemporaryDirectory() as folder:
        command = [shutil.which("ssh-agent"), "-D", "-a", f"{folder}/agent"]
        with subprocess.Popen(command, env=project.env, stdout=subprocess.PIPE) as agent:
            try:
                agent.stdout.readline()
                project.provide("ssh-add", shutil.which("ssh-add"))
                project.env["SSH_AUTH_SOCK"] = f"{folder}/agent"
                tool(project, "ssh-add", key)
                yield
            finally:
                agent.terminate()


@contextmanager
def gnupg(project):
    """Yield a function that makes a key for the user. Git then finds the key by the user's name and address."""
    if not shutil.which("gpg"):
        pytest.skip("gpg is not installed. Run: sh scripts/set-up.sh gpg")

    def make_key(*options, passphrase="", expires="never"):
        user = f"{NAME} <{ADDRESS}>"
        unattended = ("--batch", "--pinentry-mode=loopback", f"--passphrase={passphrase}")
        tool(project, "gpg", *unattended, *options, "--quick-gen-key", user, "ed25519", "sign", expires)

    for name in ("gpg", "gpgconf"):
        project.provide(name, shutil.which(name))
    configure(project, user_name=NAME, user_email=ADDRESS, commit_gpgSign="true")
    with tempfile.TemporaryDirectory() as folder:
        project.env["GNUPGHOME"] = folder
        with open(f"{folder}/gpg-agent.conf", "w") as settings:
            settings.write("s2k-count 65536\n")
        try:
            yield make_key
        finally:
            tool(project, "gpgconf", "--kill", "gpg-agent")
