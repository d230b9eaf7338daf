"""One loop device: its ioctls, its node in /dev and its files in sysfs."""

import contextlib
import errno
import fcntl
import functools
import glob
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from bulkhead.errors import NotPossible
from bulkhead.linux.files import opened, read_setting, write_setting

_MAJOR = 7
_CONTROL_DEVICE = os.makedev(10, 237)
_LOOP_CLR_FD, _LOOP_GET_STATUS64, _LOOP_SET_CAPACITY, _LOOP_CONFIGURE = 0x4C01, 0x4C05, 0x4C07, 0x4C0A
_LOOP_CTL_ADD, _LOOP_CTL_REMOVE = 0x4C80, 0x4C81
_AUTOCLEAR, _DIRECT_IO = 0x4, 0x10
_INFO = struct.Struct("=QQQ16x8xII64s112x")  # of loop_info64: device, inode, block device, key size, flags, file name
LARGEST_SECTOR = 4096  # direct I/O then works on a disk with any sector size


@dataclass(frozen=True, slots=True)
class Status:
    backing_file: tuple[int, int]  # device and inode, which hold through renames and mount namespaces
    label: str
    direct_io: bool
    backing_device: int = 0  # if the file is a block device, that device


@dataclass(frozen=True, slots=True)
class LoopDevice:
    number: int

    @property
    def name(self) -> str:
        return f"loop{self.number}"

    @property
    def path(self) -> str:
        return f"/dev/{self.name}"

    def exists(self) -> bool:
        return os.path.exists(f"/sys/block/{self.name}")

    def add(self) -> None:
        with _control() as control:
            fcntl.ioctl(control, _LOOP_CTL_ADD, self.number)

    def remove(self) -> None:
        """The kernel refuses with EBUSY while the device is attached or open."""
        with _control() as control:
            fcntl.ioctl(control, _LOOP_CTL_REMOVE, self.number)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)  # only a node that `open` had to make is still there

    def open(self, flags: int = os.O_RDONLY) -> AbstractContextManager[int]:
        try:
            return opened(self.path, flags)
        except FileNotFoundError:
            # A container's /dev is a snapshot, and lacks the devices made since.
            with contextlib.suppress(FileExistsError):
                os.mknod(self.path, stat.S_IFBLK | 0o600, _number_in(f"/sys/block/{self.name}/dev"))
            return opened(self.path, flags)

    def status(self) -> Status | None:
        """None if the device is not attached."""
        try:
            with self.open() as fd:
                return status(fd)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                return None
            raise

    def backing_path(self) -> str:
        """The file's name as the kernel last knew it, read without opening the device. Empty if unattached."""
        try:
            return read_setting(f"/sys/block/{self.name}/loop/backing_file")
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENODEV):
                return ""
            raise

    def with_partitions(self) -> set[int]:
        """The device numbers of it and its partitions."""
        directory = f"/sys/block/{self.name}"
        return set(map(_number_in, [f"{directory}/dev", *glob.glob(f"{directory}/{self.name}p*/dev")]))

    def device_number(self) -> int:
        return os.makedev(_MAJOR, self.number << _partition_bits())

    def counters(self) -> tuple[int, int, int, int]:
        """Reads, bytes read, writes and bytes written, since the device was added."""
        reads, _, sectors_read, _, writes, _, sectors_written, *_ = read_setting(f"/sys/block/{self.name}/stat").split()
        return int(reads), 512 * int(sectors_read), int(writes), 512 * int(sectors_written)

    def follow_file_size(self) -> None:
        with self.open(os.O_RDWR) as fd:
            fcntl.ioctl(fd, _LOOP_SET_CAPACITY)

    def refuse_discards(self) -> None:
        """A discard would punch a hole in the file and give its space away. The setting lasts until `remove`."""
        setting = f"/sys/block/{self.name}/queue/discard_max_bytes"
        if int(read_setting(setting)):
            write_setting(setting, 0)

    def pass_flushes(self, wanted: bool) -> None:
        """Without them an fsync does not wait for the node's disk. Newer kernels keep the setting for the next file."""
        setting, mode = f"/sys/block/{self.name}/queue/write_cache", "write back" if wanted else "write through"
        if read_setting(setting) != mode:
            write_setting(setting, mode)


def configure(device: int, backing: int, label: str, sector_size: int = LARGEST_SECTOR, discards: bool = False) -> None:
    """Attach a file. The kernel detaches it when the device's last mount and descriptor are gone."""
    # Before Linux 5.19 `refuse_discards` has no effect. Up to 5.15 a key size, with no cipher, does its job.
    info = _INFO.pack(0, 0, 0, 0 if discards else 1, _AUTOCLEAR | _DIRECT_IO, label.encode())
    fcntl.ioctl(device, _LOOP_CONFIGURE, struct.pack("=II", backing, sector_size) + info + bytes(64))


def status(device: int) -> Status:
    holder, inode, itself, _, flags, label = _INFO.unpack(fcntl.ioctl(device, _LOOP_GET_STATUS64, bytes(_INFO.size)))
    return Status((holder, inode), os.fsdecode(label.rstrip(b"\0")), bool(flags & _DIRECT_IO), itself)


def detach_stacked_on(device: int, among: Iterable[LoopDevice]) -> None:
    """Detach the devices whose files are on `device`, and those on them in turn. One in use goes with its last user."""
    attached, below = {each for each in among if each.backing_path()}, {device}
    while stacked := {each for each in attached if _detach_if_on(each, below)}:
        attached -= stacked


def _detach_if_on(candidate: LoopDevice, below: set[int]) -> bool:
    """Adds the candidate to `below` if it was. It is held open, so that it cannot pass to another file meanwhile."""
    with contextlib.suppress(OSError), candidate.open() as fd:  # it has gone, or its file is on a failed disk
        found = status(fd)
        if below & {found.backing_file[0], found.backing_device}:
            below |= candidate.with_partitions()
            fcntl.ioctl(fd, _LOOP_CLR_FD)
            return True
    return False


def sector_size_for(backing: int) -> int:
    """The smallest sector with which a device can do direct I/O on a file: that of the disk which holds the file."""
    holder = os.fstat(backing).st_dev
    for queue in ("queue", "../queue"):  # a partition has its disk's
        with contextlib.suppress(FileNotFoundError):
            setting = f"/sys/dev/block/{os.major(holder)}:{os.minor(holder)}/{queue}/logical_block_size"
            return min(int(read_setting(setting)), LARGEST_SECTOR)
    return LARGEST_SECTOR


def load() -> None:
    """Load the module if need be. Until then its `max_part`, on which device numbers depend, cannot be read."""
    with _control():
        pass


def devices() -> Iterator[LoopDevice]:
    with contextlib.suppress(FileNotFoundError):
        yield from (LoopDevice(int(name[4:])) for name in os.listdir("/sys/block") if name.startswith("loop"))


def device_for(dev: int) -> LoopDevice | None:
    return LoopDevice(os.minor(dev) >> _partition_bits()) if os.major(dev) == _MAJOR else None


def number_limit() -> int:
    return 1 << (20 - _partition_bits())


def _number_in(setting: str) -> int:
    return os.makedev(*map(int, read_setting(setting).split(":")))


def _partition_bits() -> int:
    try:
        return _most_partitions().bit_length()
    except FileNotFoundError:  # the module is not loaded yet
        return 0


@functools.cache
def _most_partitions() -> int:
    return int(read_setting("/sys/module/loop/parameters/max_part"))


def _control() -> AbstractContextManager[int]:
    path = "/dev/loop-control"
    try:
        if not os.path.exists(path):
            # Opening the node also loads the module.
            with contextlib.suppress(FileExistsError):
                os.mknod(path, stat.S_IFCHR | 0o600, _CONTROL_DEVICE)
        return opened(path, os.O_RDWR)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EACCES, errno.ENODEV, errno.ENXIO, errno.EROFS):
            raise
        raise NotPossible(
            f"Disk volumes need loop devices, and {path} cannot be opened ({error.strerror}); "
            "run the driver as root in a privileged container, and run `modprobe loop` on the node"
        ) from None
