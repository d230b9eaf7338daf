"""`bulkhead volumes`: this node's volumes. It only reads, so it works beside a running driver."""

import json
from collections.abc import Sequence
from typing import Any

from bulkhead.backends.builtin import backends
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.cli.settings import Settings
from bulkhead.errors import NotFound
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import Medium, Usage
from bulkhead.quantity import format_bytes
from bulkhead.volumes.budget import Budget, Limits
from bulkhead.volumes.stats import StatsReader, is_held
from bulkhead.volumes.store.index import Entry, Store

_BAR_WIDTH = 20
_HEADINGS = ("NAMESPACE", "POD", "VOLUME", "KIND", "MEDIUM", "SIZE", "USED", "USAGE")


def execute(settings: Settings) -> int:
    data_dir = settings.data_dir
    if not data_dir.is_dir():
        raise NotFound(f"{data_dir} does not exist; give the driver's --kubelet-dir or --data-dir")
    store, own_mounts = Store(data_dir, backends(LoopPool(str(data_dir)))), OwnMounts()
    own_mounts.survey()
    stats = StatsReader(store, Budget(Limits(), store), own_mounts)
    usage = stats.usage(stats.volumes())
    rows = [_describe(entry, usage.get(entry.volume.id) if entry.volume else None) for entry in store.entries()]
    rows.sort(key=_cells)
    print(json.dumps(rows, indent=2) if settings.output == "json" else _table([_HEADINGS, *map(_cells, rows)]))
    return 0


def usage_bar(used: int, size: int) -> str:
    filled = used * _BAR_WIDTH // size
    return f"[{'#' * filled}{'.' * (_BAR_WIDTH - filled)}] {used * 100 // size:3}%"


def _describe(entry: Entry, usage: Usage | None) -> dict[str, Any]:
    volume = entry.volume
    return {
        "id": volume and volume.id,
        "kind": entry.kind,
        "state": _state(entry, usage),
        "directory": str(entry.home.path),
        "medium": volume and volume.spec.medium,
        "fsType": volume and volume.spec.fs_type,
        "sizeBytes": volume and volume.spec.size,
        "chargeBytes": volume and volume.charge,
        "reserved": volume and volume.charge > 0,
        "occupiedBytes": entry.occupied,
        "usedBytes": usage and usage.used,
        "availableBytes": usage and usage.available,
        "inodes": usage and usage.inodes,
        "inodesUsed": usage and usage.inodes_used,
        "publications": [
            {
                "namespace": each.pod and each.pod.namespace,
                "pod": each.pod and each.pod.name,
                "volume": each.name or None,
                "target": each.target,
                "readOnly": each.read_only,
            }
            for each in (volume.publications if volume else ())
        ],
    }


def _state(entry: Entry, usage: Usage | None) -> str:
    if entry.pending:
        return "held" if is_held(entry) else "pending"
    return "damaged" if not entry.volume else "ready" if usage else "unmounted"


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    def joined(field: str) -> str:
        return ",".join(dict.fromkeys(each[field] for each in row["publications"] if each[field]))

    size, used = row["sizeBytes"], row["usedBytes"]
    cells = (
        joined("namespace"),
        joined("pod"),
        joined("volume") or row["id"] or row["directory"],
        "unreserved" if row["medium"] == Medium.DISK and not row["reserved"] else row["kind"],
        row["medium"] or "",
        format_bytes(size) if size else "",
        "" if used is None else format_bytes(used),
        row["state"] if used is None else usage_bar(used, size),
    )
    # A name must not be able to send the terminal control codes.
    return tuple(cell.encode("unicode_escape").decode() or "-" for cell in cells)


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
