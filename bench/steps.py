"""Where the time of a publish plus an unpublish goes."""

import json
from collections import Counter
from functools import partial

from bench import plugins, timed_driver
from bench.cycles import cycle_ms
from bench.plugins import Inline
from bench.results import Row
from bench.timed_driver import TOTAL
from bulkhead.model import GIB
from tests.support.driver import start_command

GRPC, PYTHON = "gRPC at both ends, and the log", "Python, and other calls"
VOLUMES = {"Memory": {"medium": "Memory"}, "1 GiB ext4": {}}
WARM_UP = 3


def steps_of_a_cycle(bench):
    rows = []
    for name, attributes in VOLUMES.items():
        cycles = _timed_cycles(bench, attributes)
        steps = sum(cycles, Counter()).most_common()
        rows += [Row(f"{name}: {step}", "ms", [cycle[step] for cycle in cycles]) for step, _ in steps]
    return rows


def _timed_cycles(bench, attributes):
    output = bench.scratch / "steps.json"
    with plugins.bulkhead(bench.scratch, spawn=partial(_spawn, output)) as driver:
        make_volume = partial(Inline, driver, GIB, **attributes)
        seen_by_client = [cycle_ms(make_volume) for _ in range(WARM_UP + bench.scale.cycles)]
        assert driver.stop() == 0, driver.log
    calls = [Counter(call) for call in json.loads(output.read_text())]
    cycles = []
    for whole, publish, unpublish in zip(seen_by_client, calls[::2], calls[1::2], strict=True):
        steps = publish + unpublish
        in_driver = steps.pop(TOTAL)
        cycles.append(Counter({**steps, PYTHON: in_driver - steps.total(), GRPC: whole - in_driver}))
    return cycles[WARM_UP:]


def _spawn(output, arguments, environment, log):
    return start_command([output, *arguments], environment, log, module=timed_driver.__name__)
