"""Reads the tool calls in models' replies, and lets an agent see only those that the policy gate has judged."""
