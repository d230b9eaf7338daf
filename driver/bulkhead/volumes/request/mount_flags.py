"""The flags that a volume is mounted with."""

from collections.abc import Iterable

from bulkhead.errors import UnsupportedOption
from bulkhead.linux import mounts
from bulkhead.model import Access, Publication, Spec
from bulkhead.volumes.request.values import quote

_DEFAULTS = ("defaults", "rw", "relatime")


def parse_mount_flags(typed: Iterable[str]) -> tuple[str, ...]:
    flags = {flag.strip() for each in typed for flag in each.split(",")} - {"", *_DEFAULTS}
    for flag in sorted(flags - mounts.FLAGS.keys()):
        name = quote(flag.partition("=")[0])  # a value may be a secret
        raise UnsupportedOption(
            f"mount option {name} is not allowed; use only {', '.join([*mounts.FLAGS, *_DEFAULTS])}"
        )
    return tuple(sorted(flags))


def flags_for(spec: Spec, publication: Publication | None = None) -> set[str]:
    flags = {flag for flag, on in (("nosuid", spec.nosuid), ("nodev", spec.nodev), ("noexec", spec.noexec)) if on}
    if publication:
        flags.update(publication.flags)
        if publication.read_only or publication.access is Access.READER:
            flags.add("ro")
    return flags


def same_use(first: Publication, second: Publication) -> bool:
    """The writer modes count as equal, since kubelet's choice among them follows the driver's capabilities."""
    both_read_or_both_write = (first.access is Access.READER) == (second.access is Access.READER)
    return both_read_or_both_write and (first.read_only, first.flags) == (second.read_only, second.flags)
