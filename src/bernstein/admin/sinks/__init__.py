"""Places that keep copies of the evidence: a folder, S3, R2, GCS and Azure Blob."""
