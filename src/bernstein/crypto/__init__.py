"""Pure formats over library primitives: canonical JSON, detached JWS, Merkle trees, signed notes."""
