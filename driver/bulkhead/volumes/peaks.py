"""The most that each volume was seen to hold.

The peaks of a node share one file at the top of the data dir. They change often and losing them harms no volume, so
they stay out of the records, and out of the volumes' directories, which release 0.1.0 deletes only if it knows every
file in them.
"""

import json
import logging
import os
import threading
from collections.abc import Collection, Mapping
from pathlib import Path

from bulkhead.model import Peak, Usage

log = logging.getLogger(__name__)

_FILE, _DRAFT = "peaks.json", "peaks.draft"
_NONE = Peak(0, 0)


class Peaks:
    """By volume id. Any thread can note a reading, and that never waits for the disk."""

    def __init__(self, data_dir: Path) -> None:
        self._file, self._draft = data_dir / _FILE, data_dir / _DRAFT
        self._lock = threading.Lock()
        self._peaks = _load(self._file)
        self._saved = self._peaks.copy()

    def get(self, volume_id: str) -> Peak:
        return self._peaks.get(volume_id, _NONE)

    def note(self, readings: Mapping[str, Usage]) -> None:
        with self._lock:
            for volume_id, usage in readings.items():
                peak = self.get(volume_id)
                if usage.used > peak.used or usage.inodes_used > peak.inodes_used:
                    self._peaks[volume_id] = Peak(max(peak.used, usage.used), max(peak.inodes_used, usage.inodes_used))

    def ids(self) -> Collection[str]:
        return self._peaks.copy()

    def forget(self, volume_id: str) -> None:
        with self._lock:
            self._peaks.pop(volume_id, None)

    def save(self) -> None:
        """For one thread at a time. It is not synced, since that would make the node's other writers wait."""
        if (peaks := self._peaks.copy()) == self._saved:
            return
        self._draft.write_text(json.dumps({key: [peak.used, peak.inodes_used] for key, peak in peaks.items()}))
        os.replace(self._draft, self._file)
        self._saved = peaks


def _load(file: Path) -> dict[str, Peak]:
    try:
        return {key: Peak(int(used), int(inodes)) for key, (used, inodes) in json.loads(file.read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, AttributeError, OverflowError) as error:
        log.warning("Cannot read %s, so the volumes' peaks start afresh: %s", file, error)
        return {}
