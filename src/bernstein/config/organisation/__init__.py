"""Reads an organisation's policy file, finds the policies that are in force here, and turns them into Cedar."""

from bernstein.config.organisation.installed import in_force

__all__ = ["in_force"]
