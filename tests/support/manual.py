"""The manual's examples."""

import re

from tests.support.tools import ROOT


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def examples(page, language):
    """The blocks in one language on a page under docs/, in order."""
    return blocks((ROOT / f"docs/{page}.md").read_text(), language)


def example(page, words):
    """The one Python example on the page that has these words."""
    [code] = [code for code in examples(page, "python") if words in code]
    return code
