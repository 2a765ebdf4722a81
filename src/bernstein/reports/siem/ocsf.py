"""Writes each record as an event of the Open Cybersecurity Schema Framework."""

import ipaddress
from typing import Any, ClassVar

from bernstein import __version__
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.record import Record
from bernstein.reports.siem import ocsf_activities as classes
from bernstein.reports.siem.entries import Entry, OpenPermits, leaf_of, microseconds, provider_name

OCSF_VERSION = "1.8.0"

_VERDICTS = {
    "allowed": {"action_id": 1, "action": "Allowed", "disposition_id": 1, "disposition": "Allowed"},
    "denied": {"action_id": 2, "action": "Denied", "disposition_id": 2, "disposition": "Blocked"},
    "awaiting_approval": {"action_id": 99, "action": "Held", "disposition_id": 14, "disposition": "Delayed"},
}
_SYMBOLIC_LINK_MODE = "120000"
_MAX_PORT = 65535


class Ocsf:
    """An `EventFormat` with one OCSF event for each record."""

    PREFIX: ClassVar[bytes] = b'{"class_uid":'
    NEEDS_EARLIER_RECORDS: ClassVar[bool] = True

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._permits = OpenPermits()

    def skip(self, record: Record) -> None:
        self._permits.follow(record)

    def event(self, record: Record) -> dict[str, Any]:
        entry = self._permits.follow(record)
        activity = classes.activity_of(entry)
        event_class = activity.event_class
        class_fields = self._class_fields(entry, event_class)
        profiles = ["host", "security_control", *(["ai_operation"] if "ai_model" in class_fields else [])]
        return {
            "class_uid": event_class.uid,
            "class_name": event_class.name,
            "category_uid": event_class.uid // 1000,
            "category_name": event_class.category,
            "activity_id": activity.id,
            "activity_name": activity.name,
            "type_uid": event_class.uid * 100 + activity.id,
            "time": microseconds(record) // 1000,
            "message": entry.message,
            **_severity(entry),
            **_status(entry),
            **_security_control(entry),
            "actor": _actor(entry),
            # The log does not name its machine, so the log stands for it.
            "device": {"type_id": 0, "uid": self._origin},
            **class_fields,
            "metadata": self._metadata(record, profiles),
            "unmapped": _present(**entry.context, details=entry.details),
        }

    @staticmethod
    def position(event: Any) -> tuple[int, str]:
        return int(event["metadata"]["sequence"]), str(event["metadata"]["original_event_uid"])

    def _metadata(self, record: Record, profiles: list[str]) -> dict[str, Any]:
        return _present(
            version=OCSF_VERSION,
            product={"name": "Bernstein", "vendor_name": "Bernstein", "version": __version__},
            profiles=profiles,
            uid=f"{self._origin}/{record.seq}",
            log_name=self._origin,
            sequence=record.seq,
            original_event_uid=leaf_of(record),
            event_code=record.event.TYPE,
            original_time=record.timestamp,
            correlation_uid=record.run_id,
        )

    def _class_fields(self, entry: Entry, event_class: classes.EventClass) -> dict[str, Any]:
        """Return the fields that are particular to the event's class."""
        event = entry.record.event
        action = entry.action
        source = {"uid": self._origin, "name": entry.actor}
        if isinstance(event, ev.FileChanged):
            return {"file": _file(event)}
        if isinstance(action, act.UseTool) and event_class == classes.FILE:
            return {"file": {"name": action.paths[0].rpartition("/")[2], "path": action.paths[0], "type_id": 0}}
        if event_class == classes.PROCESS and entry.decision:
            # A sandbox's process ids mean nothing outside it. The permit ties a launch to its end.
            process = {"uid": f"{self._origin}/{entry.decision.seq}", "name": _process_name(action)}
            return _present(process=process, exit_code=getattr(event, "exit_code", None))
        if isinstance(action, act.Resolve):
            return {"src_endpoint": source, "query": {"hostname": action.host}}
        if event_class == classes.NETWORK:
            traffic = None
            if isinstance(event, ev.Disconnected):
                traffic = {"bytes_out": event.sent, "bytes_in": event.received}
            return _present(src_endpoint=source, dst_endpoint=_destination(action), traffic=traffic)
        api = {"operation": action.kind if action else event.TYPE}
        model_fields = _model_call(action, event) if isinstance(action, act.CallModel) else {}
        return _present(api=api, src_endpoint=source, dst_endpoint=_destination(action), **model_fields)


def _present(**fields: Any) -> dict[str, Any]:
    """Return the fields that have a value. OCSF has no nulls."""
    return {name: value for name, value in fields.items() if value is not None}


def _severity(entry: Entry) -> dict[str, Any]:
    if entry.failure in ("denied", "credential"):
        return {"severity_id": 3, "severity": "Medium"}
    if entry.failure:
        return {"severity_id": 2, "severity": "Low"}
    return {"severity_id": 1, "severity": "Informational"}


def _status(entry: Entry) -> dict[str, Any]:
    """Return how the activity ended. A decision that was not a denial does not know that yet."""
    if entry.failure:
        return {"status_id": 2, "status": "Failure", "status_code": entry.failure}
    return {} if entry.verdict else {"status_id": 1, "status": "Success"}


def _security_control(entry: Entry) -> dict[str, Any]:
    event = entry.record.event
    if not (entry.verdict and isinstance(event, ev.Decided)):
        return {}
    return {**_VERDICTS[entry.verdict], "policy": {"uid": event.policy, "name": ", ".join(event.rules) or "default"}}


def _actor(entry: Entry) -> dict[str, Any]:
    """Return the person, if the record or its action names one, and otherwise the agent or the part of Bernstein."""
    subject = entry.action or entry.record.event
    person = subject.started_by if isinstance(subject, act.StartRun) else None
    # In `block`, `by` is the task that failed.
    if not isinstance(subject, act.Block):
        person = getattr(subject, "by", person)
    event = entry.record.event
    return _present(
        app_name=f"agent:{event.task}/{event.attempt}" if isinstance(event, ev.FileChanged) else entry.actor,
        user={"name": person} if person else None,
    )


def _file(change: ev.FileChanged) -> dict[str, Any]:
    return _present(
        name=change.path.rpartition("/")[2],
        path=change.path,
        type_id=7 if change.mode == _SYMBOLIC_LINK_MODE else 1,
        hashes=[{"algorithm_id": 3, "algorithm": "SHA-256", "value": change.sha256}] if change.sha256 else None,
    )


def _process_name(action: act.Action | None) -> str:
    match action:
        case act.Spawn():
            return action.agent
        case act.RunCheck():
            return action.name
        case act.RunHook():
            return action.hook.script
        case act.UseTool():
            return action.tool
    return "set-up"


def _destination(action: act.Action | None) -> dict[str, Any] | None:
    """Return the host and port that the action names, if it names any."""
    place: Any = getattr(action, "endpoint", action)
    if not (host := getattr(place, "host", None)):
        return None
    port = place.port if 0 <= place.port <= _MAX_PORT else None
    if address := _ip_address(host):
        return _present(ip=address, port=port)
    return _present(hostname=host, ip=_ip_address(getattr(place, "address", None) or ""), port=port)


def _ip_address(text: str) -> str | None:
    """Return the text as OCSF writes an address, or None if it is none. An agent may have chosen the text."""
    try:
        return str(ipaddress.ip_address(text.partition("%")[0]))
    except ValueError:
        return None


def _model_call(action: act.CallModel, event: ev.Event) -> dict[str, Any]:
    """Return the fields of the profile `ai_operation`, and the provider's status."""
    provider = provider_name(action.endpoint)
    call = event if isinstance(event, ev.ModelCalled) else None
    fields: dict[str, Any] = {}
    if model := (call and call.model) or action.model:
        fields["ai_model"] = {"name": model, "ai_provider": provider}
        if call and call.usage:
            fields["message_context"] = {
                "service": {"name": provider},
                "prompt_tokens": call.usage.prompt,
                "completion_tokens": call.usage.output,
                "total_tokens": call.usage.total,
            }
    if call and call.status is not None:
        fields["http_response"] = {"code": call.status}
    return fields
