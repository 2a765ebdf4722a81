"""The `hooks` section of the settings, which names scripts to run at events."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.nodes import as_choice, as_text, checked_path
from bernstein.config.reading.schema import FromNode, WhenOff
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.evidence.records.hooks import SUPPORTED_EVENTS, UNSUPPORTED_EVENTS, Hook
from bernstein.text.display import one_line

MAX_TIMEOUT_S = 3600
HOOK_EVENTS = (*SUPPORTED_EVENTS, *UNSUPPORTED_EVENTS)
_NO_PLUGINS = "a plugin would run inside Bernstein, beside its keys. Make it a script"


@dataclass(frozen=True)
class RequestedHook:
    """A hook that the user asked for, whether or not Bernstein can fire it."""

    hook: Hook
    node: Node
    plugin: bool = False
    """Whether it names a plugin of the original Bernstein's in place of a script."""

    @property
    def why_unsupported(self) -> str | None:
        """The reason why the hook cannot fire, if there is one."""
        return UNSUPPORTED_EVENTS.get(self.hook.event) or (_NO_PLUGINS if self.plugin else None)

    @property
    def warning(self) -> str:
        """The message for a hook that cannot fire."""
        return f"the {self.hook.event} hook {one_line(self.hook.script)} cannot fire: {self.why_unsupported}"


class HookEntry(YamlModel):
    """One hook that is written as a mapping."""

    subject = "a hook"
    unknown_keys = UnknownKeys.REFUSE_UNLESS_OFF

    script: str = Field("", description="The script's path in the repository.")
    plugin: str = Field("", description="A plugin of the original Bernstein's, which cannot fire here.")
    timeout: int = Field(30, ge=1, le=MAX_TIMEOUT_S, description="Seconds for the script.")
    host: bool = Field(False, description="With `true`, the script runs outside the sandbox. That needs trust.")

    @model_validator(mode="after")
    def _require_script(self) -> Self:
        if bool(self.script) == bool(self.plugin):
            raise self.source.missing("script", "`script: path/to/hook.sh`, and no `plugin`")
        return self

    def build(self, event: str) -> RequestedHook:
        node, folder = self.source.node, self.source.context.project_folder
        name = checked_path(node, self.script, folder) if self.script else one_line(self.plugin)
        return RequestedHook(
            Hook(event=event, script=name, timeout_s=self.timeout, host=self.host), node, bool(self.plugin)
        )


def _read_hook(event: str, node: Node, context: ReadContext) -> RequestedHook:
    """Read a mapping, or a script's path by itself."""
    if isinstance(node.value, dict):
        return read_model(HookEntry, node, context).build(event)
    script = checked_path(node, as_text(node, "a hook"), context.project_folder)
    return RequestedHook(Hook(event=event, script=script), node)


def _read_section(node: Node, subject: str, context: ReadContext) -> tuple[RequestedHook, ...]:
    if not isinstance(node.value, dict):
        raise node.error("hooks must be a mapping from events to lists of scripts, such as `pre_merge: [check.sh]`.")
    hooks = []
    for key, value in node.value.items():
        event = as_choice(Node(value.file, value.line, key), "the event", HOOK_EVENTS)
        entries = value.value if isinstance(value.value, list) else [value]
        hooks += [_read_hook(event, entry, context) for entry in entries if entry.value]
    return tuple(hooks)


NamedHooks = Annotated[tuple[RequestedHook, ...], FromNode(_read_section, nested={".EVENT[]": HookEntry}), WhenOff(())]
