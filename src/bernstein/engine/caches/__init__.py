"""The package and build caches that sandboxes get: where they are, and what is kept of them."""
