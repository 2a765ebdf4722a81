"""The scripted model, which ships with the product."""

from bernstein.features.conformance.model import KEYS, SUBSCRIPTION, ScriptedModel
from bernstein.features.conformance.replies import Answer, micro_usd

__all__ = ["KEYS", "SUBSCRIPTION", "Answer", "ScriptedModel", "micro_usd"]
