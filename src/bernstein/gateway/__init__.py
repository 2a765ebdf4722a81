"""A sandbox's only way out: the gateway for model calls, and the proxy for other hosts."""
