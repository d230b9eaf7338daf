import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead.errors import InvalidRequest
from bulkhead.model import GIB, MIB, FsType, Spec
from bulkhead.volumes.request.attributes import parse_attributes

KEYS = ["csi.storage.k8s.io/size", "size", "medium", "inodes", "mode", "noexec", "crashSafe", "evictAt"]
KEYS += ["nosuid", "nodev", "owner", "reserve"]


def spec(attributes, fs_type=""):
    parsed = parse_attributes({"size": "1Gi", **attributes}, fs_type)
    parsed.check_against(parsed.size)
    return parsed.spec(parsed.size)


def test_the_defaults_are_those_of_a_disk_empty_dir():
    defaults = Spec(FsType.EXT4, GIB, 262144, mode=0o777, noexec=False, crash_safe=True, evict_at=None)
    assert spec({}) == spec(dict.fromkeys(KEYS[2:], " ")) == defaults


@pytest.mark.parametrize(
    ("attributes", "fs_type", "field", "value"),
    [
        ({"medium": " mEMORY "}, "", "fs_type", "tmpfs"),
        ({"medium": "disk"}, "xfs", "fs_type", "xfs"),
        ({}, "tmpfs", "fs_type", "tmpfs"),
        ({}, "xfs", "inodes", None),
        ({"inodes": "16"}, "", "inodes", 16),
        ({"inodes": "262144"}, "", "inodes", 262144),
        ({"inodes": "256", "size": "4Ki"}, "tmpfs", "inodes", 256),
        ({"inodes": "max"}, "", "inodes", 262144),
        ({"inodes": "max"}, "tmpfs", "inodes", 1048576),
        ({"inodes": "max", "reserve": "false"}, "", "inodes", 1048576),
        ({"inodes": "1048576"}, "tmpfs", "inodes", 1048576),
        ({}, "tmpfs", "inodes", 262144),
        ({"nosuid": "false"}, "", "nosuid", False),
        ({"nodev": " false "}, "xfs", "nodev", False),
        ({"owner": "999"}, "", "uid", 999),
        ({"owner": "999"}, "", "gid", 0),
        ({"owner": "0999:4294967294"}, "tmpfs", "gid", 4294967294),
        ({"reserve": "false"}, "xfs", "reserve", False),
        ({"reserve": "false", "size": "4Ti"}, "", "reserve", False),
        ({"size": "1288490188800m"}, "", "size", 1288491008),
        ({"size": "1288490188800000u"}, "", "size", 1288491008),
        ({"size": "1048576000000000n"}, "", "size", MIB),
        ({"size": "4096001m"}, "tmpfs", "size", 8192),
        ({"evictAt": "107374182400m"}, "", "evict_at", 107374183),
        ({"mode": "1777"}, "", "mode", 0o1777),
        ({"mode": "750"}, "", "mode", 0o750),
        ({"mode": "0000"}, "", "mode", 0),
        ({"noexec": "true"}, "", "noexec", True),
        ({"crashSafe": "false"}, "", "crash_safe", False),
        ({"evictAt": "87.5%"}, "", "evict_at", 896 * MIB),
        ({"evictAt": "100Mi"}, "tmpfs", "evict_at", 100 * MIB),
        ({"csi.storage.k8s.io/size": " "}, "", "size", GIB),
        ({"csi.storage.k8s.io/new": "x", "storage.kubernetes.io/new": "x"}, "", "size", GIB),
    ],
)
def test_an_attribute_takes_effect(attributes, fs_type, field, value):
    assert getattr(spec(attributes, fs_type), field) == value


@pytest.mark.parametrize(
    ("attributes", "fs_type", "message"),
    [
        ({"csi.storage.k8s.io/size": "1"}, "", "both set"),
        ({"medium": "HugePages"}, "", 'medium: "HugePages" is not a medium; write Disk or Memory'),
        ({"medium": "Dis\u212a"}, "", "is not a medium"),
        ({"medium": "Memory"}, "ext4", "contradicts medium Memory"),
        ({"medium": "Disk"}, "tmpfs", "contradicts medium Disk"),
        ({}, "btrfs", 'fsType: "btrfs" is not supported'),
        ({"inodes": "15"}, "", "at least 16"),
        ({"inodes": "1k"}, "", "at least 16"),
        ({"inodes": "262145"}, "", "at most 262144"),
        ({"inodes": "100"}, "xfs", "use fsType ext4"),
        ({"inodes": "1048577"}, "tmpfs", "one per 1Ki of a 1Gi volume; write at most 1048576"),
        ({"nodev": "no"}, "", 'write "true" or "false"'),
        *(({"owner": text}, "", '"999:999"') for text in ("postgres", "999:", ":999", "-1", "4294967295", "1.1")),
        ({"reserve": "false"}, "tmpfs", "only to Disk, not to Memory"),
        ({"reserve": "false", "size": "5Ti"}, "", "allows at most 4Ti, not 5Ti"),
        ({"size": "500m"}, "tmpfs", "write 500Mi"),
        ({"size": "1048574999m"}, "", "at least 1048576"),
        ({"size": "", "csi.storage.k8s.io/size": "1288490188800m"}, "", 'write "1288490189"'),
        ({"uid": "1"}, "", "use `owner`"),
        ({"mode": "888"}, "", "octal"),
        ({"mode": "17777"}, "", "octal"),
        ({"noexec": "yes"}, "", 'write "true" or "false"'),
        ({"crashSafe": "false"}, "xfs", "only to Disk with ext4"),
        ({"evictAt": "0%"}, "", "such as 90%"),
        ({"evictAt": "101%"}, "", "such as 90%"),
        ({"evictAt": "90"}, "", "counts bytes"),
        ({"evictAt": "2Gi"}, "", "could never be reached"),
        ({"Size": "1Gi"}, "", "use `size`"),
        ({"capacity": "1Gi"}, "", "use `size`"),
        ({"crashsafe": "true"}, "", "use `crashSafe`"),
        ({"fsType": "xfs"}, "", "use `fsType` beside `driver`"),
        ({"csi.fsType": "xfs"}, "", "use `fsType` beside `driver`"),
        ({"readOnly": "true"}, "", "use `readOnly` beside `driver`"),
        ({"zzz": ""}, "", "use one of csi.storage.k8s.io/size, size, medium"),
        ({"mode": "\u00e9" * 2049}, "", "at most 4096 bytes"),
        ({f"storage.kubernetes.io/{number}": "" for number in range(64)}, "", "65 attributes are too many"),
    ],
)
def test_a_bad_attribute_is_refused_with_its_fix(attributes, fs_type, message):
    with pytest.raises(InvalidRequest, match=re.escape(message)):
        spec(attributes, fs_type)


def test_limits_shrink_with_a_memory_volume_that_is_cut_down():
    cut = parse_attributes({"size": "1Gi", "inodes": "262144", "evictAt": "512Mi"}, "tmpfs").spec(8 * MIB)
    assert (cut.inodes, cut.evict_at) == (8192, 8 * MIB)


values = st.text(max_size=8) | st.sampled_from(["1Gi", "4096", "777", "true", "Memory", "50%", ""])


@given(st.dictionaries(st.sampled_from(KEYS) | st.text(max_size=8), values, max_size=3), values)
def test_any_attributes_are_refused_or_give_a_bounded_volume(attributes, fs_type):
    with contextlib.suppress(InvalidRequest):
        parsed = parse_attributes(attributes, fs_type)
        made = parsed.spec(parsed.size or GIB)
        assert made.size >= 4096
        assert made.inodes >= 16
        assert 0 <= made.mode <= 0o7777
