"""The plugin's flags, which follow kubectl's, and the one place where errors reach the user."""

import argparse
import dataclasses
import math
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
from bulkhead.kubectl.client.workloads import Target, kind_spelled
from bulkhead.kubectl.doctor import command as doctor
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import note
from bulkhead.kubectl.top import command as top
from bulkhead.kubectl.top.ranking import ORDERS, Options
from bulkhead.model import DEFAULT_DRIVER_NAME
from bulkhead.volumes.request.values import parse_quantity

# kubectl's own, which are passed on to it.
_LOGIN_FLAGS = ("context", "kubeconfig", "cluster", "user", "server", "token", "as", "as-group")
_SWITCHES = ("insecure-skip-tls-verify", "disable-compression", "match-server-version", "warnings-as-errors")
_RARE_FLAGS = (
    *("certificate-authority", "client-certificate", "client-key", "tls-server-name", "username", "password"),
    *("as-uid", "cache-dir", "v", "vmodule", *_SWITCHES),
)
_SHORT_FLAGS = {"server": ["-s"], "v": ["-v"]}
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
    # A switch of kubectl's takes a value only behind =, and never the next word.
    given = sys.argv[1:] if argv is None else argv
    words = [f"{word}=true" if word.startswith("--") and word[2:] in _SWITCHES else word for word in given]
    arguments = argparse.Namespace(**_DEFAULTS | vars(parser.parse_args(words)))
    if arguments.command is None:
        parser.print_help()
        return 0
    if arguments.command in ("grow", "doctor") and arguments.selector:
        parser.error(f"{arguments.command} takes a pod's name, and not -l")
    if getattr(arguments, "pod", None) and arguments.all_namespaces:
        parser.error("a pod is found by its namespace; give -n, and not -A")
    if arguments.command == "top" and arguments.watch and arguments.interval is not None and arguments.interval < 1:
        parser.error("--watch needs an --interval of at least 1s")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))  # so that the proxy is stopped too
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
    given = {flag: getattr(arguments, flag, []) for flag in _LOGIN_FLAGS + _RARE_FLAGS}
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
            case "top":
                chosen = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)}
                return top.execute(session, Options(**chosen), namespace_given=bool(arguments.namespace))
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
    add("--request-timeout", type=_patience, metavar="TIME", help="how long a node has to answer (default: 5s)")
    for flag in _LOGIN_FLAGS + _RARE_FLAGS:
        text = "as for kubectl, whose other flags for logging in work too" if flag == "as-group" else "as for kubectl"
        shown = text if flag in _LOGIN_FLAGS else argparse.SUPPRESS
        add(*_SHORT_FLAGS.get(flag, []), f"--{flag}", dest=flag, action="append", metavar="VALUE", help=shown)

    description = "See and size the scratch space of a cluster's pods."
    parser = _Parser("kubectl bulkhead", description=description, parents=[shared], allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"kubectl-bulkhead {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=[shared], allow_abbrev=False)

    add = command("top", "show who holds each node's disk, and how fast that grows").add_argument
    add("node", type=_node, metavar="NODE", nargs="?", default=None, help="only this node")
    add("--sort-by", type=str.lower, choices=ORDERS, default="size", help="the order of the pods (default: size)")
    add("--sum-by", type=_label, metavar="KEY", help="add the pods up by `namespace`, or by the label KEY")
    add("--limit", type=_count, metavar="COUNT", help="how many to list; 0 is all (default: 20, or all in JSON)")
    add("--interval", type=_time, metavar="TIME", help="between readings; 0 reads once (default: 8s to 11s)")
    add("-w", "--watch", action="store_true", help="show it again after each reading")
    command("volumes", "list the volumes and bounded layers of every node, fullest first")
    command("audit", "list each workload's emptyDirs and layers, and what adoption would make of them")
    add = command("grow", "grow a running pod's volume, and wait for the result").add_argument
    add("pod", type=_pod, metavar="POD")
    add("volume", type=_volume, metavar="VOLUME", help="its name in the pod")
    add("size", type=_size, metavar="SIZE", help="the new size, such as 2Gi")
    add("--timeout", type=_duration, default=30.0, metavar="TIME", help="how long to wait (default: 30s)")
    add = command("doctor", "check the installation, or say why a pod is stuck").add_argument
    add("pod", type=_target, metavar="POD", nargs="?", help="or a workload, as in job/backup")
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


def _target(text: str) -> Target:
    word, _, name = text.strip().rpartition("/")
    if (kind := kind_spelled(word or "pod")) is None:
        kinds = "job/NAME, deploy/NAME, sts/NAME, ds/NAME or rs/NAME"
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a pod; give a pod's name or {kinds}, and a namespace with -n"
        )
    return Target(kind, _name(name))


def _node(text: str) -> str:
    return _name(re.sub(r"^(nodes?|no)/", "", text.strip()))


def _volume(text: str) -> str:
    if text.startswith("layer:"):  # as `volumes` lists one
        raise argparse.ArgumentTypeError("a layer cannot grow; raise its container's ephemeral-storage limit")
    return _name(text)


def _label(text: str) -> str:
    if not re.fullmatch(r"([a-z0-9.-]+/)?[A-Za-z0-9._-]+", key := text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a label's key; write namespace, or one such as app")
    return key


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count; write one such as 50, or 0 for all")
    return int(text)


def _size(text: str) -> int:
    try:
        return parse_quantity("the size", text.strip())
    except InvalidRequest as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("the size: ")) from None


def _patience(text: str) -> float:
    """To kubectl, 0 means no limit."""
    return _time(text) or math.inf


def _duration(text: str) -> float:
    if not (seconds := _time(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time above zero; write one such as 10s or 2m")
    return seconds


def _time(text: str) -> float:
    """As kubectl takes one: 90, 90s or 1m30s."""
    spelled = re.sub(r"^([0-9.]+)$", r"\1s", text.strip())
    parts = re.findall(r"([0-9]{1,6}(?:\.[0-9]+)?)(ms|s|m|h)", spelled)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != spelled or not parts:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time; write one such as 10s or 2m")
    return seconds
