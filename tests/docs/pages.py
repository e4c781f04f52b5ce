"""Reading the docs as a user would copy from them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_ABOUT_THE_CODE_AND_ITS_TESTS = {"internals.md", "performance.md", "reliability.md"}
PAGES = {
    page.name: page.read_text()
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if page.name not in _ABOUT_THE_CODE_AND_ITS_TESTS
}
EVERYTHING = "\n".join(PAGES.values())

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(text, *languages):
    return [code for language, code in _BLOCK.findall(text) if language in languages]


def spans(text):
    """What is in backquotes, outside the blocks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", _BLOCK.sub("", text))]


def rows(text, *heading):
    """The cells of each row, in the tables whose first columns have these titles."""
    start = re.escape("| " + " | ".join(heading) + " |")
    tables = re.findall(rf"^{start}.*\n\| ---.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    found = [re.split(r"(?<!\\)\|", row)[1:-1] for table in tables for row in table.splitlines()]
    assert found, f"no table begins with {heading}"
    return found
