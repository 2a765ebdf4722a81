"""Inspects a change for what the policy or a reviewer should know."""
