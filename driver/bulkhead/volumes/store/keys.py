"""The names by which volumes are stored. They are hashes, so no text of a request reaches a path."""

import hashlib
import re

_KEY = re.compile(r"[0-9a-f]{32}")
_CLAIM_PREFIX = "claim-"


def key_for(volume_id: str) -> str:
    return hashlib.sha256(volume_id.encode(errors="surrogateescape")).hexdigest()[:32]


def is_key(name: str) -> bool:
    return _KEY.fullmatch(name) is not None


def claim_id(name: str) -> str:
    return _CLAIM_PREFIX + key_for(name)


def is_claim_id(volume_id: str) -> bool:
    return volume_id.startswith(_CLAIM_PREFIX) and is_key(volume_id.removeprefix(_CLAIM_PREFIX))
