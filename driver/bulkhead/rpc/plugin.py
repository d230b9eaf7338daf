"""Who this instance of the driver is."""

import hashlib
import re
from dataclasses import dataclass

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


@dataclass(frozen=True, slots=True)
class Plugin:
    name: str
    node_id: str
    controller: bool
    expands: bool  # claims can grow

    @property
    def topology(self) -> dict[str, str]:
        """Becomes a label of the node. A node's name can be too long for that, and is then hashed."""
        fits = _LABEL_VALUE.fullmatch(self.node_id)
        return {f"{self.name}/node": self.node_id if fits else hashlib.sha256(self.node_id.encode()).hexdigest()[:32]}
