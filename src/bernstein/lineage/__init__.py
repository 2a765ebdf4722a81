"""Lineage: which attempt wrote each file, and which inputs that attempt's prompt drew on."""
