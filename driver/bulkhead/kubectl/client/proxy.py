"""A `kubectl proxy` for the length of one command.

Only kubectl itself has every login that kubectl has: merged kubeconfigs, credential plugins that give tokens or
certificates, OIDC, proxies and impersonation. Its socket is in a directory that no other user can enter.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from bulkhead.errors import NotPossible

# kubectl logs each call that fails or is given up. The plugin reports those in its own words.
_LOG_LINE = re.compile(rb"^[IWE]\d{4} \d\d:\d\d:\d\d\.\d+ .*\n", re.MULTILINE)
_LONGEST_DIRECTORY = 75  # a socket's whole path may have about 100 bytes
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@contextmanager
def kubectl_proxy(login: Sequence[str]) -> Iterator[Path]:
    """Gives its socket. `login` holds kubectl's own flags, such as `--context=prod`."""
    verbose = any(flag.startswith("--v=") for flag in login)
    with _private_directory() as directory:
        path = Path(directory, "api")
        with _kubectl("proxy", f"--unix-socket={path}", "--append-server-path", *login) as proxy:
            assert proxy.stdout is not None
            prompts = threading.Thread(target=_pass_on, args=[proxy.stderr, verbose], daemon=True)
            prompts.start()
            try:
                if not proxy.stdout.readline():
                    raise NotPossible("kubectl cannot use its configuration; check --context and --kubeconfig")
                yield path
            finally:
                _kill_listener(path)
                proxy.kill()
                prompts.join(1)  # a credential plugin that still waits for the user keeps the pipe open


def context_namespace(login: Sequence[str]) -> str:
    """A configuration that kubectl cannot read gives `default` here, and its error when the proxy starts."""
    with _kubectl("config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}", *login) as view:
        return view.communicate()[0].decode().strip() or _own_namespace() or "default"


def _own_namespace() -> str:
    """In a pod, kubectl takes the pod's namespace where its configuration names none."""
    if os.environ.get("KUBERNETES_SERVICE_HOST") and (_SERVICE_ACCOUNT / "token").is_file():
        with suppress(OSError):
            return os.environ.get("POD_NAMESPACE") or (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    return ""


def _private_directory() -> tempfile.TemporaryDirectory[str]:
    for parent in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"):
        if parent and len(os.fsencode(os.path.abspath(parent))) <= _LONGEST_DIRECTORY:
            with suppress(OSError):
                return tempfile.TemporaryDirectory(prefix="bulkhead-", dir=os.path.abspath(parent))
    raise NotPossible(f"no place for a socket; set TMPDIR to a writable path of at most {_LONGEST_DIRECTORY} bytes")


def _kill_listener(path: Path) -> None:
    """`kubectl` may be a script whose child is the proxy. In a process group of its own, a login could not prompt."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect(str(path))
        # The pair for macOS is SOL_LOCAL and LOCAL_PEERPID. Linux's answer begins with the process's id too.
        option = (socket.SOL_SOCKET, socket.SO_PEERCRED) if sys.platform == "linux" else (0, 2)
        if (pid := connection.getsockopt(*option)) > 0:
            os.kill(pid, signal.SIGKILL)


def _kubectl(*arguments: str) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(["kubectl", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        raise NotPossible(f"cannot run kubectl ({error.strerror}); put it on PATH") from None


def _pass_on(errors: BufferedReader, verbose: bool) -> None:
    """Not by the line, since a credential plugin's prompt does not end one."""
    while text := errors.raw.read(1 << 20):
        sys.stderr.write((text if verbose else _LOG_LINE.sub(b"", text)).decode(errors="replace"))
        sys.stderr.flush()
