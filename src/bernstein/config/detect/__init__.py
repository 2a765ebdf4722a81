"""Finds a repository's own test suites, linters and type checkers in a committed tree."""
