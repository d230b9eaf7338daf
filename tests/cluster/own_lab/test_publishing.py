"""What the workflow does for a tag, with a registry inside the lab. Each test goes on from the one before."""

import subprocess
import sys
import tarfile
import zipfile

import pytest
import yaml

from bulkhead import __version__
from tests.cluster.harness import images
from tests.cluster.harness.commands import eventually, run
from tests.cluster.harness.manual import snippet
from tests.support.needs import need_programs

pytestmark = [pytest.mark.release, pytest.mark.timeout(900)]

LAB_SETTINGS = {"LAB_DISK": "4G"}
REGISTRY = "127.0.0.1:5000"
IMAGE = f"{REGISTRY}/owner/bulkhead"
TAG = f"v{__version__}"
GIT = "git -c user.name=test -c user.email=test@example.com"
WHEEL = f"dist/bulkhead_csi-{__version__}-py3-none-any.whl"
CHART = f"dist/bulkhead-{__version__}.tgz"


@pytest.fixture(scope="module")
def trust(lab):
    """Starts the registry, and gives the command after which a shell trusts it."""
    need_programs("docker-registry", "skopeo")
    tls = {"certificate": f"{lab.directory}/tls.crt", "key": f"{lab.directory}/tls.key"}
    storage = {"filesystem": {"rootdirectory": f"{lab.directory}/registry"}}
    settings = lab.directory / "registry.yaml"
    settings.write_text(yaml.safe_dump({"version": 0.1, "storage": storage, "http": {"addr": REGISTRY, "tls": tls}}))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*lab.network, "docker-registry", "serve", settings], **quiet) as registry:
        try:
            eventually(lambda: REGISTRY in lab.sh("ss --listening --tcp --numeric"), "the registry")
            yield f"export SSL_CERT_FILE={tls['certificate']}\n"
        finally:
            registry.terminate()


def test_one_command_builds_all_three_with_the_owners_licence(admin):
    (admin.checkout / "LICENSE").write_text("The owner's choice\n")
    admin.type(f"git add LICENSE; {GIT} commit -m 'Choose a licence'")
    with images.release_environment() as variables:
        make = ["make", "-C", admin.checkout, "dist", f"IMAGE={IMAGE}"]
        run("unshare", "--mount", "env", *variables, *make, timeout=800)
    built = {f"dist/{file.name}" for file in (admin.checkout / "dist").iterdir()}
    assert built == {WHEEL, CHART, f"dist/bulkhead-image-{__version__}.tar"}
    with zipfile.ZipFile(admin.checkout / WHEEL) as wheel, tarfile.open(admin.checkout / CHART) as chart:
        assert f"bulkhead_csi-{__version__}.dist-info/licenses/LICENSE" in wheel.namelist()
        assert "bulkhead/LICENSE" in chart.getnames()
    assert admin.type("git status --short") == ""


def test_a_build_of_another_commit_is_not_published(admin):
    admin.type(f"git tag --force {TAG} $({GIT} commit-tree -m later -p HEAD 'HEAD^{{tree}}')")
    assert "run make dist again" in admin.type(f"! deploy/release publish {TAG}")


def test_the_published_chart_needs_no_value(admin, trust):
    admin.type(f"{trust}git tag --force {TAG}; deploy/release publish {TAG}")
    admin.type(f"""{trust}
        helm install bulkhead oci://{IMAGE}/charts/bulkhead --version {__version__} -n kube-system
        kubectl -n kube-system rollout status daemonset/bulkhead --timeout=2m
    """)
    assert f'Successfully pulled image "{IMAGE}:{__version__}"' in admin.type("kubectl -n kube-system get events")
    licence = f"cat /opt/bulkhead/lib/*/site-packages/bulkhead_csi-{__version__}.dist-info/licenses/LICENSE"
    assert "owner's choice" in admin.type(f"kubectl -n kube-system exec daemonset/bulkhead -- sh -c '{licence}'")
    assert "No space left on device" in admin.type(snippet("getting-started.md", "name: runaway"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_plugin_works_outside_the_checkout(admin, tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path)
    requirement = admin.checkout / WHEEL if source == "wheel" else f"git+file://{admin.checkout}"
    run(tmp_path / "bin/pip", "install", "--no-compile", requirement)
    printed = admin.type(f"""
        cd /; PATH={tmp_path}/bin:$PATH
        command -v kubectl-bulkhead
        for command in doctor top "volumes -A" "audit -A"; do kubectl bulkhead $command; done
    """)
    assert printed.startswith(f"{tmp_path}/bin/kubectl-bulkhead\n")
    assert "TO LINE" in printed
