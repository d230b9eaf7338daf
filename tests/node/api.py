"""A stand-in API server for a real driver, through which its pods ask for growth."""

import json
import queue

import pytest

from bulkhead.linux.syscalls import CAP_SYS_RESOURCE, has_capability
from tests.support.api_server import Server
from tests.support.samples import NODE, pod
from tests.support.waiting import wait_until

needs_ext4_growth = pytest.mark.skipif(
    not has_capability(CAP_SYS_RESOURCE), reason="growing ext4 needs CAP_SYS_RESOURCE; make test-vm has it"
)
GROWING = {"bulkhead.kube.resize_requests.PERIOD": 0.02}
ANSWERS = ("VolumeGrown", "VolumeNotGrown", "VolumeGrowthPending")


class Api(Server):
    def serve(self, driver):
        """Start a driver that uses this server, and wait until it watches."""
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "it", "user": {"token": self.token}}],
        }
        (driver.root / "kubeconfig").write_text(json.dumps(config))
        self.changes.put(None)  # ends the watch of an earlier driver
        self.changes, lists = queue.SimpleQueue(), len(self.sent("/pods"))
        driver.start(f"--kubeconfig={driver.root / 'kubeconfig'}", f"--node-id={NODE}", "--allow-growth")
        wait_until(lambda: len(self.sent("/pods")) >= lists + 2, "the driver lists and watches", timeout=60)
        return driver

    def put(self, manifest):
        others = [each for each in self.pods if each["metadata"]["name"] != manifest["metadata"]["name"]]
        self.pods = [*others, manifest]
        self.changes.put({"type": "MODIFIED", "object": manifest})

    def delete(self, manifest):
        self.pods.remove(manifest)
        self.changes.put({"type": "DELETED", "object": manifest})

    def annotate(self, volume, text, **limits):
        source = {"driver": "bulkhead.csi", "volumeAttributes": dict(volume.request.volume_context)}
        metadata = {"uid": volume.uid, "annotations": {"bulkhead.csi/grow": text}}
        spec = {"volumes": [{"name": "scratch", "csi": source}]}
        self.put(pod(volume.pod_name, metadata=metadata, spec=spec, **limits))

    def answers(self, volume):
        events = (each for each in self.events() if each["involvedObject"]["uid"] == volume.uid)
        return [(each["reason"], each["message"]) for each in events if each["reason"] in ANSWERS]

    def answer_to(self, volume, action):
        """The reason and the message of the next event about growth."""
        before = len(self.answers(volume))
        action()
        return wait_until(lambda: self.answers(volume)[before:], "the driver answers", timeout=60)[0]

    def ask(self, volume, size, **limits):
        return self.answer_to(volume, lambda: self.annotate(volume, f"scratch={size}", **limits))

    def grow(self, volume, size):
        reason, message = self.ask(volume, size)
        assert reason == "VolumeGrown", message
