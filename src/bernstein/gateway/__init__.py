"""A sandbox's only way out: the model gateway and the proxy."""
