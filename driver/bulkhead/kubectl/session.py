"""What every command is given: the API, and the flags that all of them share."""

import shlex
from dataclasses import dataclass

from bulkhead.kubectl.client.api import Api
from bulkhead.model import DEFAULT_DRIVER_NAME


@dataclass(frozen=True, slots=True)
class Session:
    api: Api
    namespace: str | None  # None: all of them
    selector: str = ""
    output: str = "table"
    driver_name: str = DEFAULT_DRIVER_NAME
    node_seconds: float = 5.0  # how long a node has to answer
    context: str = ""
    kubeconfig: str = ""

    @property
    def scope(self) -> str:
        where = f"in namespace {self.namespace}" if self.namespace else "in any namespace"
        return where + (f" with the labels {self.selector}" if self.selector else "")

    def key(self, name: str) -> str:
        """Of one of the driver's labels, annotations or resources."""
        return f"{self.driver_name}/{name}"

    # A command that is offered for copying must reach the cluster that this one did.

    def kubectl(self, *words: str) -> str:
        return shlex.join(["kubectl", *words, *self._target("--context")])

    def helm(self, *words: str) -> str:
        return shlex.join(["helm", *words, *self._target("--kube-context")])

    def plugin(self, *words: str) -> str:
        instance = [] if self.driver_name == DEFAULT_DRIVER_NAME else [f"--driver-name={self.driver_name}"]
        return self.kubectl("bulkhead", *words, *instance)

    def _target(self, context_flag: str) -> list[str]:
        given = {context_flag: self.context, "--kubeconfig": self.kubeconfig}
        return [f"{flag}={value}" for flag, value in given.items() if value]
