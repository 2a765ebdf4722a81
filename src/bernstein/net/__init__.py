"""Bernstein's own connections: TLS, proxies, back-off, and the HTTP client that takes a permit."""
