"""Says which of a run's agents its rules about tools cannot fully govern."""

from collections.abc import Iterator

from bernstein.evidence.records.environment import RecordedEnvironment
from bernstein.evidence.records.spec import RunSpec
from bernstein.policy.rules import Rules


def tool_rule_warnings(rules: Rules, spec: RunSpec, environment: RecordedEnvironment) -> Iterator[str]:
    """Yield a warning for each agent whose tool calls are not seen, or not understood, if a rule is about tools."""
    if not rules.governs_tools:
        return
    for name, manifest in sorted(spec.real_agents.items()):
        if not manifest.provider or name in environment.logins:
            yield f"your rules about tools do not apply to {name}, because its model calls do not pass the gateway."
        elif not manifest.tools:
            yield f"your rules about tools may miss what {name} does, because its manifest has no `tools`. Add them."
