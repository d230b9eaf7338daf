"""A namespace's largest size, and the warnings about its labels and annotations."""

import pytest

from tests.cluster.harness.admission import admitted, collection, denial, dry_run
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import claim, ephemeral, inline
from tests.cluster.harness.workloads import KINDS, workload
from tests.cluster.scheduling.admission import OPT_OUT_LABEL, SCHEDULING_VALUES, policies_only
from tests.support.adoption import (
    ADOPT,
    DEFAULT_SIZE,
    HEADROOM,
    MALFORMED,
    MALFORMED_HEADROOMS,
    MAX_SIZE,
    empty_dir,
    pod,
)

CHART_VALUES = SCHEDULING_VALUES

CLASS = "bulkhead-claiming-disk"
ABOVE = "is above the namespace's bulkhead.csi/max-size; ask for at most 1G"


@pytest.fixture(scope="module")
def limited(adopting, namespace_with):
    """It adopts nothing, and is not counted, so no other policy refuses in this one's place."""
    return namespace_with(labels={OPT_OUT_LABEL: "true"}, annotations={MAX_SIZE: " 1G "})


@pytest.fixture(scope="module")
def claiming(driver, namespace_with):
    namespace = namespace_with(annotations={"claiming.csi/max-size": "1Gi"})
    values = {"claims": {"enabled": True}, "defaultDiskSize": "2Gi", "adopt": {"enabled": False}}
    with policies_only(namespace, driver, "claiming", values):
        eventually(lambda: denial(dry_run(namespace, claim(CLASS, "2Gi"))), "the policy to be in force", interval=0.1)
        yield namespace


def patch(namespace, manifest, change, query="?dryRun=All"):
    path = f"{collection(namespace, manifest)}/{manifest['metadata']['name']}{query}"
    return namespace.cluster.request("PATCH", path, change, content_type="application/merge-patch+json")


@pytest.mark.parametrize("kind", KINDS)
def test_a_larger_volume_is_refused_at_apply(limited, kind):
    admitted(limited, workload(kind, inline(size="1G")))
    assert denial(dry_run(limited, workload(kind, inline(size="1Gi")))) == f'volume "scratch": size: "1Gi" {ABOVE}'


@pytest.mark.parametrize(
    "source",
    [
        inline({"csi.storage.k8s.io/size": "1073741824"}),
        inline(size=" 1Gi\n", reserve="false"),
        inline(size="1288490188800m"),
        inline(size="1Gi", medium="Memory"),
        inline(size="7Ei", fs_type="xfs"),
    ],
    ids=str,
)
def test_so_is_every_other_form_of_one(limited, source):
    assert ABOVE in denial(dry_run(limited, pod({"small": inline(size="1Mi"), "large": source})))


def test_a_pod_too_large_to_read_does_not_get_past_the_limit(limited):
    others = {f"v{number}": empty_dir() for number in range(1001)}
    assert "at most 1000" in denial(dry_run(limited, pod(others | {"large": inline(size="1Gi")})))
    costly = {f"v{number}": inline(size="1Mi".center(4096), medium=" " * 4096) for number in range(300)}
    assert "cost" in denial(dry_run(limited, pod(costly | {"large": inline(size="1Gi")})))
    admitted(limited, pod(others))


def test_a_malformed_limit_refuses_nothing(adopting, namespace_with):
    admitted(namespace_with(annotations={MAX_SIZE: "1GB"}), pod({"large": inline(size="1Ti")}))


def test_a_workload_that_is_older_than_the_limit_can_still_be_changed(adopting, namespace):
    old = workload("Deployment", inline(size="2Gi"))
    namespace.apply(old)
    namespace.cluster.kubectl("annotate", "namespace", namespace.name, f"{MAX_SIZE}=1G")
    eventually(lambda: denial(dry_run(namespace, workload("Pod", inline(size="2Gi")))), "the limit to count")
    assert patch(namespace, old, {"spec": {"paused": True}}).status == 200
    assert ABOVE in denial(patch(namespace, old, workload("Deployment", inline(size="3Gi"))))


def test_the_charts_default_size_is_held_to_the_limit(claiming):
    assert 'the default size "2Gi" is above' in denial(dry_run(claiming, pod({"v": inline(driver="claiming.csi")})))


def test_claims_of_the_charts_classes_and_their_templates_are_held_to_the_limit(claiming):
    def forms(size, storage_class=CLASS):
        stateful = workload("StatefulSet", empty_dir())
        stateful["spec"]["volumeClaimTemplates"] = [claim(storage_class, size)]
        return [
            claim(storage_class, size),
            stateful,
            *(workload(kind, ephemeral(storage_class, size)) for kind in KINDS),
        ]

    for manifest in forms("1Gi") + forms("2Gi", storage_class="standard"):
        admitted(claiming, manifest)
    for manifest in forms("1025Mi"):
        assert denial(dry_run(claiming, manifest)).startswith("a claim for 1025Mi is above the namespace's")


def test_a_claim_cannot_get_past_the_limit_by_naming_its_class_late_or_in_the_old_way(claiming):
    classless = claim(None, "2Gi")
    old_way = {"name": "old", "annotations": {"volume.beta.kubernetes.io/storage-class": CLASS}}
    assert "2Gi is above" in denial(dry_run(claiming, classless | {"metadata": old_way}))
    claiming.apply(classless)
    assert "2Gi is above" in denial(patch(claiming, classless, claim(CLASS, "2Gi")))


def warnings_about(namespace, **metadata):
    path = f"/api/v1/namespaces/{namespace.name}?dryRun=All"
    reply = namespace.cluster.request(
        "PATCH", path, {"metadata": metadata}, content_type="application/merge-patch+json"
    )
    assert reply.status == 200, reply.text
    return reply.warnings.replace('\\"', '"')


@pytest.mark.parametrize(
    ("metadata", "warning"),
    [
        ({"labels": {ADOPT: "true"}}, 'bulkhead.csi/adopt: "true" adopts nothing; write all, sized or whole-pod'),
        ({"annotations": {ADOPT: "all"}}, "make it a label"),
        ({"labels": {MAX_SIZE: "1Gi"}}, "make it an annotation"),
        ({"annotations": {DEFAULT_SIZE: "10GB"}}, "write 10G or 10Gi"),
        ({"annotations": {MAX_SIZE: "500m"}}, "write 500Mi"),
        ({"annotations": {MAX_SIZE: "10"}}, "bulkhead.csi/max-size is below 1Mi"),
        *(({"annotations": {DEFAULT_SIZE: text}}, "default-size is ignored") for text in MALFORMED if text),
        ({"labels": {HEADROOM: "0"}}, "make it an annotation"),
        *(({"annotations": {HEADROOM: text}}, "headroom is ignored; write") for text in MALFORMED_HEADROOMS),
    ],
    ids=str,
)
def test_a_slip_in_a_namespace_gets_a_warning_with_the_fix(adopting, metadata, warning):
    assert warning in warnings_about(adopting, **metadata)


def test_a_sound_namespace_gets_none(adopting):
    assert warnings_about(adopting, labels={ADOPT: "sized"}, annotations={DEFAULT_SIZE: " 1.5Gi", MAX_SIZE: ""}) == ""
    for text in ("", "0", "0Gi", "0%", " 12.5 % ", "4Ki"):
        assert warnings_about(adopting, annotations={HEADROOM: text}) == ""


def test_a_label_for_a_release_that_adopts_nothing_gets_a_warning(claiming):
    assert "adopt.enabled is off" in warnings_about(claiming, labels={"claiming.csi/adopt": "all"})
