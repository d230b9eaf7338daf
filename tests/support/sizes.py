"""The rows of sizes.tsv: sizes as people type them, each with its right result."""

import json
from dataclasses import dataclass
from pathlib import Path

# What the refusal of a value must offer.
_OFFERS = {
    "": ["needs a size"],
    "1Gi": ['"1073741824"', "the key size"],
    "8.388608e+06": ['"8388608"', "Helm"],
    "67,108,864": ['"67108864"'],
    "67_108_864": ['"67108864"'],
    "0": ["at least 4096"],
    "2": ["counts bytes", "at least 1048576"],
    "9223372036854775808": ["does not fit 64 bits"],
    "500m": ["write 500Mi"],
    "10MiB": ["write 10Mi"],
    "50GB": ["write 50G or 50Gi"],
    "1gi": ["write 1Gi"],
    "1,5Gi": ["write 1.5Gi"],
    "1Pi": ["for 1Pi", "can never fit"],
    "64Mi": ['"sizeLimit"', "use `size`"],
}


@dataclass(frozen=True)
class SizeCase:
    key: str
    value: str
    medium: str
    size: int | None
    code: str
    offers: list[str]


def _case(row):
    key, value, medium, result = row.split("\t")
    value = json.loads(value)
    if result.isdigit():
        return SizeCase(key, value, medium, int(result), "OK", [])
    return SizeCase(key, value, medium, None, result, _OFFERS.get(value, [f"{key}: {json.dumps(value)}"]))


SIZE_CASES = [_case(row) for row in Path(__file__).with_name("sizes.tsv").read_text().splitlines()[1:]]
