"""What a run measured, and whether that meets each target."""

import json
import math
import operator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import mean, median

OURS = "Bulkhead"
RELATIONS = {"at most": operator.le, "under": operator.lt, "at least": operator.ge}


def p99(samples):
    """By nearest rank, so it is a sample that was seen."""
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


STATISTICS = {"median": median, "p99": p99, "max": max}


@dataclass(frozen=True)
class Target:
    relation: str
    bound: float
    statistic: str = "median"  # of Bulkhead's samples, where there is no peer; with one, `mean` compares the means


@dataclass(frozen=True)
class Row:
    """One figure of Bulkhead's. With a peer, the target is for the ratio of the two."""

    title: str
    unit: str = ""
    ours: list[float] = field(default_factory=list)
    peer: str = ""
    theirs: list[float] = field(default_factory=list)
    target: Target | None = None
    paired: bool = True  # ours[i] and theirs[i] come from the same round
    missing: str = ""  # why there is nothing to judge
    charted: bool = False  # on the chart, although it has no target

    @property
    def higher_is_better(self):
        return self.unit.endswith("/s")

    @property
    def ratios(self):
        """A ratio for each round, which cancels whatever slowed the whole machine in that round."""
        if not self.theirs or not all(self.theirs):
            return []
        if self.target and self.target.statistic == "mean":
            return [mean(self.ours) / mean(self.theirs)]
        if self.paired:
            return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        return [median(self.ours) / median(self.theirs)]

    @property
    def ratio(self):
        return median(self.ratios) if self.ratios else None

    @property
    def met(self):
        """None where there is no target, or nothing to hold against it."""
        if self.missing or not self.target:
            return None
        figure = self.ratio if self.peer else STATISTICS[self.target.statistic](self.ours)
        return RELATIONS[self.target.relation](figure, self.target.bound)


@dataclass(frozen=True)
class Results:
    command: str
    machine: dict[str, str]
    quick: bool = False
    sections: dict[str, list[Row]] = field(default_factory=dict)  # by heading
    transcript: list[str] = field(default_factory=list)  # of a runaway pod, for the README's picture

    @property
    def rows(self):
        return [row for rows in self.sections.values() for row in rows]

    def save(self, path: Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path):
        stored = json.loads(path.read_text())
        sections = {
            heading: [Row(**row | {"target": row["target"] and Target(**row["target"])}) for row in rows]
            for heading, rows in stored["sections"].items()
        }
        return cls(**stored | {"sections": sections})
