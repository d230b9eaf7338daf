"""`bulkhead doctor`: whether this node can serve volumes. Runs each check, and prints a line for it."""

from collections.abc import Callable, Iterator

from bulkhead.cli.cluster_options import WITHOUT_API, cluster_options
from bulkhead.cli.node_checks import Drawback, node_checks
from bulkhead.cli.settings import Settings
from bulkhead.errors import BulkheadError, InvalidRequest


def execute(settings: Settings) -> int:
    failed = False
    for name, check in _checks(settings):
        try:
            verdict, finding = "ok", check()
        except Drawback as drawback:
            verdict, finding = "warn", str(drawback)
        except BulkheadError as error:
            verdict, finding = "FAIL", str(error)
        except PermissionError as error:
            verdict, finding = "FAIL", f"{error}; run as root, in a privileged container"
        except OSError as error:
            verdict, finding = "FAIL", f"{error}; check the data dir's disk, and the node's kernel log"
        if verdict == "FAIL" and name == "xfs":  # only the pods that ask for it need it
            verdict = "warn"
        failed |= verdict == "FAIL"
        print(f"{verdict:<4}  {name:<19}  {finding}", flush=True)
    return int(failed)


def _checks(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    yield from node_checks(settings).items()
    try:
        options = cluster_options(settings)
    except InvalidRequest as error:
        yield "API", _raising(error)
        return
    if options is None:
        finding = "not checked, nor are the rights and kubelet's summary: there is no API access"
        yield "API", _raising(Drawback(f"{finding}, so {WITHOUT_API}; give --kubeconfig, or run in the driver's pod"))
        return
    from bulkhead.cli.cluster_checks import cluster_checks  # costs memory, within the driver's limit

    yield from cluster_checks(options, claims=settings.controller)


def _raising(error: BulkheadError) -> Callable[[], str]:
    def check() -> str:
        raise error

    return check
