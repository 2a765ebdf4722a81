"""The conformance run, which tests a real agent through real runs against a scripted model."""
