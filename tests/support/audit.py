"""What `kubectl bulkhead audit` predicts for a pod."""

import json

import msgspec

from bulkhead.kubectl.gate_policy import NamespacePolicy, PolicySettings
from bulkhead.kubectl.installation import Release
from bulkhead.schema import Metadata, Pod


def audited(pod, namespace, settings=None, driver="bulkhead.csi"):
    """The ceiling of each volume that would be adopted in the namespace as it is."""
    policy = NamespacePolicy(driver, settings or PolicySettings(), msgspec.convert(namespace, Metadata))
    verdicts = policy.judge(msgspec.json.decode(json.dumps(pod), type=Pod), names_its_node="nodeName" in pod["spec"])
    return {verdict.volume: verdict.size for verdict in verdicts if policy.rules.mode and not verdict.why_not}


def release_of(csi_driver):
    metadata = csi_driver["metadata"]
    return msgspec.json.decode(metadata["annotations"][f"{metadata['name']}/release"], type=Release)
