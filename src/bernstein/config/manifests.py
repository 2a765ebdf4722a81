"""Reads an agent's manifest: a shipped one, or an entry under `agents:`."""

import re
import shlex
from typing import get_args

from bernstein.config.common_keys import model_name
from bernstein.config.document import Node
from bernstein.config.fields import Fields, text
from bernstein.evidence.records.manifest import (
    Driver,
    Login,
    Manifest,
    Mcp,
    McpStyle,
    OwnKey,
    Provider,
    Reader,
    Server,
    Tier,
)
from bernstein.evidence.records.network import NetworkRule, authority, host_and_port
from bernstein.evidence.records.text import one_line

_HOME_FILE = r"(\.?\w[\w.-]*/)*\.?\w[\w.-]*"
VARIABLE = r"[A-Za-z_]\w*"
_WITH_A_BASE = {"base", "check", "server", "models", "needs_model", "requires", "about", "install", "note"}


def read_manifest(fields: Fields, template: Manifest | None = None) -> Manifest:
    """What the fields leave out is taken from the template."""
    given = {name for name in Manifest.model_fields if fields.peek(name)}
    values = {
        "command": read_command(fields.take("command")),
        **{name: read_words(fields, name) for name in ("model_args", "prompt_args", "version_args")},
        **{name: (fields.text(name) or "").strip() for name in ("base", "check", "library", "successor")},
        **{name: " ".join((fields.text(name) or "").split()) for name in ("about", "install", "note", "unavailable")},
        "driver": fields.option("driver", get_args(Driver)) or "",
        "provider": fields.option("provider", get_args(Provider)),
        "env": read_strings(fields, "env", VARIABLE),
        "home_files": read_strings(fields, "home_files", _HOME_FILE),
        "reader": fields.option("reader", get_args(Reader)) or "none",
        "models": _models(fields.section("models")),
        "needs_model": bool(fields.flag("needs_model")),
        "side_models": fields.texts("side_models"),
        **{name: _tree_paths(fields, name) for name in ("litter", "set_aside")},
        "requires": fields.texts("requires"),
        "login": _login(fields.section("login")),
        "own_key": _own_key(fields.section("own_key")),
        "server": _server(fields.section("server")),
        "mcp": _mcp(fields.section("mcp")),
    }
    # With a command of its own, an entry replaces a shipped agent that would have had a base.
    kept = dict(template) if template and not (template.base and values["command"]) else {}
    kept.pop("unavailable", None)
    manifest = Manifest.model_validate(kept | {name: values[name] for name in given})
    if not (manifest.command or manifest.base or manifest.unavailable):
        raise fields.missing("command", "`command: [bash, agent.sh]`")
    if manifest.base and (stray := sorted(given - _WITH_A_BASE)):
        raise fields.node.error(f"an agent with a `base` starts as that one does. Remove `{stray[0]}`, or the base.")
    if manifest.server and not (manifest.provider or manifest.base):
        raise fields.missing("provider", "`provider: openai`, the protocol that its server speaks")
    if manifest.login and (manifest.own_key or manifest.server):
        raise fields.node.error("an agent with a `login` can have no `own_key` and no `server`. Keep one.")
    fields.finish()
    return manifest


def read_command(node: Node | None) -> list[str]:
    if node is None:
        return []
    try:
        words = [_word(item) for item in node.value] if isinstance(node.value, list) else shlex.split(_word(node))
    except ValueError as error:
        raise node.error(f"the command cannot be split into words ({error}). Write it as a list.") from error
    if not words or not words[0]:
        raise node.error("the command is empty. Write one such as [bash, agent.sh].")
    return words


def read_words(fields: Fields, name: str) -> tuple[str, ...]:
    return tuple(_word(item) for item in fields.items(name))


def _variables(fields: Fields, name: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in fields.texts(name))
    if wrong := [name for name in names if not re.fullmatch(VARIABLE, name, re.ASCII)]:
        raise fields.node.error(f'"{one_line(wrong[0], 12)}" in {name} is not the name of a variable. Write one.')
    return names


def _host(fields: Fields, written: str) -> str:
    try:
        host, port = host_and_port(written.strip() if "://" in written else f"https://{written.strip()}")
        NetworkRule.parse(authority(host, port))
    except ValueError:
        raise fields.node.error(f'"{one_line(written)}" is not a host. Write one like login.example.') from None
    return authority(host, port)


def _own_key(fields: Fields) -> OwnKey | None:
    if not fields.node.value:
        return None
    if not (variables := _variables(fields, "variables")):
        raise fields.missing("variables", "`variables: [AGENT_API_KEY]`")
    if not (hosts := tuple(_host(fields, host) for host in fields.texts("hosts"))):
        raise fields.missing("hosts", "`hosts: [api.agent.example]`")
    found = OwnKey(variables=variables, hosts=hosts, settings=_variables(fields, "settings"))
    fields.finish()
    return found


def _server(fields: Fields) -> Server | None:
    if not fields.node.value:
        return None
    single = {name: "".join(_variables(fields, name)[:1]) for name in Server.model_fields if name.endswith("_variable")}
    found = Server(url=(fields.text("url") or "").strip(), url_variables=_variables(fields, "url_variables"), **single)
    if not (found.url or found.url_variables):
        raise fields.missing("url", "`url: https://models.example/v1`")
    fields.finish()
    return found


def _mcp(fields: Fields) -> Mcp | None:
    if not fields.node.value:
        return None
    style, file = fields.option("style", get_args(McpStyle)), (fields.text("file") or "").strip()
    if not style:
        raise fields.missing("style", "`style: claude`")
    if not re.fullmatch(_HOME_FILE, file, re.ASCII):
        raise fields.node.error("mcp needs a file below the home folder. Write one like `file: .agent/mcp.json`.")
    values = {
        "style": style,
        "file": file,
        "args": read_words(fields, "args"),
        "env": read_strings(fields, "env", VARIABLE),
    }
    fields.finish()
    return Mcp.model_validate(values)


def _tree_paths(fields: Fields, name: str) -> tuple[str, ...]:
    found = fields.paths(name)
    if any(path == "." or ".git" in path.lower().split("/") for path in found):
        raise fields.node.error(f"{name} names the whole work tree, or git's own state. Name less.")
    return found


def _models(fields: Fields) -> dict[str, str]:
    named = {tier: model_name(fields.take(tier)) for tier in get_args(Tier)}
    fields.finish()
    return {tier: name for tier, name in named.items() if name}


def _login(fields: Fields) -> Login | None:
    if not fields.node.value:
        return None

    def needed(name: str, example: str) -> str:
        if value := fields.text(name):
            return value.strip()
        raise fields.missing(name, f"`{name}: {example}`")

    if not re.fullmatch(_HOME_FILE, file := needed("file", ".agent/login.json"), re.ASCII):
        raise fields.node.error("the login's file must lie below the home folder. Write one like .agent/login.json.")
    token = needed("refresh_token", "tokens.refresh")
    refreshed = (token, *fields.texts("refreshed"))
    login = Login(
        file=file,
        folder_variable=fields.text("folder_variable") or "",
        hosts=tuple(_host(fields, host) for host in fields.texts("hosts")),
        refresh_host=_host(fields, needed("refresh_host", "login.example")),
        refresh_token=token,
        refreshed=refreshed,
        shown=tuple(dict.fromkeys([*fields.texts("shown"), *(name.partition(".")[0] for name in refreshed)])),
        variables=tuple(fields.texts("variables")),
        args=read_words(fields, "args"),
        home_files=read_strings(fields, "home_files", _HOME_FILE),
    )
    fields.finish()
    return login


def _word(node: Node) -> str:
    # Unquoted, YAML reads {prompt} as a mapping with one key and no value.
    if isinstance(node.value, dict) and [value.value for value in node.value.values()] == [None]:
        return "{" + next(iter(node.value)) + "}"
    return text(node, "each word of a command")


def read_strings(fields: Fields, name: str, key_pattern: str) -> dict[str, str]:
    node = fields.take(name)
    if node is None:
        return {}
    if not isinstance(node.value, dict):
        raise node.error(f"{name} must be a mapping from names to text.")
    for key, value in node.value.items():
        if not re.fullmatch(key_pattern, key, re.ASCII):
            raise value.error(f'"{one_line(key)}" is not a valid name in {name}. Use letters, digits and underscores.')
    return {key: "" if value.value is None else _word(value) for key, value in node.value.items()}
