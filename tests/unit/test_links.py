"""Every link in the manual leads somewhere, and so does every mention of one of its pages."""

import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
PAGES = sorted(
    page.relative_to(REPOSITORY)
    for pattern in ("README.md", "CHANGELOG.md", "docs/*.md", "bench/README.md", "driver/**/README.md")
    for page in REPOSITORY.glob(pattern)
)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, source, directory):
    path, _, anchor = link.partition("#")
    target = directory / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("name", PAGES, ids=str)
def test_every_relative_link_resolves(name):
    page = REPOSITORY / name
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", prose(page))
    assert [link for link in links if not resolves(link, page, page.parent)] == []


def test_every_page_that_the_chart_the_examples_or_the_source_names_exists():
    files = [file for top in ("deploy", "driver") for file in (REPOSITORY / top).rglob("*") if file.is_file()]
    mentions = [
        (file, link)
        for file in files
        if file.suffix != ".pyc" and not file.parent.name.endswith(".egg-info")
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(errors="replace"))
    ]
    assert mentions
    assert [(file, link) for file, link in mentions if not resolves(link, file, REPOSITORY)] == []
