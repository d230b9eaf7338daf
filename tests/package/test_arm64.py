"""The image is published for arm64 too, and the other tests do not run on that processor."""

import importlib
import pkgutil
import re
import subprocess
import sys

import bulkhead.linux
from bulkhead.linux import syscalls
from tests.support.needs import need_programs
from tests.support.release import REPOSITORY

COMPILER = "aarch64-linux-gnu-gcc"
HEADERS = """
#define _GNU_SOURCE
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sched.h>
#include <linux/capability.h>
#include <linux/fiemap.h>
#include <linux/fsmap.h>
#include <linux/loop.h>
#include <linux/mount.h>
#include <xfs/xfs.h>
// Debian 12's headers lack these two, which the kernel's ext4.h defines in this way.
#define FS_IOC_SHUTDOWN XFS_IOC_GOINGDOWN
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, __u64)
"""
KERNELS_NAMES = re.compile(r"_?(\w*_IOC_\w+|FI(?:THAW|TRIM)|(?:LOOP|MS|CLONE|FSCONFIG|STATX|CAP)_\w+)")


def build(source, tmp_path):
    """Returns the compiler's errors."""
    need_programs(COMPILER)
    argv = [COMPILER, "-w", "-fno-builtin", "-idirafter", "/usr/include", "-x", "c", "-", "-o", tmp_path / "program"]
    return subprocess.run(argv, input=source, capture_output=True, text=True).stderr


def test_every_pinned_dependency_has_a_wheel_for_the_images_base(tmp_path):
    """Debian 12 has Python 3.11 and glibc 2.36."""
    pins = REPOSITORY / "deploy/requirements.txt"
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", *(f"_2_{minor}" for minor in range(17, 37)))]
    target = ["--python-version=3.11", "--only-binary=:all:", *platforms]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", tmp_path]
    subprocess.run([*download, *target, "--requirement", pins], check=True)
    wheels = [wheel.name for wheel in tmp_path.iterdir()]
    assert len(wheels) == pins.read_text().count("==")
    assert [name for name in wheels if not name.endswith(("_aarch64.whl", "-none-any.whl"))] == []


def test_the_numbers_of_system_calls_and_ioctls_are_arm64s(tmp_path):
    numbers = {f"SYS_{name}": number for name, number in syscalls._BY_NUMBER.items()}
    for module in pkgutil.iter_modules(bulkhead.linux.__path__, "bulkhead.linux."):
        for name, value in vars(importlib.import_module(module.name)).items():
            if match := KERNELS_NAMES.fullmatch(name):
                numbers[match[1]] = value
    assert {"SYS_fsopen", "FS_IOC_FIEMAP", "LOOP_CONFIGURE", "XFS_IOC_SET_RESBLKS"} <= numbers.keys()
    checks = "".join(f'_Static_assert({name} == {value}, "{name}");\n' for name, value in numbers.items())
    assert build(f"{HEADERS}{checks}int main() {{}}", tmp_path) == ""


def test_arm64s_libc_has_every_other_call(tmp_path):
    source = "".join(file.read_text() for file in (REPOSITORY / "driver/bulkhead").rglob("*.py"))
    names = set(re.findall(r'\bcall\(\s*"(\w+)"', source)) - syscalls._BY_NUMBER.keys()
    assert {"statx", "getdents64", "pivot_root"} <= names
    declarations, calls = ("".join(form.format(name) for name in names) for form in ("int {}();", "{}();"))
    assert build(f"{declarations} int main() {{ {calls} }}", tmp_path) == ""
