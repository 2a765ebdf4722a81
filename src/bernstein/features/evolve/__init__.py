"""Self-evolution: proposing changes to routing and prompts from statistics over past tasks. No model is asked.

A change is proposed, tried on half of the tasks or applied, and then watched. If it causes a regression, it is reverted
and a circuit breaker stops further changes for a while. docs/evolve.md describes the levels and the rules.
"""
