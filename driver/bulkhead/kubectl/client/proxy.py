"""A `kubectl proxy` for the length of one command.

Only kubectl itself has every login that kubectl has: merged kubeconfigs, credential plugins that give tokens or
certificates, OIDC, proxies and impersonation. Its socket is in a directory that no other user can enter.
"""

import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from bulkhead.errors import NotPossible

# kubectl logs each call that fails or is given up. The plugin reports those in its own words.
_LOG_LINE = re.compile(rb"^[IWE]\d{4} \d\d:\d\d:\d\d\.\d+ .*\n", re.MULTILINE)


@contextmanager
def kubectl_proxy(login: Sequence[str]) -> Iterator[Path]:
    """Gives its socket. `login` holds kubectl's own flags, such as `--context=prod`."""
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as directory:
        socket = Path(directory, "api")
        with _kubectl("proxy", f"--unix-socket={socket}", "--append-server-path", *login) as proxy:
            assert proxy.stdout is not None
            prompts = threading.Thread(target=_pass_on, args=[proxy.stderr], daemon=True)
            prompts.start()
            try:
                if not proxy.stdout.readline():
                    raise NotPossible("kubectl cannot use its configuration; check --context and --kubeconfig")
                yield socket
            finally:
                proxy.kill()
                prompts.join(1)  # a credential plugin that still waits for the user keeps the pipe open


def context_namespace(login: Sequence[str]) -> str:
    """A configuration that kubectl cannot read gives `default` here, and its error when the proxy starts."""
    with _kubectl("config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}", *login) as view:
        return view.communicate()[0].decode().strip() or "default"


def _kubectl(*arguments: str) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(["kubectl", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        raise NotPossible(f"cannot run kubectl ({error.strerror}); put it on PATH") from None


def _pass_on(errors: BufferedReader) -> None:
    """Not by the line, since a credential plugin's prompt does not end one."""
    while text := errors.raw.read(1 << 20):
        sys.stderr.write(_LOG_LINE.sub(b"", text).decode(errors="replace"))
        sys.stderr.flush()
