"""Memory volumes: a tmpfs with a byte and an inode cap."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from bulkhead.backends.interface import Home, ReadyMount, with_group
from bulkhead.linux import mounts
from bulkhead.model import Spec, Volume

OWN_INODES = 1  # the root


class Memory:
    def footprint(self, spec: Spec) -> int:
        return 0

    def allocate(self, home: Home, spec: Spec) -> None:
        """Pages are taken as they are written, and charged to the writer."""

    @contextmanager
    def create(self, home: Home, volume: Volume, flags: Collection[str]) -> Iterator[ReadyMount]:
        spec = volume.spec
        if spec.size <= 0 or not spec.inodes:
            raise ValueError("tmpfs reads a cap of 0 as no cap")
        options = {
            "source": home.label,
            "size": str(spec.size),
            "nr_inodes": str(spec.inodes + OWN_INODES),
            "mode": f"{with_group(spec.mode, volume.group):o}",
        }
        if volume.group is not None:
            options["gid"] = str(volume.group)
        with mounts.detached("tmpfs", options, flags, if_known=["noswap"]) as mount:
            yield ReadyMount(mount)

    reopen = create
