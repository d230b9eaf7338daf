"""Whether the driver's mounts reach the node. One that does not would leave the pod a plain directory with no bound."""

import logging
from pathlib import Path

from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.errors import NotPossible
from bulkhead.linux import mount_table, mounts

log = logging.getLogger(__name__)

PROBE = "propagation-probe"


def reaches_the_node(directory: Path) -> bool:
    return mount_table.entry_under(directory).shared


def require_propagation(directory: Path) -> None:
    if not reaches_the_node(directory):
        raise _refusal(directory)


def require_propagation_from_container(directory: Path) -> None:
    """Make a trial mount in `directory`, and see that it arrives outside the container.

    Once one mount of a container is Bidirectional, runc 1.4 marks them all as shared, even those that it has cut off
    from the node. So the mount table does not tell.
    """
    probe = directory / PROBE
    try:
        probe.mkdir(exist_ok=True)
    except OSError as error:  # a full or failed disk must not keep the driver from starting
        log.warning("cannot check that mounts in %s reach the node: %s", directory, error)
        return
    if is_mountpoint(probe):  # a driver was killed here
        mounts.detach(probe)
    with mounts.detached("tmpfs", {}, ()) as trial:
        mounts.attach(trial, probe)
    try:
        # A mount that has copies elsewhere becomes their slave. One that has none becomes private.
        mounts.make_slave(probe)
        arrived = mount_table.entry_under(probe).slave
    finally:
        mounts.detach(probe)
        probe.rmdir()
    if not arrived:
        raise _refusal(directory)


def _refusal(directory: Path) -> NotPossible:
    return NotPossible(
        f"a mount in {directory} would not propagate to the node; mount that directory into the driver's container "
        "with mountPropagation Bidirectional (chart values kubeletDir and dataDir), "
        "and make it shared on the node with `mount --make-rshared`"
    )
