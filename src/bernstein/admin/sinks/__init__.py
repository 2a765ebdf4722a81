"""Sinks are the places that keep copies of the evidence: a folder, S3, R2, GCS or Azure Blob."""
