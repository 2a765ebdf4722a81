"""The log on disk: one locked writer, one verifying reader, and blobs named by digest."""
