"""What a test needs from the machine."""

import os
import shutil

import pytest


def need(condition, reason):
    """Skip where the machine cannot do it. In CI that is a failure, so a broken runner cannot pass."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI cannot skip this: {reason}", pytrace=False)
    pytest.skip(reason)


def need_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    need(not missing, f"this needs {', '.join(missing)} on PATH")


def outside_program(name):
    """The path of a program that no package provides. Its absence is a skip, in CI too."""
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")
