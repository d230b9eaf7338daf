"""Who holds a disk that is low, for `volumes` and `doctor` to say."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from bulkhead.disk_holders import NodeDisk, Summary, largest_holders, node_disk
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kubectl.client.kubelet import read_summary
from bulkhead.kubectl.client.nodes import ask_all
from bulkhead.kubectl.session import Session
from bulkhead.report import NodeReport

_MOST_NODES = 5


def is_low(report: NodeReport) -> bool:
    disk = report.disk
    return disk is not None and disk.usable and (not disk.room_bytes or disk.volumes_short_of_room > 0)


def disk_of(summary: Summary, report: NodeReport | None, runtime: str = "") -> NodeDisk:
    """`runtime` is as the Node gives it, such as containerd://2.1.9."""
    volumes, layers = (report.volumes, report.layers) if report else ((), ())
    return node_disk(summary, volumes, layers, images_include_layers=not runtime.startswith("cri-o"))


def culprits(session: Session, low: Mapping[str, NodeReport | None]) -> Iterator[tuple[str, str]]:
    """A sentence for each of the first few nodes. It covers only the driver's volumes if kubelet cannot be asked."""

    def ask(node: str) -> str:
        with suppress(ApiFailure):
            return largest_holders(disk_of(read_summary(session.api, node, session.node_seconds), low[node]))
        sentence = largest_holders(disk_of(Summary(), low[node]))
        return sentence and f"{sentence} That leaves out what only kubelet measures, as it could not be asked."

    answers = dict(ask_all("Asking the kubelets", sorted(low)[:_MOST_NODES], ask, {}))
    return ((node, sentence) for node, sentence in sorted(answers.items()) if sentence)
