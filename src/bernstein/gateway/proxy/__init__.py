"""The forward proxy through which a sandbox reaches permitted hosts."""
