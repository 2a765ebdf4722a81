"""Describes the pod that a command gets, and checks that the cluster has not weakened that pod."""

import re
import secrets
from collections.abc import Mapping, Sequence

from bernstein.evidence.records.spec import Quota
from bernstein.sandbox.kubernetes.api import Json
from bernstein.sandbox.remote.base import WRITABLE

ROLE_LABEL = "bernstein-role"
"""The label that tells a sandbox from a pod of the network probe."""


def pod_manifest(name: str, labels: Mapping[str, str], image: str, command: Sequence[str], quota: Quota) -> Json:
    """Return the manifest of a pod that has no privilege, no secret and only empty folders to write in."""
    # RLIMIT_NPROC counts all of one user's processes on the node, so each pod runs as a different user.
    user = 10_000 + secrets.randbelow(55_000)
    memory_mb = quota.memory_mb if labels[ROLE_LABEL] == "sandbox" else 128
    container = {
        "name": "sandbox",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": list(command),
        "workingDir": "/",
        "resources": {
            "limits": {"cpu": str(quota.cpus), "memory": f"{memory_mb}Mi"},
            "requests": {"cpu": "100m", "memory": f"{memory_mb // 8}Mi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": f"folder-{n}", "mountPath": path} for n, path in enumerate(WRITABLE)],
    }
    empty = {"medium": "Memory", "sizeLimit": f"{quota.file_mb}Mi"}
    spec = {
        "containers": [container],
        "volumes": [{"name": f"folder-{n}", "emptyDir": empty} for n in range(len(WRITABLE))],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": user,
            "runAsGroup": user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # This makes a DNS look-up fail at once. A policy would drop the query and leave the command waiting.
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["127.0.0.1"]},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": {"kubernetes.io/os": "linux"},
    }
    metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "bernstein", **labels}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def admission_changes(requested: Json, created: Json) -> list[str]:
    """Describe each way in which admission control has weakened the pod.

    Admission control may still choose the node, the image and plain variables.
    """
    requested_spec, spec = requested["spec"], created["spec"]
    names = [item["name"] for kind in ("containers", "initContainers", "volumes") for item in spec.get(kind, [])]
    if added := [name for name in names if not re.fullmatch(r"sandbox|folder-\d", name)]:
        return [f"added {', '.join(added)} to"]
    container = spec["containers"][0]
    unchanged = {
        "the labels": requested["metadata"]["labels"].items() <= created["metadata"].get("labels", {}).items(),
        "the volumes": [list(item.keys() - {"name"}) for item in spec["volumes"]] == [["emptyDir"]] * len(WRITABLE),
        "the securityContext": container.get("securityContext") == requested_spec["containers"][0]["securityContext"]
        and requested_spec["securityContext"].items() <= spec["securityContext"].items(),
        "the namespaces": not any(map(spec.get, ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"))),
        "the secrets": not container.get("envFrom")
        and not any("secretKeyRef" in item.get("valueFrom", {}) for item in container.get("env", [])),
    }
    return [f"changed {aspect} of" for aspect, is_same in unchanged.items() if not is_same]
