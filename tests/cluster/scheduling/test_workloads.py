"""Bad volumes are refused in a workload's template, but an old one does not stand in the way of other changes."""

import pytest

from tests.cluster.harness.admission import admitted, collection, denial, dry_run
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline
from tests.cluster.harness.workloads import KINDS, TEMPLATED, workload
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, policies_only

CHART_VALUES = SCHEDULING_VALUES

LATE_DRIVER = "late.csi"
FINALIZER = "bulkhead-test/hold"


def pod_spec(kind):
    return {"Pod": "/spec", "CronJob": "/spec/jobTemplate/spec/template/spec"}.get(kind, "/spec/template/spec")


@pytest.fixture(scope="module")
def change_old(policed, driver):
    """Tries a JSON patch on an object whose bad volume is older than the policy."""
    paths = {}

    def patch(kind, op, path, value=None, *, query="?dryRun=All"):
        body = [{"op": op, "path": path, "value": value}]
        return policed.cluster.request("PATCH", paths[kind] + query, body, content_type="application/json-patch+json")

    for kind in KINDS:
        manifest = workload(kind, inline(size="10MiB", driver=LATE_DRIVER))
        manifest["metadata"]["finalizers"] = [FINALIZER]
        reply = policed.cluster.request("POST", collection(policed, manifest), manifest)
        assert reply.status == 201, reply.text
        paths[kind] = f"{collection(policed, manifest)}/app"
    try:
        with policies_only(policed, driver, "late", {}):
            yield patch
    finally:
        for kind in KINDS:
            patch(kind, "remove", "/metadata/finalizers", query="")


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_volume_is_refused_with_the_fix(policed, kind):
    good, bad = (workload(kind, inline(size=size)) | {"metadata": {"name": "new"}} for size in ("10Mi", "10MiB"))
    admitted(policed, good)
    message = 'volume "scratch": size: "10MiB" is not a Kubernetes quantity of bytes; write 10Mi'
    assert denial(dry_run(policed, bad)) == message


def test_kubectl_apply_shows_the_fix(policed):
    done = policed.apply(workload("Deployment", inline(sizeLimit="1Gi")) | {"metadata": {"name": "new"}}, check=False)
    assert done.returncode != 0
    assert 'unknown attribute "sizeLimit"; use `size`' in done.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_an_old_bad_volume_does_not_hold_a_finalizer(change_old, kind):
    reply = change_old(kind, "remove", "/metadata/finalizers")
    assert reply.status == 200, reply.text


# A Job's template cannot be changed.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "Job"])
def test_an_old_bad_volume_does_not_stop_a_new_image(change_old, kind):
    reply = change_old(kind, "replace", f"{pod_spec(kind)}/containers/0/image", "app:2")
    assert reply.status == 200, reply.text


@pytest.mark.parametrize("kind", [kind for kind in TEMPLATED if kind != "Job"])
def test_an_update_is_checked_when_it_changes_one_of_the_drivers_volumes(change_old, kind):
    volumes = f"{pod_spec(kind)}/volumes"
    assert change_old(kind, "add", f"{volumes}/-", {"name": "cache", "emptyDir": {}}).status == 200
    assert change_old(kind, "replace", f"{volumes}/0/csi/volumeAttributes/size", "10Mi").status == 200
    assert "write 20Mi" in denial(change_old(kind, "replace", f"{volumes}/0/csi/volumeAttributes/size", "20MiB"))


@pytest.mark.parametrize("kind", KINDS)
def test_evict_at_gets_a_warning_where_it_would_evict_nothing(policed, kind):
    def warnings(**attributes):
        reply = dry_run(policed, workload(kind, inline(size="8Mi", **attributes)) | {"metadata": {"name": "new"}})
        assert reply.status == 201, reply.text
        return reply.warnings

    warning = eventually(lambda: warnings(evictAt="90%"), "the policy to be in force")
    assert "evictAt only gives an event, because the chart's value eviction is warn" in warning
    assert "eviction=enforce" in warning
    assert warnings() == warnings(evictAt=" ") == ""
