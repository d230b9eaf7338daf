"""Takes back the status that Helm gives a release before its pre-delete hooks run.

Helm leaves a release `uninstalling` when such a hook fails, and then refuses to upgrade it. It keeps each revision in a
Secret, as JSON that is gzipped and then encoded in base64, and repeats the status in a label.
"""

import base64
import gzip
import json
from collections.abc import Iterator

from msgspec import field

from bulkhead.errors import NotPossible
from bulkhead.kube.client.api import Api, path_of
from bulkhead.kube.decoding import ApiFailure
from bulkhead.schema import Named

# A rollback makes a new revision with the hooks of an old one, so a hook knows its revision only roughly. The chart
# grants the Secrets of the same span.
REVISIONS_AROUND = 30


class _Secret(Named):
    data: dict[str, str] = field(default_factory=dict)


def cancel_uninstall(api: Api, namespace: str, release: str, near_revision: int) -> None:
    """Changes nothing unless the latest revision is `uninstalling`."""
    statuses, latest = [], None
    for latest in _revisions(api, namespace, release, near_revision):
        statuses.append(latest.metadata.labels.get("status"))
    if latest is None:
        raise NotPossible(f"no Secret in {namespace} holds it")
    if statuses[-1] != "uninstalling":
        return
    # An earlier revision stays `deployed` only when the upgrade from it has failed.
    status = "failed" if "deployed" in statuses else "deployed"
    patch = {
        "metadata": {"resourceVersion": latest.metadata.resource_version, "labels": {"status": status}},
        "data": {"release": _with_status(latest, status)},
    }
    api.merge(path_of("namespaces", namespace, "secrets", latest.metadata.name), patch, Named)


def _revisions(api: Api, namespace: str, release: str, near: int) -> Iterator[_Secret]:
    for number in range(max(1, near - REVISIONS_AROUND), near + REVISIONS_AROUND + 1):
        name = f"sh.helm.release.v1.{release}.v{number}"
        try:
            yield api.get(path_of("namespaces", namespace, "secrets", name), _Secret)
        except ApiFailure as error:
            if error.status != 404:
                raise


def _with_status(secret: _Secret, status: str) -> str:
    """The API adds a second layer of base64."""
    try:
        record = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret.data["release"]))))
        record["info"] |= {"status": status, "description": "Uninstall refused"}
        record["info"].pop("deleted", None)
    except (KeyError, TypeError, ValueError, EOFError, OSError) as error:
        raise NotPossible(f"the Secret {secret.metadata.name} has an unknown format ({error})") from error
    return base64.b64encode(base64.b64encode(gzip.compress(json.dumps(record).encode()))).decode()
