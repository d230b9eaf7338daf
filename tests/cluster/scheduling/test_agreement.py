"""The policies on a real API server, beside the driver's parser."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bulkhead.capacity.charges import charge
from bulkhead.errors import BulkheadError
from bulkhead.model import DEFAULT_DRIVER_NAME, Medium
from bulkhead.quantity import quantity_bytes
from bulkhead.volumes.request.attributes import parse_attributes
from bulkhead.volumes.request.size_limits import check_reservation, size_asked
from tests.cluster.harness.admission import denial, dry_run
from tests.cluster.harness.pods import inline, pod_manifest
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, policies_only, requests_of
from tests.cluster.scheduling.cases import BYTES, CASES, CASES_UNDER_LIMITS, LIMITS, Case

CHART_VALUES = SCHEDULING_VALUES

LARGEST_REQUEST = quantity_bytes("8Pi")
FROM_KUBELET = {
    f"csi.storage.k8s.io/{key}": "true"
    for key in ("pod.name", "pod.namespace", "pod.uid", "serviceAccount.name", "ephemeral")
}


def by_driver(case, default_disk_size=None, largest=None, *, allow_unreserved=True):
    """The disk charge, or the refusal."""
    try:
        attributes = parse_attributes(case.attributes | FROM_KUBELET, case.fs_type)
        check_reservation(attributes, allow_unreserved=allow_unreserved)
        size = size_asked(attributes, default_disk_size, largest)
    except BulkheadError as error:
        return str(error)
    if attributes.fs_type.medium is Medium.MEMORY:
        return 0
    return min(charge(attributes.fs_type, size), LARGEST_REQUEST) if attributes.reserve else 0


def by_policies(namespace, case, driver_name=DEFAULT_DRIVER_NAME):
    """The same from the API server."""
    volumes = {"scratch": inline(case.attributes, driver=driver_name, fs_type=case.fs_type)}
    reply = dry_run(namespace, pod_manifest("case", volumes))
    if reply.status == 201:
        return sum(requests_of(reply.json(), f"{driver_name}/disk"))
    message = denial(reply)
    assert message.startswith('volume "scratch": ')
    return message


def check(case, driver, policies):
    if case.fix is None:
        assert isinstance(driver, int), driver
        assert policies == driver
    else:
        for refusal in (driver, policies):
            assert isinstance(refusal, str), (driver, policies)
            assert case.fix in refusal


@pytest.fixture(scope="module")
def limited(policed, driver):
    with policies_only(policed, driver, "limited", LIMITS) as release:
        yield release


@pytest.mark.parametrize("case", CASES, ids=str)
def test_policies_and_driver_give_the_same_charge_or_the_same_fix(policed, case):
    check(case, by_driver(case), by_policies(policed, case))


@pytest.mark.parametrize("case", CASES_UNDER_LIMITS, ids=str)
def test_they_agree_on_the_default_and_the_largest_size(policed, limited, case):
    default, largest = (quantity_bytes(LIMITS[name]) for name in ("defaultDiskSize", "maxVolumeSize"))
    driver = by_driver(case, default, largest, allow_unreserved=False)
    check(case, driver, by_policies(policed, case, limited.driver_name))


digits = st.text("0123456789", min_size=1, max_size=20)
quantities = st.builds(
    "{}{}{}".format,
    digits,
    st.just("") | digits.map(".{}".format),
    st.sampled_from(["", "k", "Ki", "M", "Mi", "G", "Gi", "Ti", "P", "Pi", "E", "m", "u", "n", "e6", "E+09", "e-12"]),
)


@settings(max_examples=200)
@given(key=st.sampled_from(["size", "size", BYTES]), size=quantities, fs_type=st.sampled_from(["", "xfs", "tmpfs"]))
def test_they_round_any_quantity_alike(policed, key, size, fs_type):
    case = Case({key: size}, fs_type)
    driver, policies = by_driver(case), by_policies(policed, case)
    assert policies == driver or (isinstance(policies, str) and isinstance(driver, str))


def test_no_good_volume_hides_a_bad_one_after_it(policed):
    """The policy admits what it fails to evaluate, so accepting a volume alone does not show that it was read."""
    good = {f"v{n}": inline(case.attributes, fs_type=case.fs_type) for n, case in enumerate(CASES) if case.fix is None}
    # This breaks only the last rule. An error on the way would show as an admission.
    volumes = good | {"last": inline(size="64Mi", evictAt="65Mi")}
    assert denial(dry_run(policed, pod_manifest("many", volumes))).startswith('volume "last": evictAt')
