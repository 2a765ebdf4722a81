"""Has witnesses cosign the log's checkpoints, over HTTP or by file, and keeps their cosignatures."""
