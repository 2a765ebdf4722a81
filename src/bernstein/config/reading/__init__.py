"""Reads YAML files into validated models, with errors that name the file, the line and a remedy."""
