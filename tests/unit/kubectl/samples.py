"""Pods and events as the API server has them."""

import itertools

from tests.support import adoption

ADOPTING = {"adopt": {"enabled": True}}
NOT_ADOPTING = {"adopt": {"enabled": False}}
SCRATCH = {"scratch": {"csi": {"driver": "bulkhead.csi", "volumeAttributes": {"size": "1Gi"}}}}
# Clears the screen, sets the title, writes to the clipboard, starts a line of its own, and reverses the text.
HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b31m\x1b]52;c;eA==\x07\r\nok\u202e\x7f"

_numbers = itertools.count(1)


def pod(name="app", volumes=None, *, node="a", phase="Running", status=None, spec=None, **metadata):
    metadata = {"name": name, "namespace": "team", "uid": f"uid-{name}"} | metadata
    made = adoption.pod(volumes, metadata, **({"nodeName": node} if node else {}), **(spec or {}))
    return made | {"status": {"phase": phase} | (status or {})}


def owner(kind, name):
    return [{"kind": kind, "name": name, "controller": True}]


def event(reason, message, pod="app", annotations=None):
    number = next(_numbers)
    metadata = {"name": f"event-{number}", "namespace": "team", "resourceVersion": str(number)}
    return {
        "kind": "Event",
        "metadata": metadata | {"annotations": annotations or {}},
        "involvedObject": {"kind": "Pod", "name": pod, "uid": f"uid-{pod}"},
        "reason": reason,
        "message": message,
        "lastTimestamp": "2026-01-01T00:00:00Z",
    }


def is_inert(text):
    return text.isascii() and text.replace("\n", "").isprintable()


def findings(run, *arguments):
    done = run("doctor", *arguments, "-ojson")
    found = [
        " ".join(filter(None, [it["level"], it["check"], it["message"], it["command"]]))
        for it in done.json()["findings"]
    ]
    assert done.status == any(line.startswith("FAIL") for line in found)
    return found


def has(found, start, *phrases):
    return any(line.startswith(start) and all(phrase in line for phrase in phrases) for line in found)
