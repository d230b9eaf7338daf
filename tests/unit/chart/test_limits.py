"""The chart refuses exactly those limits that would make the driver exit."""

import re

import pytest

from bulkhead.errors import InvalidRequest
from tests.support.chart import helm_template
from tests.support.flags import parse


def driver_accepts(values):
    flags = ["--" + re.sub("(?=[A-Z])", "-", name).lower() + f"={value}" for name, value in values.items()]
    try:
        parse(*flags)
    except InvalidRequest:
        return False
    return True


@pytest.mark.parametrize(
    ("values", "refusal"),
    [
        ({"maxVolumeSize": "0"}, "maxVolumeSize 0 would refuse every volume"),
        ({"maxVolumeSize": "4k"}, "would refuse every volume"),
        ({"maxVolumeSize": "4Ki"}, None),
        ({"maxVolumeSize": "4095.5"}, None),
        ({"defaultDiskSize": "0"}, "write at least 1Mi"),
        ({"defaultDiskSize": "1M"}, "write at least 1Mi"),
        ({"defaultDiskSize": "1048575"}, "write at least 1Mi"),
        ({"defaultDiskSize": "01024Ki"}, None),
        ({"defaultDiskSize": "1.5Gi", "maxVolumeSize": "1536Mi"}, None),
        ({"defaultDiskSize": "1.5Gi", "maxVolumeSize": "1610612735"}, "is above maxVolumeSize"),
        ({"defaultDiskSize": "1G", "maxVolumeSize": "1G"}, "rounded up to 4Ki"),
        ({"defaultDiskSize": "1T", "maxVolumeSize": "1Ti"}, None),
        ({"diskBudget": "8Ei"}, "diskBudget 8Ei does not fit 64 bits"),
        ({"minFree": "9999999999999999999"}, "does not fit 64 bits"),
        ({"diskBudget": "9E", "memoryBudget": "0", "minFree": "12.5%"}, None),
    ],
)
def test_the_chart_and_the_driver_agree(values, refusal):
    done = helm_template(values)
    assert driver_accepts(values) == (done.returncode == 0) == (refusal is None), done.stderr
    assert refusal is None or refusal in done.stderr
