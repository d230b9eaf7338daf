"""Asks many nodes at once. One that fails or keeps silent costs its own answer, and no other."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from bulkhead.kube.decoding import ApiFailure
from bulkhead.kubectl.client.api import Forbidden
from bulkhead.kubectl.terminal import progress

T = TypeVar("T")

AT_ONCE = 100


def ask_all(
    title: str, nodes: Collection[str], ask: Callable[[str], T], unanswered: dict[str, str]
) -> Iterator[tuple[str, T]]:
    """Each node's answer as it arrives. Why a node gave none goes into `unanswered`.

    A right can be limited to some nodes, so only a refusal by all of them is raised.
    """
    pool, refusals = ThreadPoolExecutor(AT_ONCE), []
    try:
        asked = {pool.submit(ask, node): node for node in nodes}
        for answer in progress(as_completed(asked), title, "nodes", len(asked)):
            node = asked.pop(answer)
            try:
                yield node, answer.result()
            except ApiFailure as error:
                unanswered[node] = str(error)
                if isinstance(error, Forbidden):
                    refusals.append(error)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if refusals and len(refusals) == len(nodes):
        for node in nodes:
            del unanswered[node]
        raise refusals[0]


def by_cause(causes: Mapping[str, str]) -> list[str]:
    """A phrase for each cause, which names its nodes."""
    nodes = defaultdict(list)
    for node, cause in sorted(causes.items()):
        nodes[cause].append(node)
    return [f"{'node' if len(names) == 1 else 'nodes'} {', '.join(names)}: {cause}" for cause, names in nodes.items()]
