"""Moving an image's VOLUMEs into the container's layer.

containerd binds each from a directory of its own, into which it has copied the first contents. The container gets
another mount instead. That lies beside the overlay's upper directory, so kubelet does not count it, as before.
"""

import os
import re
import shutil
from collections import Counter
from pathlib import Path

from bulkhead.errors import Unavailable
from bulkhead.linux import programs
from bulkhead.model import BLOCK, MIB
from bulkhead.runtime.generated import nri_pb2 as nri
from bulkhead.volumes.snapshot_dir import make_like

MOST_MOVED = 32  # an image can declare thousands, and the node waits for each

# The node waits while first contents are copied, and they take from the layer's room. Larger ones stay where they are.
_MOST_COPIED, _MOST_COPIED_FILES, _LARGEST_COPIED_SHARE = 8 * MIB, 256, 1 / 16
_COPY_TIMEOUT = 10


def left_to_containerd(container: nri.Container) -> list[nri.Mount]:
    """The container's VOLUMEs that are not in its layer."""
    pattern = re.compile(rb"/containers/%b/volumes/[0-9a-f]+$" % re.escape(container.id.encode()))
    return [mount for mount in container.mounts if pattern.search(mount.source)]


def move(container: nri.Container, origin: Path, snapshot: Path) -> list[nri.Mount]:
    """Return the mounts that replace those from `origin`. The layer is on `snapshot`. The call can be repeated."""
    # Of two mounts with one destination, the runtime would replace the wrong one, or refuse the container.
    destinations = Counter(os.path.normpath(each.destination) for each in container.mounts)
    volumes = [it for it in left_to_containerd(container) if destinations[os.path.normpath(it.destination)] == 1]
    volumes, room = volumes[:MOST_MOVED], shutil.disk_usage(snapshot).free
    is_remapped = any(each.type == "user" for each in container.linux.namespaces)
    allowance, moved = min(_MOST_COPIED, int(room * _LARGEST_COPIED_SHARE)) // max(1, len(volumes)), []
    for mount in volumes:
        source = origin / os.fsdecode(os.path.basename(mount.source))
        place = snapshot / f"volume-{source.name}"
        if _is_small(source, allowance):
            _copy(source, place)
            # NRI cannot pass on the mount's id mappings. With this option it gets the container's own.
            options = dict.fromkeys([*mount.options, *([b"idmap"] if is_remapped else [])])
            moved.append(nri.Mount(destination=mount.destination, type=b"bind", source=bytes(place), options=options))
        elif not is_remapped:
            moved.append(_overlay(mount, source, place))
    return moved


def _is_small(directory: Path, allowance: int) -> bool:
    waiting, files, size = [str(directory)], 0, 0
    while waiting:
        with os.scandir(waiting.pop()) as children:
            for child in children:
                files, size = files + 1, size + max(BLOCK, child.stat(follow_symlinks=False).st_size)
                if files > _MOST_COPIED_FILES or size > allowance:
                    return False
                if child.is_dir(follow_symlinks=False):
                    waiting.append(child.path)
    return True


def _copy(source: Path, place: Path) -> None:
    command = [programs.locate("cp", "coreutils"), "--archive", "--no-target-directory", str(source), str(place)]
    if (outcome := programs.run(command, timeout=_COPY_TIMEOUT)).status:
        raise Unavailable(f"a VOLUME of its image could not be copied (exit status {outcome.status})")


def _overlay(mount: nri.Mount, source: Path, place: Path) -> nri.Mount:
    """The container reads the first contents where they are, and writes to the layer."""
    place.mkdir(0o700, exist_ok=True)
    make_like(source, place / "upper")
    (place / "work").mkdir(0o700, exist_ok=True)
    directories = {"lowerdir": source, "upperdir": place / "upper", "workdir": place / "work"}
    options = [os.fsencode(f"{key}={path}") for key, path in directories.items()]
    return nri.Mount(destination=mount.destination, type=b"overlay", source=b"overlay", options=options)
