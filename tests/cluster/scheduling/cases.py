"""Volumes that the admission policies and the driver must judge alike."""

from dataclasses import dataclass

from tests.support.sizes import SIZE_CASES

BYTES = "csi.storage.k8s.io/size"
BOOLEANS = ["noexec", "crashSafe", "nosuid", "nodev", "reserve"]


@dataclass(frozen=True)
class Case:
    attributes: dict
    fs_type: str = ""
    fix: str | None = None  # what both refusals must offer; None if the volume is accepted

    def __str__(self):
        return f"{self.attributes!a:.200} fsType={self.fs_type!a}"


def good(attributes=(), fs_type="", **more):
    return Case(dict(attributes, **more), fs_type)


def bad(fix, attributes=(), fs_type="", **more):
    return Case(dict(attributes, **more), fs_type, fix)


def from_size_table(row):
    """Whether a node has room is not the policies' business, and CEL cannot escape other scripts as the driver does."""
    fix = row.offers[0] if row.code == "INVALID_ARGUMENT" else None
    return Case({row.key: row.value, "medium": row.medium}, fix=fix if row.value.isascii() else row.key)


def ignored_keys(count):
    return {f"storage.kubernetes.io/{number}": "" for number in range(count)}


SIZES = [
    *(good(size=size) for size in ["1.5Gi", ".5Gi", "5.Mi", "+64Mi", "0064Mi", "1.1Gi", "2000k", "1E7", "1.e7"]),
    *(good(size=size) for size in ["1048575.5", "1048577", "1e+07", "1000000000e-2", "\t\v\f 64Mi\r\n", "1.1Pi"]),
    good(size="1." + "0" * 31 + "1Mi"),
    good(size="4194303.999999999999Ki"),
    *(good(size=size) for size in ["1288490188800m", "1048575001m", "1048576000000u", "1073741824000000001n"]),
    good(size="4095001m", medium="Memory"),
    bad("write 4095000Mi", size="4095000m", medium="Memory"),
    bad("1048576 (1Mi)", size="1048575000m"),
    *(bad("such as 64Mi", size=size) for size in ["500u", "4095000000000n"]),
    bad('write "1288490189"', {BYTES: "1288490188800m"}),
    good(size="9223372036854771712"),
    good({BYTES: "9007199254736895"}),
    good({BYTES: "0" * 25 + "1048576"}),
    good({BYTES: " "}, size="64Mi"),
    good({BYTES: "67108864"}, size=""),
    good(size="300Mi", fs_type="xfs"),
    good(size="4096", medium="Memory"),
    good(medium="Memory"),
    bad("needs a size"),
    bad("needs a size", fs_type="xfs"),
    bad("keep one", {BYTES: "67108864"}, size="64Mi"),
    bad("1048576 (1Mi)", size="1048575"),
    bad("1048576 (1Mi)", size="1e-99"),
    bad("4096 (4Ki)", size="4095", medium="Memory"),
    bad("(300Mi), or use fsType ext4", size="314572799", fs_type="xfs"),
    *(bad("does not fit 64 bits", size=size) for size in ["9223372036854771713", "8Ei", "1e99", "9" * 32 + "Ei"]),
    *(bad("such as 64Mi", size=size) for size in ["-1Gi", "\u00a064Mi", "64Mi\u2028", "1e100", "Mi", ".", "1\n2"]),
    bad("such as 64Mi", size="1" * 33),
    bad("such as 64Mi", size="1e-999999999"),
    bad("write 64Ki", size="64K"),
    bad("write 64Mi", size="64 Mi"),
    bad("write 500Mi", size="500m"),
    bad("write 10Mi", size="10MiB"),
    bad("write 50G or 50Gi", size="50GB"),
    bad("write 2000k or 2000Ki", size="2,000 kb"),
    bad("write 1Gi", size="1gi"),
    bad("write 1.5Gi", size="1,5Gi"),
    bad("write 67108864", size="67108864 bytes"),
    bad('write "1610612736", or use the key size', {BYTES: "1.5Gi"}),
    bad('write "67108864"', {BYTES: "67_108_864"}),
    bad('write "8388608" (Helm', {BYTES: "8.388608e+06"}),
    bad('such as "1073741824"', {BYTES: "1e999999999"}),
]

MEDIA = [
    *(good(size="64Mi", medium=medium) for medium in ["", "Disk", "DISK", "memory", " mEmOrY\n"]),
    good(size="64Mi", fs_type="tmpfs"),
    good(size="64Mi", fs_type=" tmpfs ", medium="Memory"),
    good(size="1Gi", fs_type="xfs\n", medium="disk"),
    good(size="64Mi", fs_type="ext4"),
    good(size="64Mi", fs_type=" "),
    *(bad("Disk or Memory", size="64Mi", medium=medium) for medium in ["HugePages", "Dis\u212a", "Memory\u00a0"]),
    *(bad("ext4 or xfs", size="1Gi", fs_type=fs_type) for fs_type in ["btrfs", "XFS", "block", "x" * 5000]),
    bad("remove one of the two", size="64Mi", fs_type="tmpfs", medium="Disk"),
    bad("remove one of the two", size="1Gi", fs_type="xfs", medium="memory"),
]

OPTIONS = [
    good(size="64Mi", inodes="16", mode="1777", noexec="true", crashSafe="false", evictAt="90%"),
    good(size="1Gi", fs_type="xfs", inodes="", mode="", noexec="", crashSafe=" ", evictAt=""),
    good(size="1Mi", inodes="256"),
    good(size="4096", medium="Memory", inodes="256"),
    good(size="128Mi", medium="Memory", inodes="131072"),
    good(size="128Mi", reserve="false", inodes="131072"),
    *(good(size="64Mi", medium=medium, inodes=" max ") for medium in ["Disk", "Memory"]),
    good(medium="Memory", inodes="max"),
    bad("at most 131072", size="128Mi", medium="Memory", inodes="131073"),
    bad("one per 1Ki", size="128Mi", reserve="false", inodes="131073"),
    bad("one per 4Ki", size="128Mi", reserve="true", inodes="32769"),
    bad("use fsType ext4", size="1Gi", fs_type="xfs", inodes="max"),
    good(size="67104769", inodes="16384"),
    good(size="16Ti", inodes="2147483648"),
    good(medium="Memory", inodes="9" * 18, evictAt="1Ti"),
    bad("at most 256", size="1Mi", inodes="257"),
    bad("at most 16384", size="64Mi", inodes="16385"),
    bad("at most 2147483648", size="16Ti", inodes="2147483649"),
    *(bad("at least 16", size="64Mi", inodes=inodes) for inodes in ["15", "Max", "10k", "+16", "9" * 19]),
    bad("use fsType ext4", size="1Gi", fs_type="xfs", inodes="1000"),
    *(good(size="64Mi", mode=mode) for mode in ["000", "0770", "07777"]),
    *(bad('"0770"', size="64Mi", mode=mode) for mode in ["77", "0778", "17777", "0o777", "u+rwx"]),
    *(bad('"true" or "false"', {key: "False"}, size="64Mi") for key in BOOLEANS),
    *(good({key: value}, size="64Mi") for key in BOOLEANS for value in ["true", " false\n", ""]),
    *(good(size="1Gi", fs_type=fs_type, nosuid="false", nodev="false", owner="5") for fs_type in ["xfs", "tmpfs"]),
    *(good(size="64Mi", owner=owner) for owner in ["0", " 999:999 ", "0000000001:08", "4294967294:4294967294"]),
    *(
        bad('"999:999"', size="64Mi", owner=owner)
        for owner in ["postgres", "999:", ":999", "1:2:3", "-1", "1e3", "1.2"]
    ),
    *(bad('"999:999"', size="64Mi", owner=owner) for owner in ["4294967295", "1:4294967295", "9" * 30, "\u0661"]),
    good(size="4Ti", reserve="false", crashSafe="false", fs_type="ext4"),
    bad("at most 4Ti", size="4398046511105", reserve="false"),
    bad('"true" or "false"', size="64Mi", reserve="false\u00a0"),
    bad("remove it", size="64Mi", medium="Memory", reserve="false"),
    good(size="1Gi", fs_type="xfs", reserve="false"),
    good(size="1Gi", fs_type="xfs", reserve="true"),
    bad("remove it", size="64Mi", medium="Memory", crashSafe="true"),
    bad("remove it", size="1Gi", fs_type="xfs", crashSafe="false"),
    *(good(size="64Mi", evictAt=share) for share in ["100%", "100.000000%", "0.000001%", "4095.5", "64Mi", "1.5Mi"]),
    good(size="67104769", evictAt="64Mi"),
    *(bad("90%", size="64Mi", evictAt=share) for share in ["0%", "100.000001%", "90 %", "%", "90", "4095", "67108865"]),
    good(size="2Gi", evictAt="1288490188800m"),
    bad("90%", size="1Gi", evictAt="1288490188800m"),
    bad("write 10Mi", size="64Mi", evictAt="10m"),
    bad("such as 64Mi", size="64Mi", evictAt="1e999999999"),
    bad("write", medium="Memory", evictAt="1e99"),
]

IO_LIMITS = [
    *(good(size="64Mi", maxBandwidth=rate) for rate in ["64Ki", "65535.5", " 50Mi/s ", "1.5G", "1e8", ""]),
    *(good(size="1Gi", fs_type="xfs", maxIOPS=count) for count in ["10", " 0500\n", "999999999"]),
    *(bad("such as 50Mi", size="64Mi", maxBandwidth=rate) for rate in ["65535", "50", "0", "1Ki/s"]),
    bad("does not fit 64 bits", size="64Mi", maxBandwidth="8Ei"),
    bad("write 50M or 50Mi", size="64Mi", maxBandwidth="50MB/s"),
    bad("write 50Mi", size="64Mi", maxBandwidth="50m"),
    *(bad("such as 64Mi", size="64Mi", maxBandwidth=rate) for rate in ["/s", "50Mbps", "max", "-1Mi"]),
    *(bad('such as "500"', size="64Mi", maxIOPS=count) for count in ["9", "0", "1k", "1e3", "1000000000", "max"]),
    *(bad("remove it", {key: "1000000"}, size="64Mi", medium="Memory") for key in ["maxBandwidth", "maxIOPS"]),
    *(bad("use `maxBandwidth`", {key: "1Mi"}, size="64Mi") for key in ["bandwidth", "maxbandwidth", "bps"]),
    *(bad("use `maxIOPS`", {key: "100"}, size="64Mi") for key in ["iops", "maxIops"]),
]

KEYS = [
    good({"csi.storage.k8s.io/other": "x", "storage.kubernetes.io/other": "x" * 4096}, size="64Mi"),
    good({"csi.storage.k8s.io/pod.name": "x" * 5000, **ignored_keys(58)}, size="64Mi"),
    good(size="64Mi".center(4096)),
    bad("too many", ignored_keys(59), size="64Mi"),
    bad("at most 4096 bytes", size="64Mi".center(4097)),
    bad("at most 4096 bytes", {"storage.kubernetes.io/other": "\u00e9" * 2049}, size="64Mi"),
    *(bad("use `size`", {key: "64Mi"}) for key in ["sizeLimit", "capacity", "Size", "storage", " size"]),
    bad("use `csi.storage.k8s.io/size`", {"csi.storage.k8s.com/size": "67108864"}),
    bad("use `medium`", size="64Mi", type="Memory"),
    bad("use `inodes`", size="64Mi", inode="100"),
    bad("use `mode`", size="64Mi", Mode="0777"),
    bad("use `noexec`", size="64Mi", noExec="true"),
    bad("use `crashSafe`", size="64Mi", crashsafe="false"),
    bad("use `evictAt`", size="64Mi", evict_at="90%"),
    bad("use `nosuid`", size="64Mi", noSuid="false"),
    bad("use `nodev`", size="64Mi", noDev="false"),
    *(bad("use `owner`", {key: "999"}, size="64Mi") for key in ["Owner", "uid", "user", "chown"]),
    bad("use `reserve`", size="64Mi", reserved="false"),
    *(bad("use `fsType` beside `driver`", {key: "xfs"}, size="1Gi") for key in ["fsType", "csi.fsType", "fs_type"]),
    *(bad("use `readOnly` beside `driver`", {key: "true"}, size="1Gi") for key in ["readOnly", "csi.readOnly"]),
    *(bad("use one of", {key: ""}, size="64Mi") for key in ["", "zzz", 'a"\n\\b', "q" * 5000]),
]

CASES = [*map(from_size_table, SIZE_CASES), *SIZES, *MEDIA, *OPTIONS, *IO_LIMITS, *KEYS]

# Neither figure is a multiple of 4 KiB. Unreserved volumes are not allowed, as by default.
LIMITS = {"defaultDiskSize": "100M", "maxVolumeSize": "1G"}
CASES_UNDER_LIMITS = [
    good(),
    good({BYTES: ""}, size=" ", medium="disk"),
    good(medium="Memory"),
    good(inodes="24415", evictAt="100003840"),
    good(size="999997440"),
    good(size="300Mi", fs_type="xfs"),
    bad("(300Mi), or use fsType ext4", fs_type="xfs"),
    bad("at most 24415", inodes="24416"),
    bad("90%", evictAt="100003841"),
    bad("at most", size="999997441"),
    bad("at most", {BYTES: "1073741824"}),
    bad("at most", size="1Gi", medium="Memory"),
    bad("write 10Mi", size="10MiB"),
    good(reserve="true"),
    bad("unreserved.enabled", reserve="false"),
    bad("unreserved.enabled", size="64Mi", reserve=" false\n"),
]
