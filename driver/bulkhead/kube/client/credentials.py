"""The tokens and passwords that a kubeconfig can give."""

import json
import os
import subprocess
from collections.abc import Callable, Generator
from pathlib import Path

import httpx2 as httpx
from lightkube import SingleConfig

from bulkhead.kube.decoding import ApiFailure

_PLUGIN_TIMEOUT = 30


def credentials(config: SingleConfig) -> httpx.Auth | None:
    if (user := config.user) is None:
        return None
    if user.token_file:
        file = Path(config.abs_file(user.token_file))
        file.read_text()  # a missing file is reported at start
        return _Bearer(lambda: file.read_text().strip(), keep=False)  # kubelet rotates it
    if token := user.token:
        return _Bearer(lambda: token, keep=False)
    if plugin := user.exec:
        environment = os.environ | {each.name: each.value for each in plugin.env or ()}
        return _Bearer(lambda: _run_plugin([plugin.command, *(plugin.args or ())], environment), keep=True)
    if user.username and user.password:
        return httpx.BasicAuth(user.username, user.password)
    if user.auth_provider:
        raise ValueError("auth-provider is not supported")
    return None


class _Bearer(httpx.Auth):
    def __init__(self, get_token: Callable[[], str], *, keep: bool) -> None:
        """With `keep`, a token is used until the server refuses it. Otherwise each request gets its own."""
        self._get_token = get_token
        self._keep = keep
        self._kept: str | None = None

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if self._kept:
            request.headers["Authorization"] = f"Bearer {self._kept}"
            if (yield request).status_code != 401:
                return
        token = self._get_token()
        self._kept = token if self._keep else None
        request.headers["Authorization"] = f"Bearer {token}"
        yield request


def _run_plugin(command: list[str], environment: dict[str, str]) -> str:
    try:
        output = subprocess.check_output(command, env=environment, timeout=_PLUGIN_TIMEOUT)
        return str(json.loads(output)["status"]["token"])
    except (subprocess.SubprocessError, ValueError, LookupError, TypeError) as error:
        # Not the error's own text, which repeats the command's arguments.
        raise ApiFailure(f"the credential plugin {command[0]} gave no token ({type(error).__name__})") from None
