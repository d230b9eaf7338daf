"""The benchmark's verdicts and tables, which the docs repeat."""

import pytest

from bench import report
from bench.results import Results, Row, Target

ONE_SLOW_IN_FIFTY = [1.0] * 49 + [60.0]


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        (Row("Cycle", "ms", [1], "peer", [10], Target("at most", 0.1)), "met"),
        (Row("Cycle", "ms", [2], "peer", [10], Target("at most", 0.1)), "**missed**"),
        (Row("Write", "MiB/s", [8], "peer", [10], Target("at least", 0.9)), "**missed**"),
        (Row("Restart", "s", [2], target=Target("under", 2)), "**missed**"),
        (Row("Stats", "ms", ONE_SLOW_IN_FIFTY, target=Target("under", 50)), "met"),
        (Row("Stats", "ms", ONE_SLOW_IN_FIFTY * 4, target=Target("under", 50, "p99")), "**missed**"),
        (Row("Failed", "", [0, 0, 1], target=Target("at most", 0, "max")), "**missed**"),
        (Row("Cycle", "ms", [1], "peer", [], Target("at most", 0.1), missing="skipped"), "**skipped**"),
        (Row("Cycle", "ms", [5], "peer", [10]), "ahead"),
        (Row("Write", "MiB/s", [5], "peer", [10]), "behind"),
    ],
)
def test_a_row_ends_in_its_verdict(row, verdict):
    assert report.section("Heading", [row]).split("|")[-2].strip() == verdict


def test_a_ratio_is_taken_within_each_round():
    assert Row("Write", "MiB/s", [100, 20, 400], "peer", [200, 40, 10]).ratio == 0.5


def test_stored_results_replace_only_the_figures_of_a_page(tmp_path):
    page, stored = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text("Before\n<!-- results -->stale<!-- /results -->\n<!-- hardware --><!-- /hardware -->\nAfter\n")
    row = Row("Cycle", "ms", [1.234], "peer", [10], Target("at most", 0.1))
    Results("make bench", {"Memory": "24 GiB"}, sections={"Cycles": [row]}).save(stored)

    loaded = Results.load(stored)
    report.rewrite(page, results=report.tables(loaded), hardware=report.hardware(loaded))

    text = page.read_text()
    assert text.startswith("Before\n")
    assert text.endswith("After\n")
    assert "stale" not in text
    assert all(part in text for part in ("1.23 ms", "0.123", "met 0 targets and missed 1", "24 GiB"))
