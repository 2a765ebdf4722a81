"""Turns the launch of a headless agent into that of its own interactive program."""

import json
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bernstein.agents.customization.settings import Settings, merge, parse_settings, render_settings
from bernstein.agents.launch import Launch
from bernstein.evidence.records.manifest import Manifest

_MODEL_FLAGS = ("--model", "-m")
_CODEX_UPGRADES = dict.fromkeys(("gpt-5.5", "gpt-5.6-sol", "gpt-5.6-terra"), "gpt-6-sol") | {
    "gpt-5.6-luna": "gpt-6-luna"
}
"""The models that Codex would offer, in every new home folder, in place of the one that the person named."""


@dataclass(frozen=True)
class Interface:
    """How one program's interactive interface differs from its headless mode. The defaults are for a user's own."""

    headless_args: tuple[str, ...] = ()
    added_args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    set_aside: tuple[str, ...] = ()
    """The paths from which it would start programs once its question about trusting the folder is answered."""
    overridden_by: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each argument of ours that is left out if the person gives one of these flags."""
    conversation: tuple[str, ...] = ("conversation",)
    """The folders below the home folder that hold the conversation."""
    transcript_suffix: str = ""
    """How the name of a file ends that holds a conversation which can be resumed."""
    resume_args: tuple[str, ...] = ()
    message_args: tuple[str, ...] = ()
    """What comes before a first message. With none, the message goes where the manifest puts a prompt."""
    message_file: str = ""
    """A file of instructions to add the message to instead."""
    answers: Callable[[Sequence[str], str], dict[str, Settings]] = lambda folders, token: {}
    """Returns the settings that answer the dialogs of a first start, by file, given the agent's folders and token."""

    def can_resume(self, conversation: Collection[str]) -> bool:
        """Return whether the program can be told to go on with a conversation that has these files."""
        return bool(self.resume_args) and any(name.endswith(self.transcript_suffix) for name in conversation)


def _claude_answers(folders: Sequence[str], token: str) -> dict[str, Settings]:
    return {
        ".claude.json": {
            "hasCompletedOnboarding": True,
            "bypassPermissionsModeAccepted": True,
            "customApiKeyResponses": {"approved": [token[-20:]], "rejected": []},
            "projects": {folder: {"hasTrustDialogAccepted": True} for folder in folders},
        },
        ".claude/settings.json": {"skipDangerousModePermissionPrompt": True},
    }


def _codex_answers(folders: Sequence[str], token: str) -> dict[str, Settings]:
    return {
        ".codex/config.toml": {
            "projects": {folders[-1]: {"trust_level": "trusted"}},
            "notice": {"model_migrations": _CODEX_UPGRADES},
        }
    }


_INTERFACES = {
    "claude": Interface(
        headless_args=("--print", "--output-format=stream-json", "--verbose"),
        env={"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1"},
        overridden_by={"--dangerously-skip-permissions": ("--permission-mode",)},
        conversation=(".claude/projects", ".claude/plans", ".claude/tasks"),
        transcript_suffix=".jsonl",
        resume_args=("--continue",),
        message_args=("--",),
        answers=_claude_answers,
    ),
    "codex": Interface(
        headless_args=("exec", "--json"),
        added_args=("--no-daemon",),
        set_aside=(".codex/config.toml", ".codex/hooks.json", ".codex/hooks", ".codex/agents", ".agents/plugins"),
        overridden_by={
            "--dangerously-bypass-approvals-and-sandbox": ("--ask-for-approval", "-a", "--sandbox", "-s", "--yolo")
        },
        conversation=(".codex/sessions",),
        transcript_suffix=".jsonl",
        resume_args=("resume", "--last"),
        message_args=("--",),
        answers=_codex_answers,
    ),
    "gemini": Interface(
        headless_args=("--output-format=stream-json",),
        overridden_by={"--approval-mode=yolo": ("--approval-mode", "--yolo", "-y")},
        conversation=(".gemini/tmp",),
        transcript_suffix=".jsonl",
        resume_args=("--resume=latest",),
        # It would send a first message before it has loaded the conversation, and then forget that message.
        message_file=".gemini/GEMINI.md",
    ),
}
KNOWN_PROGRAMS = tuple(_INTERFACES)


def known_interface(manifest: Manifest) -> Interface | None:
    """Return the interface of the program whose settings and output the agent has, if it is a known one."""
    return _INTERFACES.get(manifest.reader) if manifest.reader == manifest.settings_format else None


def interface_of(manifest: Manifest) -> Interface:
    return known_interface(manifest) or Interface()


def interactive_manifest(manifest: Manifest, args: Sequence[str], *, has_message: bool, resumes: bool) -> Manifest:
    """Return the manifest without what makes the agent headless, and without what the person's `args` replace."""
    interface = interface_of(manifest)
    flags = {argument.partition("=")[0] for argument in args}
    removed = {
        *interface.headless_args,
        *(ours for ours, theirs in interface.overridden_by.items() if flags & {*theirs}),
    }
    if not has_message:
        removed.add("{prompt}")
    names_model = known_interface(manifest) and not flags.isdisjoint(_MODEL_FLAGS)
    command = [word for word in manifest.command if word not in removed]
    if resumes:
        # Codex takes `resume` as a subcommand, which must come before the flags.
        at = next((number for number, word in enumerate(command) if word.startswith("--")), len(command))
        command[at:at] = interface.resume_args
    changes = {
        "command": (*command, *interface.added_args),
        "set_aside": (*manifest.set_aside, *interface.set_aside),
        "env": {**interface.env, **manifest.env},
        "prompt_args": tuple(word for word in manifest.prompt_args if word not in removed),
        "model_args": () if names_model else manifest.model_args,
    }
    return manifest.model_copy(update=changes)


def interactive_launch(
    launch: Launch,
    interface: Interface,
    *,
    args: Sequence[str],
    message: bytes,
    conversation: Mapping[str, bytes],
    folders: Sequence[str],
    token: str,
) -> Launch:
    """Add the person's arguments, the conversation so far, a message, and the answers to first-run dialogs.

    `folders` are the one that the agent starts in and those above it, up to the repository's root.
    """
    home_files = {**conversation, **launch.home_files}
    for name, answers in interface.answers([posixpath.normpath(folder) for folder in folders], token).items():
        own = parse_settings(name, home_files[name].decode(errors="replace")) if name in home_files else {}
        home_files[name] = render_settings(name, merge(answers, own or {}))
    if message and (name := interface.message_file):
        home_files[name] = home_files.get(name, b"") + b"\n\n" + message
    argv = [*launch.argv, *(_without_first_prompt(args) if interface.can_resume(conversation) else args)]
    if message and interface.message_args:
        argv += [*interface.message_args, message.decode(errors="replace").replace("\0", "")]
    return replace(launch, argv=tuple(argv), home_files=home_files)


def _without_first_prompt(args: Sequence[str]) -> list[str]:
    """Return the arguments without the prompt among them, which a conversation that is resumed has had already."""
    kept: list[str] = []
    for argument in args:
        is_value = bool(kept) and kept[-1].startswith("-") and "=" not in kept[-1]
        if kept and kept[-1] in ("--", "-i", "--prompt-interactive"):
            kept.pop()
        elif not argument.startswith("--prompt-interactive=") and (argument.startswith("-") or is_value):
            kept.append(argument)
    return kept


def read_arguments(blob: bytes) -> list[str]:
    """Return the person's arguments from the blob that a session's specification names."""
    return [str(argument) for argument in json.loads(blob)]
