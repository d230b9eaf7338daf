"""What the docs tell a reader to type, so that tests can type it."""

import re
import textwrap

from tests.support.chart import DEPLOY


def snippets(page, language=r"\w*"):
    """The page's blocks of code, in order."""
    blocks = re.findall(r"```(\w*)\n(.*?)```", (DEPLOY.parent / "docs" / page).read_text(), re.DOTALL)
    return [textwrap.dedent(block) for name, block in blocks if re.fullmatch(language, name)]


def snippet(page, containing):
    """The page's one block of code that has that text."""
    (block,) = (block for block in snippets(page) if containing in block)
    return block
