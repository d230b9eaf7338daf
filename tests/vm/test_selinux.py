"""With SELinux enforcing."""

from tests.vm.harness import project
from tests.vm.harness.guest import OTHER_CORE, booted

pytestmark = OTHER_CORE

LABEL_THE_DISK = (
    "mount -t proc proc /proc; "
    "setfiles -F -m -e /proc /etc/selinux/default/contexts/files/file_contexts /; "
    "umount /proc"
)


def test_doctor_passes_and_volumes_take_labels(scratch):
    settings = project.settings(scratch)
    settings["VM_PREPARE"] += f"; {LABEL_THE_DISK}"
    with booted(scratch / "vm", "6.12", VM_CMDLINE="security=selinux enforcing=1", **settings) as guest:
        assert guest.sh("cat /sys/fs/selinux/enforce") == "1"
        assert "ok    unreserved" in guest.sh(f"{project.ENTER}; python3 -m bulkhead doctor --allow-unreserved")
        assert len(project.pytest_in(guest, "tests/vm/in_guest/test_selinux.py")) == 5
