"""What the chart's default does about a pod that `eviction=enforce` would evict."""

from tests.cluster.harness.pods import IDLE, inline


def test_by_default_a_pod_above_its_limit_is_only_warned(namespace, driver):
    pod = namespace.create_pod(
        "above",
        {"scratch": inline(size="16Mi")},
        script=f"dd if=/dev/zero of=/scratch/f bs=1M count=12; {IDLE}",
        container={"resources": {"limits": {"ephemeral-storage": "8Mi"}}},
    )
    message = pod.wait_for_event("EvictionSkipped")["message"]
    assert "above its ephemeral-storage limit of 8Mi. It stays because eviction is set to warn." in message
    assert "deletionTimestamp" not in pod.wait_running().get()["metadata"]
    assert driver.metric("bulkhead_evictions_total") == 0
