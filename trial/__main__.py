"""`make try`: the same runaways with and without the label, on a cluster that is made for the purpose.

It types and shows the commands that an admin would. The node has a small disk of its own, so nothing can fill this
machine's.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bulkhead.model import GIB
from tests.cluster.harness import images
from tests.cluster.harness.commands import eventually, run
from tests.cluster.harness.lab import Lab, lab_with_driver_image
from trial.progress import heading, waiting

DISK_GIB = 4
RUNAWAYS = "deploy/examples/runaways.yaml"
PODS = ("fills-emptydir", "fills-tmp")
_SCRATCH = "/var/tmp"  # since /tmp is often in memory
_KUBELETS_PACE = 15  # seconds, in which it measures each layer and emptyDir of the lab
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> int:
    if (free := shutil.disk_usage(_SCRATCH).free) < DISK_GIB * GIB:
        sys.exit(f"The node's disk needs {DISK_GIB} GiB in {_SCRATCH}, which has {free / GIB:.1f} GiB free.")
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        with _cluster() as lab:
            _install(lab)
            _start_runaways(lab)
            _compare(lab)
    except KeyboardInterrupt:
        status = 130
    except (AssertionError, subprocess.SubprocessError) as error:
        print(f"\nThat failed: {error}", file=sys.stderr)
        status = 1
    else:
        print("To do this on a cluster of your own, see docs/getting-started.md.")
        status = 0
    print(f"The downloads are kept for the next run, in {images.CACHE}.")
    return status


def _install(lab: Lab) -> None:
    heading("2/5", "Install the chart, with ceilings for writable layers")
    repository, tag = images.DRIVER_IMAGE.split(":")
    values = f"image.repository={repository},image.tag={tag},layers.enabled=true"
    _type(lab, f"helm install bulkhead deploy/chart -n kube-system --set {values} | grep STATUS")
    _type(lab, "kubectl -n kube-system rollout status daemonset/bulkhead --timeout=2m")


def _start_runaways(lab: Lab) -> None:
    heading("3/5", "Label one of two namespaces, and start the same pods in both")
    _type(lab, "kubectl create namespace plain")
    _type(lab, "kubectl create namespace bounded")
    _type(lab, "kubectl label namespace bounded bulkhead.csi/adopt=whole-pod")
    _type(lab, "kubectl annotate namespace bounded bulkhead.csi/default-size=64Mi")
    # The API server takes up a policy, a label and a namespace's account a moment after they are stored.
    probe = f"kubectl -n bounded create -f {RUNAWAYS} --dry-run=server -o yaml"
    eventually(lambda: "bulkhead-csi-gate" in _output(lab, probe), "the label to take effect")
    _type(lab, f"kubectl -n plain apply -f {RUNAWAYS}")
    _type(lab, f"kubectl -n bounded apply -f {RUNAWAYS}")
    with waiting("Each pod writes 10 MiB a second"):
        for pod in PODS:
            logs = f"kubectl -n bounded logs {pod}"
            eventually(lambda logs=logs: "No space left" in _output(lab, logs), f"{pod} to be stopped", interval=1)
        time.sleep(_KUBELETS_PACE)


def _compare(lab: Lab) -> None:
    heading("4/5", "The plain pods write on, and the bounded ones were stopped at their ceiling")
    for pod in PODS:
        for namespace in ("plain", "bounded"):
            _type(lab, f"kubectl -n {namespace} logs {pod} --tail=2")
    heading("5/5", "See who holds the node's disk, and how long it will last")
    _type(lab, "kubectl bulkhead top")


@contextlib.contextmanager
def _cluster() -> Iterator[Lab]:
    with contextlib.ExitStack() as farewell, contextlib.ExitStack() as undo:
        try:
            scratch = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="bulkhead-try-", dir=_SCRATCH)))
            heading("1/5", "Start a one-node cluster, apart from this machine's network and mounts")
            with waiting("Building the driver's image, which takes a few minutes the first time"):
                lab = undo.enter_context(lab_with_driver_image(scratch, LAB_DISK=f"{DISK_GIB}G"))
            undo.callback(lab.end_pods_and_driver)
            yield lab
        finally:
            _ignore_stop_signals()
            print()
            farewell.enter_context(waiting("Removing the cluster"))


def _type(lab: Lab, command: str) -> None:
    print(f"$ {command}", flush=True)
    if status := subprocess.run(lab.shell_argv(command), stdin=subprocess.DEVNULL).returncode:
        raise subprocess.CalledProcessError(status, command)


def _output(lab: Lab, command: str) -> str:
    return run(*lab.shell_argv(command), check=False).stdout


def _interrupt(*_: object) -> None:
    _ignore_stop_signals()
    with contextlib.suppress(OSError):  # the terminal may be gone
        os.write(sys.stdout.fileno(), b" stopping, once this step can be undone ")
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    """So that a second Ctrl-C cannot cut the clean-up short. The programs that it runs inherit this."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


sys.exit(main())
