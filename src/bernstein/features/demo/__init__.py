"""The `demo` command: a real run in a scratch repository, with a scripted agent and a scripted model."""
