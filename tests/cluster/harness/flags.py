"""Pods that see volumes in every way that changes their mount flags."""

from tests.cluster.harness.pods import inline

KINDS = {
    "memory": lambda **attributes: inline(size="8Mi", medium="Memory", **attributes),
    "ext4": lambda **attributes: inline(size="8Mi", **attributes),
    "unreserved": lambda **attributes: inline(size="8Mi", reserve="false", **attributes),
    "xfs": lambda **attributes: inline(size="300Mi", fs_type="xfs", **attributes),
}
VIEWS = {
    "whole": {},
    "part": {"subPath": "part"},
    "read-only": {"readOnly": True},
    "read-only-part": {"subPath": "part", "readOnly": True},
}


def viewer(namespace, name, volumes, views=VIEWS, **fields):
    """A pod with each view of each volume at /<view>/<volume>. `views_that_run_a_program` needs the view `whole`."""
    mounts = [{"name": each, "mountPath": f"/{view}/{each}", **VIEWS[view]} for each in volumes for view in views]
    return namespace.create_pod(name, volumes, container={"volumeMounts": mounts}, **fields)


def flags_seen(pod):
    """Those of nosuid, nodev and noexec that each view has, by (view, volume)."""
    rows = (line.split() for line in pod.sh("cat /proc/mounts").splitlines())
    found = {tuple(path.split("/")[1:]): set(options.split(",")) for _, path, _, options, *_ in rows}
    return {place: flags & {"nosuid", "nodev", "noexec"} for place, flags in found.items() if place[0] in VIEWS}


def views_that_run_a_program(pod):
    """By (view, volume). In each of the others the kernel must have refused to."""
    pod.sh("for v in /whole/*; do mkdir -p $v/part; cp /bin/busybox $v/echo; cp /bin/busybox $v/part/echo; done")
    places = list(flags_seen(pod))
    outcomes = pod.sh("; ".join(f"/{view}/{volume}/echo ran 2>&1 || true" for view, volume in places)).splitlines()
    assert all(each == "ran" or each.endswith("Permission denied") for each in outcomes), outcomes
    return {place for place, outcome in zip(places, outcomes, strict=True) if outcome == "ran"}
