"""Links in the docs, and mentions of the docs in the code, lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_FOLDERS = ["supervisord_agent", "client/supervisord_agent_client", "systemd", "tests", "docs"]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolves(link, source):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page))
    assert links
    assert [link for link in links if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    table = prose(ROOT / "README.md").partition("## Documentation")[2]
    listed = {ROOT / link for link in re.findall(r"\]\(([^)]+)\)", table)}
    assert listed == set(PAGES[1:])


def test_every_page_that_the_code_names_exists():
    mentions = [
        (file, link)
        for folder in CODE_FOLDERS
        for file in (ROOT / folder).rglob("*")
        if file.suffix in {".py", ".mts", ".js", ".sql", ".service", ".timer"}
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text())
    ]
    assert mentions
    assert [(file, link) for file, link in mentions if not resolves(link, PAGES[0])] == []
