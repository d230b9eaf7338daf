"""Draws Bulkhead's speed against its peers as one SVG."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench.report import number

VERDICTS = {True: ("Target met", "#2b6cb0"), False: ("Target missed", "#dd6b20"), None: ("No verdict", "#a0aec0")}

# Text stays text, and the same results give the same bytes, so the committed file makes small diffs.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bulkhead",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "font.size": 9,
}


def _speed(row, ratio):
    """Turns a ratio of times over, so that further right is always better."""
    return ratio if row.higher_is_better else 1 / ratio


def draw(results, path):
    rows = [row for row in results.rows if row.theirs and (row.target or row.charted)]
    speeds = [_speed(row, row.ratio) for row in rows]
    targets = {place: _speed(row, row.target.bound) for place, row in enumerate(rows) if row.target}
    extent = [1, *speeds, *targets.values()]

    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 1.1 + 0.4 * len(rows)), layout="constrained")
        axes = figure.subplots()
        axes.set_xscale("log", base=2)
        axes.set_xlim(min(extent) / 1.3, max(extent) * 1.3)
        axes.xaxis.set_major_locator(LogLocator(base=2, numticks=20))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.set_xlabel(
            "Bulkhead's speed as a multiple of the peer's (right is better)\nA cycle is a publish plus an unpublish"
        )
        axes.grid(axis="x", color="#e2e8f0")
        axes.set_axisbelow(True)
        axes.axvline(1, color="#4a5568", linewidth=1)
        axes.spines[:].set_visible(False)

        places = range(len(rows))
        colors = [VERDICTS[row.met][1] for row in rows]
        axes.barh(places, [speed - 1 for speed in speeds], left=1, height=0.55, color=colors)
        (marks,) = axes.plot(list(targets.values()), list(targets), "k|", markersize=20, mew=2, label="Target")
        axes.set_yticks(places, [f"{row.title}\nagainst {row.peer}" for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        figures = axes.secondary_yaxis("right")
        figures.set_ticks(places, [number(speed) for speed in speeds], fontweight="bold")
        figures.spines[:].set_visible(False)
        for side in (axes, figures):
            side.tick_params(length=0)

        key = [Patch(color=color, label=label) for label, color in VERDICTS.values() if color in colors]
        figure.legend(handles=[*key, marks], loc="outside upper right", ncols=4, frameon=False, markerscale=0.6)
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
