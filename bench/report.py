"""Results as Markdown, for the terminal and for the docs."""

import math
import re
from statistics import median

from bench.results import p99

COLUMNS = ("Measure", "Bulkhead", "Peer", "Peer's figure", "Ratio", "Target", "Result")
SAMPLES_FOR_P99 = 100
LEVEL = (0.9, 1.1)


def number(value):
    """Three significant digits, with no exponent."""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.{min(3, 2 - math.floor(math.log10(abs(value))))}f}"


def figure(samples, unit=""):
    """The median, with p99 where there are enough samples for one and the range where there are not."""
    if not samples:
        return ""
    middle = f"{number(median(samples))} {unit}".strip()
    if len(samples) >= SAMPLES_FOR_P99:
        return f"{middle} (p99 {number(p99(samples))})"
    low, high = number(min(samples)), number(max(samples))
    return middle if low == high else f"{middle} ({low} to {high})"


def _ratio(row):
    return figure(row.ratios if len(row.ratios) < SAMPLES_FOR_P99 else [row.ratio])


def _target(row):
    if not row.target:
        return ""
    text = f"{row.target.relation} {row.target.bound:g} {'' if row.peer else row.unit}".strip()
    return {"median": text, "p99": f"{text} at p99", "max": f"always {text}", "mean": f"{text}, of the means"}[
        row.target.statistic
    ]


def _result(row):
    if row.missing:
        return f"**{row.missing}**"
    if row.target:
        return "met" if row.met else "**missed**"
    if row.ratio is None:
        return ""
    if LEVEL[0] <= row.ratio <= LEVEL[1]:
        return "level"
    return "ahead" if (row.ratio > 1) == row.higher_is_better else "behind"


def table(header, lines):
    lines = [header, *lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |" for line in lines
    )


def section(heading, rows):
    lines, previous = [], None
    for row in rows:
        ours = ("", "") if row.title == previous else (row.title, figure(row.ours, row.unit))
        lines.append((*ours, row.peer, figure(row.theirs, row.unit), _ratio(row), _target(row), _result(row)))
        previous = row.title
    used = [column for column in zip(COLUMNS, *lines, strict=True) if any(column[1:])]
    header, *lines = zip(*used, strict=True)
    return f"### {heading}\n\n{table(header, lines)}"


def tally(results):
    verdicts = [row.met for row in results.rows]
    unmeasured = sum(bool(row.missing) for row in results.rows)
    text = f"`{results.command}` met {verdicts.count(True)} targets and missed {verdicts.count(False)}."
    if unmeasured:
        text += f" Rows with no result: {unmeasured}."
    if results.quick:
        text += "\n**This was a quick run. Its counts are smaller than the method and the targets call for.**"
    return text


def tables(results):
    return "\n\n".join([tally(results), *(section(heading, rows) for heading, rows in results.sections.items())])


def hardware(results):
    return table(("Part", "In this run"), results.machine.items())


def rewrite(page, **parts):
    """Replace what stands between each `<!-- NAME -->` and `<!-- /NAME -->` of the page."""
    text = page.read_text()
    for name, content in parts.items():
        found = re.search(f"<!-- {name} -->(.*)<!-- /{name} -->", text, re.DOTALL)
        if not found:
            raise ValueError(f"{page} has no <!-- {name} --> and <!-- /{name} --> to write between")
        unpadded = re.sub(r"(?<= ) +|(?<=---)-+", "", content)
        text = f"{text[: found.start(1)]}\n\n{unpadded}\n\n{text[found.end(1) :]}"
    page.write_text(text)
