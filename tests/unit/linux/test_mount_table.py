import os

from bulkhead.linux.mount_table import MountEntry, parse_entry


def test_escapes_and_optional_fields_are_read():
    line = b"41 30 7:524288 / /a\\040b\\012c\\134d rw master:1 shared:7 - ext4 /dev/loop524288 rw,errors=remount-ro\n"
    device = os.makedev(7, 524288)
    assert parse_entry(line) == MountEntry(41, 30, device, "/a b\nc\\d", True, "ext4", "/dev/loop524288", slave=True)


def test_a_slave_mount_is_not_shared_and_a_source_may_be_empty_or_a_path_not_utf_8():
    entry = parse_entry(b"41 30 0:5 / /\xff rw master:1 - tmpfs  rw\n")
    assert (entry.shared, entry.source, os.fsencode(entry.path)) == (False, "", b"/\xff")
