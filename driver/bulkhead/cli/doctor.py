"""`bulkhead doctor`: whether this node can serve volumes. Runs each check, and prints a line for it."""

from bulkhead.cli.node_checks import Drawback, node_checks
from bulkhead.cli.settings import Settings
from bulkhead.errors import BulkheadError


def execute(settings: Settings) -> int:
    failed = False
    for name, check in node_checks(settings).items():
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
