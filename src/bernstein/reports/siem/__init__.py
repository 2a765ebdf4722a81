"""Exports the log for a SIEM or a tracing system: as plain JSON, OCSF, or OTLP logs and traces."""
