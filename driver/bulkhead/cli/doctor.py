"""`bulkhead doctor`: whether this node can serve volumes. Runs each check, and prints a line for it."""

from collections.abc import Callable, Iterator

from bulkhead.cli.node_checks import CheckWarning, check_holders, node_checks
from bulkhead.cli.settings import WITHOUT_API, Settings
from bulkhead.errors import BulkheadError, InvalidRequest


def execute(settings: Settings) -> int:
    failed = False
    for name, check in _checks(settings):
        try:
            verdict, finding = "ok", check()
        except CheckWarning as warning:
            verdict, finding = "warn", str(warning)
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
        has_api_access = settings.has_api_access()
    except InvalidRequest as error:
        yield "API", _raising(error)
        return
    if not has_api_access:
        finding = "not checked, nor are the rights and kubelet's summary: there is no API access"
        fix = "give --kubeconfig, or run in the driver's pod"
        yield "API", _raising(CheckWarning(f"{finding}, so {WITHOUT_API}; {fix}"))
        yield "holders", lambda: check_holders(settings, None)
        return
    from bulkhead.cli.cluster_checks import cluster_checks  # costs memory, within the driver's limit

    yield from cluster_checks(settings)


def _raising(error: BulkheadError) -> Callable[[], str]:
    def check() -> str:
        raise error

    return check
