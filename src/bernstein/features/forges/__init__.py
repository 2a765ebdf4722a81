"""Workflows on code forges such as GitHub: publishing a run, autofix and the lineage check.

The workflows use only the protocols in `protocol.py`. Each forge is a subpackage, and `registry.py` chooses among them.
"""
