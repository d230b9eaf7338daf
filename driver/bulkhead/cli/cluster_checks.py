"""What `doctor` checks in the cluster: the API, the rights that the settings need, and kubelet's summary."""

from collections.abc import Callable, Iterator, Sequence

from bulkhead.cli.kube_parts import KubeParts
from bulkhead.cli.node_checks import CheckWarning, check_holders
from bulkhead.cli.settings import Settings
from bulkhead.errors import NotPossible
from bulkhead.kube import access
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.summary import KubeletSummary


def cluster_checks(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    """By name, to be run in this order. Each returns what it found, or raises."""
    cluster = _Cluster(settings)
    yield "API", cluster.api
    yield "rights", cluster.rights
    if settings.reads_kubelets_summary:
        yield "kubelet's summary", cluster.summary
    yield "holders", lambda: check_holders(settings, cluster.figures)


class _Cluster:
    """Uses the driver's own parts, so that what passes here works there."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kube: KubeParts | None = None  # once the API server has accepted the driver's credentials

    @property
    def figures(self) -> KubeletSummary | None:
        return self._kube.summary if self._kube else None

    def api(self) -> str:
        kube = KubeParts(self._settings)
        subject = f"node {self._settings.node_id} from {kube.server}"
        try:
            kube.node.refresh()
        except ApiFailure as error:
            if error.status in (403, 404):
                self._kube = kube
            raise NotPossible(f"cannot read {subject}: {error}; {access.advice_on_reading_the_node(error)}") from error
        self._kube = kube
        return f"read {subject}"

    def rights(self) -> str:
        settings = self._settings
        needed = access.driver_rights(
            settings.node_id,
            reads_summary=settings.reads_kubelets_summary,
            evicts=settings.eviction == "enforce",
            advertises=settings.advertise_capacity,
            removes_taint=settings.remove_startup_taint,
        )
        if missing := self._missing(needed):
            raise NotPossible(f"the driver may not {missing}; add that to its ClusterRole")
        if self._missing([access.DELETE_PODS]):
            raise CheckWarning(
                "the driver may not delete pods, so a pod whose volume has shut down stays until you delete it; "
                "the chart grants that right from Kubernetes 1.30"
            )
        # Outside the chart, the provisioner may have an account of its own.
        if settings.controller and (missing := self._missing(access.PROVISIONER_RIGHTS)):
            raise CheckWarning(f"a provisioner with this account may not {missing}; add that to its ClusterRole")
        return f"may {', '.join(map(str, needed))}" + (", and provision claims" if settings.controller else "")

    def summary(self) -> str:
        kube = self._reached()
        try:
            kube.summary.fetch(with_disk_use=True)
        except ApiFailure as error:
            raise CheckWarning(f"cannot be read: {error}") from error
        return f"read from {kube.node.get().kubelet_url}"

    def _missing(self, rights: Sequence[access.Right]) -> str:
        try:
            return ", ".join(str(right) for right in rights if not access.allows(self._reached().api, right))
        except ApiFailure as error:
            raise CheckWarning(f"not checked: {error}; let the driver create selfsubjectaccessreviews") from error

    def _reached(self) -> KubeParts:
        if self._kube is None:
            raise CheckWarning("not checked; mend the access to the API first")
        return self._kube
