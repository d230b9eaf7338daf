"""Prints the figures that the chart's admission policies share with the driver. `make tables` stores them."""

import json

from bulkhead import adoption
from bulkhead.capacity import charges
from bulkhead.quantity import format_bytes
from bulkhead.volumes.request import attributes, grow

TABLES = {
    "keys": attributes.KEYS,
    "ignoredPrefixes": attributes.IGNORED_PREFIXES,
    "mostAttributes": attributes.MAX_ATTRIBUTES,
    "longestValue": attributes.MAX_VALUE_BYTES,
    "smallestSize": attributes.SMALLEST_SIZE,
    "smallestSizeText": {fs_type: format_bytes(size) for fs_type, size in attributes.SMALLEST_SIZE.items()},
    "overhead": charges.FIXED_OVERHEAD,
    "fewestInodes": attributes.MIN_INODES,
    "alwaysAllowedInodes": attributes.ALWAYS_ALLOWED_INODES,
    "mostInodes": attributes.MAX_INODES,
    "bytesPerInode": attributes.BYTES_PER_INODE,
    "bytesPerInodeText": format_bytes(attributes.BYTES_PER_INODE),
    "leastBytesPerInode": attributes.LEAST_BYTES_PER_INODE,
    "leastBytesPerInodeText": format_bytes(attributes.LEAST_BYTES_PER_INODE),
    "largestUnreservedSize": attributes.LARGEST_UNRESERVED_SIZE,
    "largestUnreservedSizeText": format_bytes(attributes.LARGEST_UNRESERVED_SIZE),
    "largestId": attributes.MAX_OWNER_ID,
    "leastBandwidth": attributes.LEAST_BANDWIDTH,
    "leastBandwidthText": format_bytes(attributes.LEAST_BANDWIDTH),
    "fewestIops": attributes.FEWEST_IOPS,
    "adoptModes": adoption.MODES,
    "namespaceAnnotations": adoption.NAMESPACE_ANNOTATIONS,
    "longestGrowAnnotation": grow.LONGEST_ANNOTATION,
    "mostGrowEntries": grow.MOST_ENTRIES,
}

if __name__ == "__main__":
    print("{{/* Generated from the driver's tables by `make tables`. Do not edit. Each value is JSON, and so CEL. */}}")
    for name, value in TABLES.items():
        print(f'{{{{- define "bulkhead.table.{name}" }}}}{json.dumps(value)}{{{{ end }}}}')
