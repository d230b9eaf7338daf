"""Container images for the lab, made without a registry."""

import fcntl
import os
import shutil
import ssl
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.harness.commands import run

REPOSITORY = Path(__file__).parents[3]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bulkhead-tests"

DRIVER_IMAGE = "localhost/bulkhead:test"
_SUITE = "bookworm"  # that of the Dockerfile's default base
_BASE = f"localhost/debian:{_SUITE}"
_TEMPORARY = CACHE / "tmp"
_SLOW = 900


def build_driver(archive, source=REPOSITORY, image=DRIVER_IMAGE):
    """Build a tree's deploy/Dockerfile into `archive`. Unchanged layers come from the cache."""
    with _store():
        build = ["build", "--layers", *_build_flags(), "--file", source / "deploy/Dockerfile"]
        # A tag keeps the slow stages from being pruned along with the layers of earlier source trees.
        _buildah(*build, "--target=dependencies", f"--tag={image}-dependencies", source)
        _buildah(*build, f"--tag={image}", source)
        _buildah("push", image, f"docker-archive:{archive}:{image}")
        _buildah("rmi", "--prune")


@contextmanager
def release_environment():
    """The variables with which `make dist` builds on the same base, in the same cache."""
    with _store():
        settings = CACHE / "storage.conf"
        settings.write_text(f'[storage]\ndriver = "overlay"\ngraphroot = "{CACHE}/storage"\nrunroot = "{CACHE}/run"\n')
        yield [f"CONTAINERS_STORAGE_CONF={settings}", f"BUILDAH_FLAGS={' '.join(_build_flags())}"]


def build(name, archive):
    """Build harness/<name>.Dockerfile on the base, and return the image's name."""
    image, here = f"localhost/{name}:test", Path(__file__).parent
    with _store():
        options = ["--layers", "--pull-never", "--isolation=chroot", f"--build-arg=BASE={_BASE}", f"--tag={image}"]
        _buildah("build", *options, "--format=docker", "--file", here / f"{name}.Dockerfile", here)
        _buildah("push", image, f"docker-archive:{archive}:{image}")
    return image


def wrap_program(program, image, archive):
    """Put `program` alone on the base, as the entry point of `image`."""
    with _store():
        container = _buildah("from", "--pull-never", _BASE).stdout.strip()
        try:
            _buildah("copy", container, Path(program).resolve(), "/program")
            _buildah("config", '--entrypoint=["/program"]', container)
            _buildah("commit", container, f"docker-archive:{archive}:{image}")
        finally:
            _buildah("rm", container)


@contextmanager
def _store():
    """One build at a time, since test runs on one machine share the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # An interrupted buildah leaves its files, and containers that keep old layers from being pruned.
        shutil.rmtree(_TEMPORARY, ignore_errors=True)
        _TEMPORARY.mkdir()
        _buildah("rm", "--all")
        yield


def _buildah(*args, check=True):
    storage = [f"--root={CACHE}/storage", f"--runroot={CACHE}/run", "--storage-driver=overlay"]
    return run(
        "env", f"TMPDIR={_TEMPORARY}", "unshare", "--mount", "buildah", *storage, *args, check=check, timeout=_SLOW
    )


def _build_flags():
    """Makes the base first, if the cache lacks it."""
    if _buildah("inspect", "--type=image", _BASE, check=False).returncode:
        _bootstrap_base()
    return ["--pull-never", "--isolation=chroot", f"--build-arg=BASE={_BASE}", *_trust_of_this_machine()]


def _bootstrap_base():
    with tempfile.TemporaryDirectory(dir=_TEMPORARY) as scratch:
        root = Path(scratch, "root")
        run("unshare", "--mount", "debootstrap", "--variant=minbase", _SUITE, root, timeout=_SLOW)
        for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / unused)
        container = _buildah("from", "scratch").stdout.strip()
        _buildah("copy", container, root, "/")
        _buildah("commit", "--rm", container, _BASE)


def _trust_of_this_machine():
    """Lets pip work behind a proxy that has its own certificate authority."""
    bundle = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    if not bundle:
        return []
    (CACHE / "pip.conf").write_text("[global]\ncert = /run/host-ca.crt\n")
    return [f"--volume={bundle}:/run/host-ca.crt:ro", f"--volume={CACHE}/pip.conf:/etc/pip.conf:ro"]
