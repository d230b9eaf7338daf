"""The `bulkhead` command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from bulkhead import __version__
from bulkhead.cli import options
from bulkhead.errors import BulkheadError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bulkhead", description="Scratch space with a hard size for Kubernetes pods.")
    parser.add_argument("--version", action="version", version=f"bulkhead {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str, *flags: options.Flag) -> argparse.ArgumentParser:
        epilog = "Each flag can also be set in the environment, as in BULKHEAD_DATA_DIR." if flags else None
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        options.add_flags(command, flags)
        return command

    add("serve", "run the CSI driver", *options.PLACES, *options.LIMITS, *options.SERVICE)
    add("demo", "fill a volume of each medium through the real driver, with no cluster")
    listing = add("volumes", "list this node's volumes", *options.PLACES)
    listing.add_argument("-o", "--output", choices=["table", "json"], default="table")
    add("doctor", "check that this node can serve volumes", *options.PLACES, *options.LIMITS, *options.CLUSTER)
    add("check-uninstall", "fail while any pod of the cluster has a volume", *options.UNINSTALL)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        settings = options.read_settings(arguments, os.environ)
        # Imported late, so that `volumes` and `doctor` stay small when they run inside the driver's memory limit.
        command = importlib.import_module(f"bulkhead.cli.{arguments.command.replace('-', '_')}")
        status: int = command.execute(settings)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except PermissionError as error:
        print(f"bulkhead: {error}; run it as root", file=sys.stderr)
        return 1
    except (BulkheadError, OSError) as error:
        print(f"bulkhead: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
