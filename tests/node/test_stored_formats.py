"""Data dirs as each format was first written. Never change a sample: add one for each new format."""

import json
import lzma
import os
from pathlib import Path

import pytest

from bulkhead.rpc.generated import csi_pb2 as csi
from bulkhead.volumes.store import record as records
from tests.node.kubelet import MIB, Mode, capability
from tests.node.workload import available, run

pytestmark = pytest.mark.kernel

SAMPLES = Path(__file__).with_name("stored")
SIZE, EPHEMERAL = "csi.storage.k8s.io/size", "csi.storage.k8s.io/ephemeral"

# How each volume of each sample was asked for. The claim of format 2 has since grown from 300Mi.
ATTRIBUTES = {
    "format-1": {
        ("inline", "ext4"): {EPHEMERAL: "true", SIZE: "8388608", "evictAt": "90%"},
        ("inline", "xfs"): {EPHEMERAL: "true", SIZE: "314572800"},
        ("inline", "tmpfs"): {EPHEMERAL: "true", SIZE: "8388608", "noexec": "true", "mode": "1777"},
        ("claim", "ext4"): {},
    },
    "format-2": {
        ("inline", "ext4"): {EPHEMERAL: "true", SIZE: "67108864", "inodes": "max"}
        | dict.fromkeys(["reserve", "nosuid", "nodev"], "false"),
        ("inline", "tmpfs"): {EPHEMERAL: "true", SIZE: "8388608", "owner": "1000:2000", "mode": "0750"},
        ("claim", "xfs"): {},
    },
    "format-3": {("inline", "xfs"): {EPHEMERAL: "true", SIZE: "314572800", "reserve": "false"}},
}
# The MiB that are reserved, the sector size, and the mode and owner of the Memory volume's root.
FIGURES = {
    "format-1": (16 + 396 + 16, 4096, 0o1777, 0),
    "format-2": (496, 512, 0o750, 1000),
    "format-3": (0, 512, 0, 0),
}


def unpack(sample, driver):
    for record in sample.glob("*/*/record.json"):
        home = driver.data_dir / record.parent.relative_to(sample)
        home.mkdir(parents=True)
        (home / record.name).write_text(record.read_text().replace("/var/lib/kubelet", str(driver.kubelet_dir)))
        if record.with_name("image.xz").exists():
            with lzma.open(record.with_name("image.xz")) as packed, open(home / "image", "wb") as image:
                while chunk := packed.read(MIB):
                    image.seek(len(chunk), os.SEEK_CUR) if chunk == bytes(len(chunk)) else image.write(chunk)
                image.truncate()
        stored = json.loads((home / record.name).read_text())
        Path(stored["publications"][0]["target"]).parent.mkdir(parents=True)
        yield stored


@pytest.mark.dealt
@pytest.mark.xfs
@pytest.mark.parametrize("sample", [SAMPLES / name for name in ATTRIBUTES], ids=lambda path: path.name)
def test_every_stored_volume_opens_whole(make_driver, sample):
    driver = make_driver("--controller")
    volumes = list(unpack(sample, driver))
    attributes, (reserved, sector, mode, owner) = ATTRIBUTES[sample.name], FIGURES[sample.name]
    assert len(volumes) == len(attributes)
    driver.start()
    assert driver.metric("bulkhead_disk_reserved_bytes") == reserved * MIB
    for stored in volumes:
        (publication,), fs_type, size = stored["publications"], stored["spec"]["fs_type"], stored["spec"]["size"]
        target = Path(publication["target"])
        request = csi.NodePublishVolumeRequest(
            volume_id=stored["id"],
            target_path=str(target),
            volume_capability=capability(fs_type, Mode.SINGLE_NODE_MULTI_WRITER, publication["flags"]),
            volume_context=attributes[stored["kind"], fs_type],
        )
        driver.client.node.NodePublishVolume(request)
        if fs_type == "tmpfs":
            assert (available(target), target.stat().st_mode & 0o7777, target.stat().st_uid) == (size, mode, owner)
        else:
            assert (target / "file").read_text() == f"written by format {stored['format']}\n"
            assert available(target) == size - 4096
    assert {run("blockdev", "--getss", device.path) for device in driver.loop_devices()} == {f"{sector}\n"}


@pytest.mark.xfs
def test_a_stored_gate_brings_its_empty_dir_back_with_no_api(make_driver):
    driver = make_driver()
    (gate,) = (each for each in list(unpack(SAMPLES / "format-3-adopted", driver)) if "covers" in each)
    target = Path(gate["publications"][0]["target"])
    for path in ("volumes/kubernetes.io~empty-dir/cache", "plugins/kubernetes.io~empty-dir/cache/ready"):
        (target.parents[3] / path).mkdir(parents=True)
    request = csi.NodePublishVolumeRequest(
        volume_id=gate["id"],
        target_path=str(target),
        volume_capability=capability(),
        volume_context={EPHEMERAL: "true"},
    )
    driver.start().client.node.NodePublishVolume(request)
    cache = target.parents[2] / "kubernetes.io~empty-dir/cache"
    assert ((cache / "file").read_text(), available(cache)) == ("written by format 3\n", 300 * MIB - 4096)


def test_records_are_still_written_as_the_samples_were():
    written = list(SAMPLES.glob("*/*/*/record.json"))
    assert written
    for record in written:
        assert json.loads(records.encode(records.decode(record.read_bytes()))) == json.loads(record.read_text())
