"""The file that keeps the most that each volume was seen to hold.

The peaks of a node share one file at the top of the data dir. They change often and losing them harms no volume, so
they stay out of the records, and out of the volumes' directories, which release 0.1.0 deletes only if it knows every
file in them.
"""

import json
import logging
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import Unavailable
from bulkhead.model import Peak

log = logging.getLogger(__name__)

_FILE, _DRAFT = "peaks.json", "peaks.draft"
_WRITE_TIMEOUT = 2


class PeaksFile:
    """Peaks are by volume id."""

    def __init__(self, data_dir: Path) -> None:
        self._file, self._draft = data_dir / _FILE, data_dir / _DRAFT
        self._timeouts = Timeouts(_WRITE_TIMEOUT)
        self._writing = threading.Lock()
        self._saved: Mapping[str, Peak] = {}

    def load(self) -> Mapping[str, Peak]:
        try:
            stored = json.loads(self._file.read_bytes())
            self._saved = {volume_id: Peak(int(used), int(inodes)) for volume_id, (used, inodes) in stored.items()}
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError, AttributeError, OverflowError) as error:
            log.warning("Cannot read %s, so the volumes' peaks start afresh: %s", self._file, error)
        return self._saved

    def save(self, peaks: Mapping[str, Peak]) -> None:
        """Gives up in silence while the disk is full, frozen or broken, which other checks report."""
        if peaks != self._saved:
            with suppress(OSError, Unavailable):
                self._timeouts.run("peaks", lambda: self._write(peaks), "the data dir")

    def _write(self, peaks: Mapping[str, Peak]) -> None:
        """It is not synced, since that would make the node's other writers wait."""
        with self._writing:
            self._draft.write_text(json.dumps({key: [peak.used, peak.inodes_used] for key, peak in peaks.items()}))
            os.replace(self._draft, self._file)
            self._saved = peaks
