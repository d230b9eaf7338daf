"""What `doctor` checks in the cluster: the API, the rights that the settings need, and kubelet's summary."""

from collections.abc import Callable, Iterator, Sequence

from bulkhead.cli.node_checks import Drawback
from bulkhead.cluster.access import PROVISIONER_RIGHTS, Access, Right, driver_rights
from bulkhead.cluster.agent import ClusterOptions
from bulkhead.cluster.client.api import ApiFailure
from bulkhead.errors import NotPossible


def cluster_checks(options: ClusterOptions, *, claims: bool) -> Iterator[tuple[str, Callable[[], str]]]:
    """By name, to be run in this order. Each returns what it found, or raises."""
    cluster = _Cluster(options, claims)
    yield "API", cluster.api
    yield "rights", cluster.rights
    if options.eviction != "off" or options.watch_emptydirs:
        yield "kubelet's summary", cluster.summary


class _Cluster:
    def __init__(self, options: ClusterOptions, claims: bool) -> None:
        self._options = options
        self._claims = claims
        self._access: Access | None = None  # once the API server has accepted the driver's credentials

    def api(self) -> str:
        access = Access(self._options)
        try:
            access.read_node()
        except ApiFailure as error:
            if error.status in (403, 404):
                self._access = access
            raise
        self._access = access
        return f"read node {self._options.node_name} from {access.server}"

    def rights(self) -> str:
        needed = driver_rights(self._options)
        if missing := self._missing(needed):
            raise NotPossible(f"the driver may not {missing}; add that to its ClusterRole")
        # Outside the chart, the provisioner may have an account of its own.
        if self._claims and (missing := self._missing(PROVISIONER_RIGHTS)):
            raise Drawback(f"a provisioner with this account may not {missing}; add that to its ClusterRole")
        return f"may {', '.join(map(str, needed))}" + (", and provision claims" if self._claims else "")

    def summary(self) -> str:
        try:
            return f"read from {self._reached().read_summary()}"
        except ApiFailure as error:
            raise Drawback(f"cannot be read: {error}") from error

    def _missing(self, rights: Sequence[Right]) -> str:
        try:
            return ", ".join(str(right) for right in rights if not self._reached().allows(right))
        except ApiFailure as error:
            raise Drawback(f"not checked: {error}; let the driver create selfsubjectaccessreviews") from error

    def _reached(self) -> Access:
        if self._access is None:
            raise Drawback("not checked; mend the access to the API first")
        return self._access
