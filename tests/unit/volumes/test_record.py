"""A volume's record, written and read back."""

import json
from fractions import Fraction

import pytest

from bulkhead.model import GIB, MIB, InodeRule, Kind, PodRef, Publication, Record, ScalingRules
from bulkhead.volumes.request.attributes import parse_attributes
from bulkhead.volumes.store import record


def volume(**attributes):
    publication = Publication("/target", flags=("noatime",), pod=PodRef("team", "pod", "uid"), name="scratch")
    spec = parse_attributes(attributes).spec(GIB)
    return Record("id", Kind.INLINE, spec, "digest", GIB, 2000, (publication,), 73, 2 * GIB, 512)


@pytest.mark.parametrize(
    ("attributes", "asked"),
    [
        ({}, ScalingRules()),
        ({"inodes": "max", "nodev": "true", "owner": "0"}, ScalingRules(InodeRule.MOST)),
        ({"evictAt": "87.5%"}, ScalingRules(evict_at=Fraction(7, 8))),
        ({"evictAt": "100%"}, ScalingRules(evict_at=Fraction(1))),
        ({"evictAt": "896Mi", "inodes": "1000"}, ScalingRules(1000, 896 * MIB)),
    ],
)
def test_a_record_keeps_what_was_asked_and_is_in_the_first_format(attributes, asked):
    stored = record.encode(volume(**attributes))
    read = record.decode(stored)
    assert read == volume(**attributes)
    assert (read.spec.asked, type(read.spec.asked.evict_at)) == (asked, type(asked.evict_at))
    assert json.loads(stored)["format"] == 1


@pytest.mark.parametrize(
    "attributes", [{"nosuid": "false"}, {"nodev": "false"}, {"owner": "0:7"}, {"reserve": "false"}]
)
def test_what_the_first_release_would_mount_wrongly_is_in_the_second_format(attributes):
    stored = record.encode(volume(**attributes))
    assert json.loads(stored)["format"] == 2
    assert record.decode(stored) == volume(**attributes) != volume()


def test_a_record_of_the_first_release_keeps_its_figures_and_claims_no_knowledge():
    stored = json.loads(record.encode(volume(evictAt="50%")))
    for field in ("asked", "image_size", "sector_size"):
        del stored[field]
    read = record.decode(json.dumps(stored).encode())
    assert (read.spec.evict_at, read.spec.inodes) == (GIB // 2, stored["spec"]["inodes"])
    assert (read.spec.asked, read.spec.evict_share, read.image_size, read.sector_size) == (None,) * 4
    assert json.loads(record.encode(read)) == stored


def test_a_share_that_cannot_be_is_malformed():
    stored = record.encode(volume(evictAt="50%")).replace(b"[1,2]", b"[1,0]")
    with pytest.raises(record.Unreadable, match="malformed"):
        record.decode(stored)
