"""What the driver's pod gets of the node in order to bound layers."""

import pytest

from tests.support.chart import helm_template, render


def runtime_access(layers):
    """The driver's variables about the runtime, and the propagation of each directory of the node's but kubelet's."""
    spec = render({"layers": layers}).one("DaemonSet")["spec"]["template"]["spec"]
    driver, paths = (
        spec["containers"][0],
        {it["name"]: it["hostPath"]["path"] for it in spec["volumes"] if "hostPath" in it},
    )
    mounts = [it for it in driver["volumeMounts"] if it["name"] in paths.keys() - {"kubelet-dir"}]
    assert all(paths[it["name"]] == it["mountPath"] for it in mounts)
    variables = {it["name"]: it["value"] for it in driver["env"] if "NRI" in it["name"] or "CONTAINERD" in it["name"]}
    return variables, {it["mountPath"]: it["mountPropagation"] for it in mounts}


@pytest.mark.parametrize("layers", [{}, None, {"containerdRoot": "/data/containerd"}])
def test_unless_it_is_enabled_the_driver_gets_nothing_of_the_runtime(layers):
    assert runtime_access(layers) == ({}, {})


def test_the_paths_of_another_distribution():
    sockets = {"containerdSocket": "/run/k3s/containerd/containerd.sock", "nriSocket": "/run/k3s/containerd/nri.sock"}
    variables, mounts = runtime_access({"enabled": True, "containerdRoot": "/var/lib/k3s/containerd/", **sockets})
    assert mounts == {"/var/lib/k3s/containerd": "Bidirectional", "/run/k3s/containerd": "HostToContainer"}
    assert variables == {
        "BULKHEAD_CONTAINERD_ROOT": "/var/lib/k3s/containerd",
        "BULKHEAD_CONTAINERD_SOCKET": sockets["containerdSocket"],
        "BULKHEAD_NRI_SOCKET": sockets["nriSocket"],
    }


@pytest.mark.parametrize("path", ["containerd.sock", "unix:///run/containerd/containerd.sock", "/run/containerd.sock"])
def test_a_socket_whose_directory_cannot_be_mounted_is_refused(path):
    assert "containerdSocket" in helm_template({"layers": {"enabled": True, "containerdSocket": path}}).stderr
