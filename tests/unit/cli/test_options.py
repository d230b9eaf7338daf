import os
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest

from bulkhead import __version__
from bulkhead.capacity.limits import Limits
from bulkhead.cli.main import build_parser, main
from bulkhead.errors import InvalidRequest
from tests.support.flags import parse


def test_the_defaults():
    settings = parse()
    assert settings.limits == Limits(Fraction(1, 2), Fraction(1, 4), Fraction(16, 100), 0, None, None, False, False)
    assert settings.data_dir == Path("/var/lib/bulkhead")
    assert (settings.eviction, settings.controller, settings.metrics_address) == ("warn", False, None)


def test_the_socket_and_the_data_dir_follow_the_kubelet_dir_and_the_name():
    settings = parse("--kubelet-dir=/k/", "--driver-name=fast.csi")
    assert settings.endpoint == Path("/k/plugins/fast.csi/csi.sock")
    assert settings.data_dir == Path("/k/bulkhead")


def test_a_flag_beats_its_variable_and_an_empty_variable_is_unset():
    environment = {"BULKHEAD_MIN_FREE": "1Gi", "BULKHEAD_DISK_BUDGET": "1Gi", "BULKHEAD_CONTROLLER": "true"}
    settings = parse("--min-free=0", **environment, BULKHEAD_ENDPOINT="", CSI_ENDPOINT="unix:///csi.sock")
    assert (settings.limits.min_free, settings.limits.disk_budget, settings.controller) == (0, 2**30, True)
    assert settings.endpoint == Path("/csi.sock")


@pytest.mark.parametrize(
    ("text", "address"), [(":1", ("", 1)), ("[::1]:2", ("::1", 2)), ("localhost:3", ("localhost", 3))]
)
def test_addresses(text, address):
    assert parse(f"--metrics-address={text}").metrics_address == address


@pytest.mark.parametrize(
    ("flags", "environment", "message"),
    [
        (["--disk-budget=150%"], {}, '--disk-budget: "150%" is not a share'),
        (
            [],
            {"BULKHEAD_MIN_FREE": "10GB"},
            'BULKHEAD_MIN_FREE: "10GB" is not a Kubernetes quantity of bytes; write 10G',
        ),
        ([], {"BULKHEAD_CONTROLLER": "maybe"}, "true or false"),
        (["--max-volume-size=0"], {}, "would refuse every volume"),
        (["--default-disk-size=5"], {}, "at least 1048576"),
        (["--default-disk-size=2Gi", "--max-volume-size=1Gi"], {}, "is above --max-volume-size"),
        (["--endpoint=tcp://localhost:1"], {}, "unix://"),
        (["--metrics-address=9809"], {}, "HOST:PORT"),
        (["--driver-name=../x"], {}, "domain name"),
        (["--eviction=on"], {}, "enforce, warn or off"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(flags, environment, message):
    with pytest.raises(InvalidRequest, match=re.escape(message)):
        parse(*flags, **environment)


def test_the_manual_lists_every_flag():
    flags = build_parser().parse_args(["serve"]).flags
    manual = (Path(__file__).parents[3] / "docs" / "reference.md").read_text()
    table = manual.partition("## Chart values and flags\n")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\|[^|]*\| `--([a-z-]+)", table, re.MULTILINE)) == {flag.name for flag in flags}


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"bulkhead {__version__}\n"


def test_grpcs_fork_handlers_are_off_before_it_is_imported():
    script = "import bulkhead.rpc.client, grpc._cython.cygrpc as c; print(c.is_fork_support_enabled())"
    environment = {**os.environ, "GRPC_ENABLE_FORK_SUPPORT": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "False\n"
