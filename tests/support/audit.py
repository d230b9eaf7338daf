"""What `kubectl bulkhead audit` predicts for a pod, in a form that compares with what admission made of it."""

import json

import msgspec

from bulkhead.kube.schema import Metadata, Pod
from bulkhead.kubectl.adoption import Adoption, AdoptSettings
from bulkhead.kubectl.installation import Release
from bulkhead.quantity import quantity_bytes


def audited(pod, namespace, settings=None, driver="bulkhead.csi"):
    """The bytes of each volume that would be adopted in the namespace as it is."""
    adoption = Adoption(driver, settings or AdoptSettings(), msgspec.convert(namespace, Metadata))
    verdicts = adoption.judge(msgspec.json.decode(json.dumps(pod), type=Pod), names_its_node="nodeName" in pod["spec"])
    return {verdict.volume: verdict.size for verdict in verdicts if adoption.label and not verdict.why_not}


def adopted_bytes(admitted, driver="bulkhead.csi"):
    record = admitted["metadata"].get("annotations", {}).get(f"{driver}/was-emptydir", "")
    names = [entry.partition("=")[0] for entry in record.split(",")]
    adopted = [volume for volume in admitted["spec"].get("volumes", []) if volume["name"] in names]
    return {volume["name"]: quantity_bytes(volume["csi"]["volumeAttributes"]["size"]) for volume in adopted}


def release_of(csi_driver):
    metadata = csi_driver["metadata"]
    return msgspec.json.decode(metadata["annotations"][f"{metadata['name']}/release"], type=Release)
