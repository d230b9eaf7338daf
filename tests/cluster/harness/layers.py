"""What the tests and the benchmark of writable layers share."""

import json

from tests.cluster.harness.admission import admitted
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import pod_manifest
from tests.support.adoption import gate_in

LAYERS_VALUES = {"layers": {"enabled": True}}

# For the image `packages`.
INSTALL = "DEBIAN_FRONTEND=noninteractive dpkg --install /packages/*.deb >/dev/null 2>&1"
BUILD = """
mkdir -p /build; cd /build; cp /usr/share/doc/zlib1g-dev/examples/* .; gunzip --force *.gz 2>/dev/null || :
for program in enough example fitblk gun gzappend gzjoin minigzip zpipe; do gcc -O2 -w -o $program $program.c -lz; done
"""


def wait_until_whole_pod(namespace):
    eventually(lambda: gate_in(admitted(namespace, pod_manifest("probe"))), "a gate for every pod", interval=0.1)


def records(lab):
    """Those of the layers in the node's data dir."""
    found = []
    for path in (lab.root / "var/lib/kubelet/bulkhead/layers").glob("*/record.json"):
        try:
            found.append(json.loads(path.read_text()))
        except FileNotFoundError:
            continue
    return found


def traces(lab):
    """All that layers have on the node: directories, mounts and loop devices."""
    directories = [each.name for each in (lab.root / "var/lib/kubelet/bulkhead/layers").glob("*")]
    mounts = [each for each in lab.mounts() if "/bulkhead/layers/" in each or "overlayfs/snapshots/" in each]
    devices = lab.sh("cat /sys/block/loop*/loop/backing_file 2>/dev/null | grep kubelet/bulkhead/layers/ || :")
    return directories + mounts + devices.splitlines()
