"""`bulkhead volumes`: this node's volumes. It only reads, so it works beside a running driver."""

import json
from collections.abc import Sequence
from typing import Any

from bulkhead.backends.volume import StoredVolume, Volume
from bulkhead.cli.inspection import Inspection
from bulkhead.cli.settings import Settings
from bulkhead.errors import NotFound
from bulkhead.model import Usage
from bulkhead.quantity import format_bytes
from bulkhead.report import kind_shown
from bulkhead.volumes.lifecycle import is_held

_BAR_WIDTH = 20
_HEADINGS = ("NAMESPACE", "POD", "VOLUME", "KIND", "MEDIUM", "SIZE", "USED", "USAGE")


def execute(settings: Settings) -> int:
    data_dir = settings.data_dir
    if not data_dir.is_dir():
        raise NotFound(f"{data_dir} does not exist; give the driver's --kubelet-dir or --data-dir")
    node = Inspection(settings, data_dir)
    usage = {sample.record.id: sample.usage for sample in node.sampler.snapshot(max_age=0)}
    volumes = [each for each in node.store.all() if not (isinstance(each, Volume) and each.record.is_gate)]
    rows = [_describe(it, usage.get(it.record.id) if isinstance(it, Volume) else None) for it in volumes]
    rows.sort(key=_cells)
    print(json.dumps(rows, indent=2) if settings.output == "json" else _table([_HEADINGS, *map(_cells, rows)]))
    return 0


def usage_bar(used: int, size: int) -> str:
    filled = used * _BAR_WIDTH // size
    return f"[{'#' * filled}{'.' * (_BAR_WIDTH - filled)}] {used * 100 // size:3}%"


def _describe(volume: StoredVolume, usage: Usage | None) -> dict[str, Any]:
    record = volume.record if isinstance(volume, Volume) else None
    layer = record.layer if record else None
    return {
        "id": record and record.id,
        "kind": volume.kind,
        "state": _state(volume, usage),
        "directory": str(volume.directory.path),
        "medium": record and record.spec.medium,
        "fsType": record and record.spec.fs_type,
        "sizeBytes": record and record.spec.size,
        "chargeBytes": record and record.charge,
        "reserved": record and record.charge > 0,
        "adopted": record and record.adopted is not None,
        "occupiedBytes": volume.occupied,
        "usedBytes": usage and usage.used,
        "availableBytes": usage and usage.available,
        "inodes": usage and usage.inodes,
        "inodesUsed": usage and usage.inodes_used,
        "layer": layer
        and {
            "namespace": layer.pod.namespace,
            "pod": layer.pod.name,
            "container": layer.container,
            "containerId": layer.container_id or None,
        },
        "publications": [
            {
                "namespace": each.pod and each.pod.namespace,
                "pod": each.pod and each.pod.name,
                "volume": each.name or None,
                "target": each.target,
                "readOnly": each.read_only,
            }
            for each in (record.publications if record else ())
        ],
    }


def _state(volume: StoredVolume, usage: Usage | None) -> str:
    if volume.pending:
        return "held" if is_held(volume) else "pending"
    if isinstance(volume, Volume) and (layer := volume.record.layer) and not volume.record.is_reported:
        return layer.stage
    return "damaged" if not isinstance(volume, Volume) else "ready" if usage else "unmounted"


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    def joined(field: str) -> str:
        return ",".join(dict.fromkeys(each[field] for each in row["publications"] if each[field]))

    size, used = row["sizeBytes"], row["usedBytes"]
    layer = row["layer"] or {}
    cells = (
        layer.get("namespace") or joined("namespace"),
        layer.get("pod") or joined("pod"),
        layer.get("container") or joined("volume") or row["id"] or row["directory"],
        kind_shown(row["kind"], row["medium"], reserved=row["reserved"], adopted=row["adopted"]),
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
