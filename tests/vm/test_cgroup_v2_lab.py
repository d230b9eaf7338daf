"""The lab of the cluster tests, on a machine such as contributors have."""

import json
import shutil

from tests.cluster.harness import lab
from tests.cluster.harness.pods import pod_manifest
from tests.support.needs import need_programs
from tests.vm.harness.guest import ONE_CORE, add_runtime, booted

pytestmark = ONE_CORE  # It comes first by its name, so it has ended before the other core starts its own lab.

# The guest has the rest from its own packages.
PROGRAMS = ["kubelet", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "etcd"]


def test_the_lab_runs_a_pod_within_its_limit_and_leaves_no_cgroup(scratch):
    need_programs(*PROGRAMS)
    (programs := scratch / "files/usr/local/bin").mkdir(parents=True)
    for program in (lab.SCRIPT, *map(shutil.which, PROGRAMS)):
        shutil.copy(program, programs)
    runtime = add_runtime(scratch / "files")
    pod = pod_manifest("limited", container={"resources": {"limits": {"memory": "64Mi"}}})
    with booted(scratch / "vm", "6.1", VM_FILES=scratch / "files", VM_MEMORY=4096) as guest:
        assert guest.sh("stat -f -c %T /sys/fs/cgroup") == "cgroup2fs"
        guest.sh(f"LAB_TIMEOUT=900 LAB_RUNTIME={runtime} lab.sh up")
        guest.sh("lab.sh exec kubectl create --validate=false -f -", stdin=json.dumps(pod))
        guest.sh("lab.sh exec kubectl wait --for=condition=Ready pod/limited --timeout=600s")
        assert guest.sh("lab.sh exec kubectl exec limited -- cat /sys/fs/cgroup/memory.max") == str(64 * 2**20)
        guest.sh("lab.sh down")
        assert guest.sh("find /sys/fs/cgroup -name 'lab-*' -o -name 'kubepods*'; pgrep kubelet | cat") == ""
