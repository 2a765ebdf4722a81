"""Bernstein's own connections: TLS, proxies and the HTTP client that takes a permit."""
