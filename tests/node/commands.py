"""Runs the commands other than `serve`."""

import json
import re
import subprocess
import sys

from tests.support.driver import clean_environment


def bulkhead(*arguments, before=(), **environment):
    command = [*before, sys.executable, "-m", "bulkhead", *map(str, arguments)]
    return subprocess.run(command, env=clean_environment() | environment, capture_output=True, text=True, timeout=120)


def doctor(driver, *flags, **options):
    result = bulkhead(
        "doctor", "--kubelet-dir", driver.kubelet_dir, "--data-dir", driver.data_dir, "--min-free=0", *flags, **options
    )
    rows = [re.split(r" {2,}", line, maxsplit=2) for line in result.stdout.splitlines()]
    return result.returncode, {name: (verdict, finding) for verdict, name, finding in rows}


def listed(driver):
    return json.loads(bulkhead("volumes", "-o", "json", "--data-dir", driver.data_dir).stdout)
