"""Optional features, each built on the API."""
