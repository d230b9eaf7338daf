"""The plugin's flags, which follow kubectl's, and the one place where errors reach the user."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from bulkhead import __version__
from bulkhead.errors import BulkheadError, InvalidRequest
from bulkhead.kubectl import grow, volumes
from bulkhead.kubectl.audit import command as audit
from bulkhead.kubectl.client.api import Api
from bulkhead.kubectl.client.proxy import context_namespace, kubectl_proxy
from bulkhead.kubectl.doctor import command as doctor
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import note
from bulkhead.model import DEFAULT_DRIVER_NAME
from bulkhead.volumes.request.values import parse_quantity

# kubectl's own, which are passed on to it.
_LOGIN_FLAGS = ("context", "kubeconfig", "cluster", "user", "server", "token", "as", "as-group")
_DEFAULTS = {
    "namespace": None,
    "all_namespaces": False,
    "selector": "",
    "output": "table",
    "driver_name": DEFAULT_DRIVER_NAME,
    "request_timeout": 5.0,
}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{message}; see `{self.prog} --help`", "error: ")
        sys.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = argparse.Namespace(**_DEFAULTS | vars(parser.parse_args(argv)))
    if arguments.command is None:
        parser.print_help()
        return 0
    if arguments.command in ("grow", "doctor") and arguments.selector:
        parser.error(f"{arguments.command} takes a pod's name, and not -l")
    if getattr(arguments, "pod", None) and arguments.all_namespaces:
        parser.error("a pod is found by its namespace; give -n, and not -A")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the proxy is stopped too
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except BulkheadError as error:
        note(str(error), "error: ")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `head`. Python would flush again at its exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _run(arguments: argparse.Namespace) -> int:
    given = {flag: getattr(arguments, flag, []) for flag in _LOGIN_FLAGS}
    login = [f"--{flag}={value}" for flag, values in given.items() for value in values]
    with kubectl_proxy(login) as socket:
        session = Session(
            Api(socket),
            None if arguments.all_namespaces else arguments.namespace or context_namespace(login),
            arguments.selector,
            arguments.output,
            arguments.driver_name,
            arguments.request_timeout,
            *(["", *given[flag]][-1] for flag in ("context", "kubeconfig")),
        )
        session.api.log_in()
        match arguments.command:
            case "volumes":
                return volumes.execute(session)
            case "audit":
                return audit.execute(session)
            case "grow":
                return grow.execute(session, arguments.pod, arguments.volume, arguments.size, arguments.timeout)
            case _:
                return doctor.execute(session, arguments.pod)


def build_parser() -> argparse.ArgumentParser:
    # These may stand before the command or after it, so neither place may have a default.
    shared = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    add = shared.add_argument
    add("-n", "--namespace", type=_name, metavar="NAME", help="default: that of kubectl's context")
    add("-A", "--all-namespaces", action="store_true", help="look in every namespace")
    add("-l", "--selector", metavar="LABELS", help="only pods with these labels, as in app=web")
    add("-o", "--output", type=str.lower, choices=("json", "wide"), help="wide has more columns, and whole names")
    add("--driver-name", type=_name, metavar="NAME", help=f"for a second instance (default: {DEFAULT_DRIVER_NAME})")
    add("--request-timeout", type=_duration, metavar="TIME", help="how long a node has to answer (default: 5s)")
    for flag in _LOGIN_FLAGS:
        add(f"--{flag}", dest=flag, action="append", metavar="VALUE", help="as for kubectl")

    description = "See and size the scratch space of a cluster's pods."
    parser = _Parser("kubectl bulkhead", description=description, parents=[shared], allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"kubectl-bulkhead {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=[shared], allow_abbrev=False)

    command("volumes", "list the volumes of every node, fullest first")
    command("audit", "list each workload's emptyDirs, and what adoption would make of them")
    add = command("grow", "grow a running pod's volume, and wait for the result").add_argument
    add("pod", type=_pod, metavar="POD")
    add("volume", type=_name, metavar="VOLUME", help="its name in the pod")
    add("size", type=_size, metavar="SIZE", help="the new size, such as 2Gi")
    add("--timeout", type=_duration, default=30.0, metavar="TIME", help="how long to wait (default: 30s)")
    add = command("doctor", "check the installation, or say why a pod is stuck").add_argument
    add("pod", type=_pod, metavar="POD", nargs="?")
    return parser


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name := text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name; those have only a-z, 0-9, - and .")
    return name


def _pod(text: str) -> str:
    """As `kubectl get -o name` prints it, too."""
    name = re.sub(r"^(pods?|po)/", "", text.strip())
    if "/" in name:
        raise argparse.ArgumentTypeError(f"{text!r} is not a pod; give a pod's own name, and its namespace with -n")
    return _name(name)


def _size(text: str) -> int:
    try:
        return parse_quantity("the size", text.strip())
    except InvalidRequest as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("the size: ")) from None


def _duration(text: str) -> float:
    """As kubectl takes one: 90, 90s or 1m30s."""
    spelled = re.sub(r"^([0-9.]+)$", r"\1s", text.strip())
    parts = re.findall(r"([0-9]{1,6}(?:\.[0-9]+)?)(ms|s|m|h)", spelled)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != spelled or not seconds:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time above zero; write one such as 10s or 2m")
    return seconds
