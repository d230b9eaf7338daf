"""`helm uninstall`, as an administrator types it."""

import json

from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline
from tests.cluster.harness.release import CHART

KINDS = "pods,jobs,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"


def test_it_is_refused_while_a_pod_has_a_volume_and_the_release_lives_on(cluster, lab, driver, namespace):
    with driver.another("bulkhead-leaving", {"dataDir": "/var/lib/leaving-data"}) as release:
        where = release.name, f"--namespace={release.namespace}"
        release.wait_ready()
        volumes = {"v": inline(size="8Mi", driver=release.driver_name)}
        user = namespace.create_pod("user", volumes)
        finished = namespace.create_pod("finished", volumes, script="true", restartPolicy="Never")
        namespace.create_pod("of-another-release", {"v": inline(size="8Mi")})
        user.wait_running()
        finished.wait_for_phase("Succeeded")
        # A rollback keeps the hook of the first revision.
        cluster.helm("rollback", *where, "1")

        refused = cluster.helm("uninstall", *where, check=False)
        assert refused.returncode == 1
        assert f"could not end without it: {namespace.name}/user. " in refused.stderr
        assert f"helm uninstall {release.name} -n {release.namespace} --no-hooks" in refused.stderr
        assert json.loads(cluster.helm("status", *where, "--output=json").stdout)["info"]["status"] == "deployed"
        cluster.helm("upgrade", *where, CHART, "--reuse-values")

        user.delete(wait=False)
        cluster.helm("uninstall", *where)
        assert user.get() is None
        own = {"namespace": release.namespace, "selector": f"app.kubernetes.io/instance={release.name}"}
        eventually(lambda: not cluster.get(KINDS, **own), "every object of the release to go")
