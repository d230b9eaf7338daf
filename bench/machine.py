"""Describes the machine, because no figure means much without it."""

import json
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import psutil

from bulkhead.model import GIB


def _output(*command):
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=30)


def _version(program, option):
    return re.search(r"\d+(\.\d+)+|$", _output(program, option)).group() or "(no version)"


def file_system(directory):
    """The mount that holds the directory, as findmnt describes it."""
    found = _output("findmnt", "--json", "--nofsroot", "--output=SOURCE,FSTYPE,OPTIONS", "--target", directory)
    return json.loads(found)["filesystems"][-1]


def _disk(directory):
    mount = file_system(directory)
    text = f"{mount['fstype']} on {mount['source']}, {shutil.disk_usage(directory).total / GIB:.0f} GiB"
    # Both change what the plain directory pays for an fsync or an unlink.
    device = Path(mount["source"]).resolve().name
    if mount["fstype"] == "ext4" and not any(Path("/proc/fs/jbd2").glob(f"{device}-*")):
        text += ", with no journal"
    if "discard" in mount["options"].split(","):
        text += ", mounted with `discard`"
    return text


def describe(directory):
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", processor, re.MULTILINE)
    virtual = ", in a virtual machine" if re.search(r"\bhypervisor\b", processor) else ""
    programs = {
        "mke2fs": "-V",
        "mkfs.xfs": "-V",
        "fio": "--version",
        "hostpathplugin": "--version",
        "kubelet": "--version",
    }
    versions = [f"{name} {_version(name, option)}" for name, option in programs.items() if shutil.which(name)]
    return {
        "Processor": f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}{virtual}",
        "Memory": f"{psutil.virtual_memory().total / GIB:.0f} GiB",
        "Disk": _disk(directory),
        "Kernel": f"Linux {platform.release().partition('-')[0]}",
        "Programs": ", ".join([f"Python {platform.python_version()}", *versions]),
        "Load average at the start": f"{os.getloadavg()[0]:.1f}",
    }
