"""The types with which a front end asks for a run, and the values that its flags may take."""

from bernstein.config.common_keys import MAX_AGENTS
from bernstein.config.job import Job
from bernstein.config.options import ResolvedPolicy, RunOptions, parse_network_rules
from bernstein.config.policy_options import PERMISSIONS, PRESETS, blast_radius
from bernstein.config.run_request import RunRequest
from bernstein.evidence.records.spec import Origin, RunSpec

__all__ = [
    "MAX_AGENTS",
    "PERMISSIONS",
    "PRESETS",
    "Job",
    "Origin",
    "ResolvedPolicy",
    "RunOptions",
    "RunRequest",
    "RunSpec",
    "blast_radius",
    "parse_network_rules",
]
