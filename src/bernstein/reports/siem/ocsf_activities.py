"""Which OCSF class and activity each kind of action, and each event that needs no permit, belongs to."""

from collections.abc import Mapping
from typing import NamedTuple

from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import UseTool
from bernstein.reports.siem.entries import Entry


class EventClass(NamedTuple):
    """An OCSF event class, with its category."""

    uid: int
    name: str
    category: str


class Activity(NamedTuple):
    """One activity of an OCSF event class."""

    event_class: EventClass
    id: int
    name: str


FILE = EventClass(1001, "File System Activity", "System Activity")
PROCESS = EventClass(1007, "Process Activity", "System Activity")
NETWORK = EventClass(4001, "Network Activity", "Network Activity")
DNS = EventClass(4003, "DNS Activity", "Network Activity")
API = EventClass(6003, "API Activity", "Application Activity")

_CREATE = Activity(API, 1, "Create")
_READ = Activity(API, 2, "Read")
_UPDATE = Activity(API, 3, "Update")
_DELETE = Activity(API, 4, "Delete")
_OTHER = Activity(API, 99, "Other")
_LAUNCH = Activity(PROCESS, 1, "Launch")
_OPEN = Activity(NETWORK, 1, "Open")
_FILE_CHANGES = {
    "added": Activity(FILE, 1, "Create"),
    "modified": Activity(FILE, 3, "Update"),
    "deleted": Activity(FILE, 4, "Delete"),
}

_KINDS = {
    _LAUNCH: "spawn check hook set_up use_tool",
    _OPEN: "connect",
    Activity(NETWORK, 7, "Listen"): "listen",
    Activity(DNS, 1, "Query"): "resolve",
    _CREATE: """
        start_run add_tasks post_tasks route collect merge foresee catch_up land call_model build_image add_ticket
        announce timestamp keep_evidence hold add_sink upload add_schedule fire_schedule chat_command take_webhook
        track_pull propose_change request_cosignatures keep_cosignatures
    """,
    _READ: "read probe fetch_credential read_sink",
    _UPDATE: """
        reopen
        resume_run file_tickets promote pause seal abandon approve reject accept retry fail block drop keep_login
        cancel_task fail_task block_task complete_task report_progress claim_task amend_task trust remember
        claim_ticket release_ticket close_task rotate_keys archive set_retention miss_firings give_up_pull
        approve_change reject_change try_change apply_change revert_change close_breaker
    """,
    _DELETE: "clean revoke_key erase release_hold remove_sink erase_copies remove_schedule forget_pull",
    _OTHER: "wait contact",
}
BY_ACTION: Mapping[str, Activity] = {kind: activity for activity, kinds in _KINDS.items() for kind in kinds.split()}
"""The activity of the decision on each kind of action. The permit's outcome has the same class."""

WITHOUT_PERMIT: Mapping[type[ev.Event], Activity] = {
    ev.LogCreated: _CREATE,
    ev.Note: _CREATE,
    ev.LogRecovered: _UPDATE,
    ev.Stopping: _UPDATE,
    ev.Draining: _UPDATE,
    ev.ToolReturned: _OTHER,
}


def _tool_activity(call: UseTool) -> Activity:
    if call.tool_kind == "shell":
        return _LAUNCH
    if call.paths and call.tool_kind in ("read", "write"):
        return Activity(FILE, 2, "Read") if call.tool_kind == "read" else _FILE_CHANGES["modified"]
    return _READ if call.tool_kind in ("read", "fetch") else _OTHER


def activity_of(entry: Entry) -> Activity:
    """Return the record's activity. One that no table names is API Activity, Other, so that no record is lost."""
    event = entry.record.event
    if isinstance(event, ev.FileChanged):
        return _FILE_CHANGES[event.change]
    if entry.action is None:
        return WITHOUT_PERMIT.get(type(event), _OTHER)
    if isinstance(entry.action, UseTool):
        return _tool_activity(entry.action)
    activity = BY_ACTION.get(entry.action.kind, _OTHER)
    if activity == _LAUNCH and not entry.verdict:
        return Activity(PROCESS, 2, "Terminate") if isinstance(event, ev.Outcome) else Activity(PROCESS, 99, "Other")
    if activity == _OPEN and entry.verdict == "denied":
        return Activity(NETWORK, 5, "Refuse")
    if activity == _OPEN and not entry.verdict:
        return Activity(NETWORK, 4, "Fail") if entry.failure else Activity(NETWORK, 2, "Close")
    return activity
