"""Installs the dependencies that agents and checks need."""
