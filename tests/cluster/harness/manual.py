"""What the docs tell a reader to type, so that tests can type it."""

import re
import textwrap

from tests.support.chart import DEPLOY


def snippet(page, containing):
    """The page's one block of code that has that text."""
    blocks = re.findall(r"```\w*\n(.*?)```", (DEPLOY.parent / "docs" / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return textwrap.dedent(block)
