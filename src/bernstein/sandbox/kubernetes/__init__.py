"""The back end for `--sandbox kubernetes`. `backend.py` is its entry, and only this package needs the extra `k8s`."""
