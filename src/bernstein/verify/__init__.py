"""The verifiers that a reviewer runs. Nothing here writes, and a public key is enough to verify our own evidence.

Each command has one module, whose docstring lists its steps: `log` (`audit verify`), `bundle` (`verify`), `lineage`
(`lineage verify`) and `ci_gate` (`lineage gate`). All of them check a run's records with `run_rules`.
"""
