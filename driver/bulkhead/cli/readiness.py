"""Whether a pod that came to this node now would get its volumes and ceilings."""

from bulkhead.rpc.registration import Registration
from bulkhead.volumes.health import DataDirHealth
from bulkhead.volumes.runtime_link import RuntimeLink


def can_serve_pods(registration: Registration, link: RuntimeLink, health: DataDirHealth) -> bool:
    """Raises if the data dir is unusable. A runtime that never answers delays this only as long as it delays a pod."""
    if not registration.accepted:
        return False
    link.wait()
    health.check(only_curable=False)
    return True
