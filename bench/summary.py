"""The manual's one table: what a pod feels, as a share of what it has without Bulkhead."""

from bench import report
from bench.measures import MEASURES
from bench.real_work import ADOPTED, RESERVED

DISKS = ("work", "work-ext4", "work-xfs")
NAMES = {ADOPTED: "Adopted", RESERVED: "Reserved"}


def table(results):
    """Work is given with its range over the three disks, so the worst figure is always there."""
    lines = {}
    for row in (row for name in (*DISKS, "install", "start") for row in results.sections[MEASURES[name].heading]):
        title, _, kind = row.title.rpartition(", ") if ", " in row.title else (row.title, "", ADOPTED)
        if row.ratio and (column := NAMES.get(ADOPTED if kind == "whole-pod" else kind)):
            speed = row.ratio if row.higher_is_better else 1 / row.ratio
            lines.setdefault(title, {}).setdefault(column, []).append(speed)
    cells = [(title, *(_span(speeds.get(column)) for column in NAMES.values())) for title, speeds in lines.items()]
    return report.table(("Speed, where 1 is that without Bulkhead", *NAMES.values()), cells)


def _span(speeds):
    return " to ".join(dict.fromkeys(f"{each:.2f}" for each in (min(speeds), max(speeds)))) if speeds else ""
