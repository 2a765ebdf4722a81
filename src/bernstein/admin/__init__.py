"""Administration of the evidence: key rotation, erasure, retention, backups and sinks."""
