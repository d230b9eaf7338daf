"""The manifests of deploy/examples, run as they are shipped."""

import re

from bulkhead.model import KIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import BUSYBOX
from tests.support.chart import DEPLOY

EXAMPLES = DEPLOY / "examples"


def start_example(namespace, name):
    """Its pod, which a Job may have made."""
    manifest = (EXAMPLES / f"{name}.yaml").read_text().replace("busybox:1.37", BUSYBOX)
    namespace.cluster.kubectl("apply", f"--namespace={namespace.name}", "-f-", stdin=manifest)
    return eventually(lambda: [pod for pod in namespace.pods() if pod.name.startswith(name)], f"the pod of {name}")[0]


def capacity_shown(pod):
    """Every example ends with `df -k` of its volume. This is the used and the available bytes together."""
    # Not the log's last line: what went to stderr earlier can be logged later.
    ((used, available),) = re.findall(r" (\d+) +(\d+) +\d+% /", pod.wait_for_phase("Succeeded").logs())
    return (int(used) + int(available)) * KIB
