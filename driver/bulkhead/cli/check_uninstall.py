"""`bulkhead check-uninstall`: fails while any pod of the cluster has a volume. The chart's pre-delete hook runs it."""

import time
from collections.abc import Sequence

from bulkhead.cli.settings import HelmRelease, Settings
from bulkhead.errors import BulkheadError, InvalidRequest
from bulkhead.kube.client.api import Api
from bulkhead.kube.client.connection import api_client, load_config
from bulkhead.kube.helm_release import cancel_uninstall
from bulkhead.kube.volume_users import VolumeUsers, volume_users

PATIENCE = 45.0  # for pods that were just deleted; the default grace period is 30 s
PAUSE = 2.0

_MOST_NAMED = 20


def execute(settings: Settings) -> int:
    if not settings.has_api_access():
        raise InvalidRequest("check-uninstall needs the API; set --kubeconfig, or run in a pod")
    with api_client(load_config(settings.kubeconfig)) as client:
        api = Api(client)
        is_free, verdict = _verdict(api, settings.driver_name)
        if not is_free and (release := settings.helm_release):
            verdict += _keep_upgradable(api, release)
            verdict += f" To uninstall anyway: helm uninstall {release.name} -n {release.namespace} --no-hooks"
    print(verdict)  # on one line, since Helm 4 shows a hook's line breaks as \n
    return int(not is_free)


def _verdict(api: Api, driver_name: str) -> tuple[bool, str]:
    try:
        users = _after_ending_pods(api, driver_name)
    except BulkheadError as error:
        return False, f"Not uninstalling: cannot tell whether pods have volumes of {driver_name}: {error}. Try again."
    if pods := users.pods + [f"{name} (terminating)" for name in users.ending_pods]:
        return False, (
            f"Not uninstalling: these pods have volumes of {driver_name}, and could not end without it: "
            f"{_listed(pods)}. Remove any label {driver_name}/adopt from their namespaces, delete or replace the pods, "
            "and try again."
        )
    claims = f" The data of these claims stays on their nodes: {_listed(users.idle_claims)}."
    return True, f"No pod has a volume of {driver_name}.{claims if users.idle_claims else ''}"


def _after_ending_pods(api: Api, driver_name: str) -> VolumeUsers:
    """Waits only if that can change the verdict."""
    deadline = time.monotonic() + PATIENCE
    while (users := volume_users(api, driver_name)).ending_pods and not users.pods and time.monotonic() < deadline:
        time.sleep(PAUSE)
    return users


def _keep_upgradable(api: Api, release: HelmRelease) -> str:
    """Returns what the user must do, if anything."""
    try:
        cancel_uninstall(api, release.namespace, release.name, release.revision)
    except BulkheadError as error:
        return (
            f" Helm may now list the release as uninstalling, which could not be undone: {error}. Before an upgrade, "
            f"run `helm rollback {release.name} REVISION -n {release.namespace}` with its present revision."
        )
    return ""


def _listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest
