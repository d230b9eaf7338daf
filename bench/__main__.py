"""Measure the real driver beside its peers. bench/README.md gives the method."""

import argparse
import os
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from bench import isolation, machine, picture, report, summary
from bench.measures import FAILED, MEASURES, Bench
from bench.results import Results, Row
from bench.scale import FULL, QUICK
from bulkhead.model import GIB

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
LONGEST_DIRECTORY = 25  # leaves room for the sockets below it


def parse_arguments():
    parser = argparse.ArgumentParser(prog='make bench ARGS="..."', description=__doc__)
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", help=f"any of {', '.join(MEASURES)} (default: all)")
    add("--quick", action="store_true", help="small counts, to try the benchmark itself")
    add("--dir", type=Path, default=Path("/var/tmp"), help="a directory on the disk to measure (default: %(default)s)")
    add("--json", type=Path, default=Path("build/bench.json"), help="where the samples go (default: %(default)s)")
    add("--load", action="store_true", help="measure nothing, and report what the --json file holds")
    add("--write-docs", action="store_true", help="rewrite the figures and the pictures in bench/ and docs/")
    arguments = parser.parse_args()
    arguments.scale = QUICK if arguments.quick else FULL
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"there is no measure {', '.join(sorted(unknown))}; choose from {', '.join(MEASURES)}")
    if arguments.measures and (arguments.write_docs or arguments.load):
        parser.error("--write-docs and --load cover a whole run; name no measure")
    return arguments


def obstacle(directory, room):
    if os.geteuid():
        return "it mounts file systems: run it as root"
    if not directory.is_dir() or len(str(directory.resolve())) > LONGEST_DIRECTORY:
        return f"{directory} is not a directory with a path of at most {LONGEST_DIRECTORY} characters: set --dir"
    if (kind := machine.file_system(directory)["fstype"]) not in ("ext4", "xfs"):
        return f"{directory} is on {kind}: set --dir to a directory on an ext4 or XFS disk"
    if shutil.disk_usage(directory).free < room:
        return f"it needs {room / GIB:.0f} GiB free in {directory}: make room, or set --dir"
    return ""


def measure(arguments):
    if reason := obstacle(arguments.dir, arguments.scale.room):
        sys.exit(f"The benchmark cannot run, as {reason}")
    isolation.leave_the_terminal()
    command = f"make bench ARGS={shlex.quote(shlex.join(sys.argv[1:]))}" if sys.argv[1:] else "make bench"
    results = Results(command, machine.describe(arguments.dir), arguments.quick)
    with (
        isolation.private_scratch(arguments.dir) as scratch,
        Bench(scratch, arguments.scale, results.transcript) as bench,
    ):
        chosen = [name for name in MEASURES if name in (arguments.measures or MEASURES)]
        results.sections.update({MEASURES[name].heading: [Row("All", missing="not reached")] for name in chosen})
        # Those that need the cluster come last, so that it takes no CPU from the others.
        for name in sorted(chosen, key=lambda name: MEASURES[name].needs_lab):
            results.sections[MEASURES[name].heading] = bench.take(name)
            results.save(arguments.json)
    return results


def write_docs(results):
    from bench import chart  # slow to import

    headings = [measure.heading for measure in MEASURES.values() if measure.in_docs]
    if missing := [heading for heading in headings if heading not in results.sections]:
        sys.exit(f"The docs take a whole run, and this one lacks: {', '.join(missing)}")
    results = replace(results, sections={heading: results.sections[heading] for heading in headings})
    chart.draw(results, HERE / "results.svg")
    if results.transcript:
        picture.draw(results.transcript, DOCS / "runaway.svg")
    report.rewrite(HERE / "README.md", results=report.tables(results), hardware=report.hardware(results))
    report.rewrite(DOCS / "performance.md", summary=summary.table(results))


def main():
    arguments = parse_arguments()
    if arguments.load and not arguments.json.is_file():
        sys.exit(f"There are no results in {arguments.json}: run `make bench` first, or set --json")
    results = Results.load(arguments.json) if arguments.load else measure(arguments)
    print(f"\n{report.hardware(results)}\n\n{report.tables(results)}")
    if any(row.missing == FAILED for row in results.rows):
        sys.exit("A measure failed: its error is above the tables")
    if arguments.write_docs:
        write_docs(results)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
