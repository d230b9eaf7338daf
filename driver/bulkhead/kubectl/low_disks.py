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
    # With none of kubelet's figures, the answer is about the data dir's disk.
    elsewhere = has_own_disk(report) and summary.node.fs.capacity_bytes is not None
    is_cri_o = runtime.startswith("cri-o")
    return node_disk(summary, volumes, layers, images_include_layers=not is_cri_o, data_dir_elsewhere=elsewhere)


def has_own_disk(report: NodeReport | None) -> bool:
    """Whether the node's data dir is on another disk than kubelet's."""
    return report is not None and report.disk is not None and not report.disk.on_kubelets_disk


def culprits(session: Session, low: Mapping[str, NodeReport | None]) -> Iterator[tuple[str, str]]:
    """A sentence for each of the first few nodes. It covers only the driver's volumes if kubelet cannot be asked."""

    def ask(node: str) -> str:
        if has_own_disk(report := low[node]) and report and is_low(report):
            return largest_holders(disk_of(Summary(), report))
        with suppress(ApiFailure):
            return largest_holders(disk_of(read_summary(session.api, node, session.node_seconds), low[node]))
        sentence = largest_holders(disk_of(Summary(), low[node]))
        return sentence and f"{sentence} That leaves out what only kubelet measures, as it could not be asked."

    answers = dict(ask_all("Asking the kubelets", sorted(low)[:_MOST_NODES], ask, {}))
    return ((node, sentence) for node, sentence in sorted(answers.items()) if sentence)
