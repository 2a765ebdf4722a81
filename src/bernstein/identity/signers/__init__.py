"""Signing keys that stay in a device: an SSH agent, a PKCS#11 token or Vault. `docs/signers.md` explains the design."""
