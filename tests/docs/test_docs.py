import re

import pytest

import loopbreak_detectors
from loopbreak.events.stats import COUNTERS
from loopbreak.settings.model import Behaviour
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LIBRARY = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


@pytest.mark.parametrize("number", range(len(FENCED.findall(LIBRARY))))
def test_the_library_examples_hold(number):
    code = FENCED.findall(LIBRARY)[number][1]
    assert "assert " in code
    exec(code, {})


def test_every_public_name_is_documented():
    assert [name for name in loopbreak_detectors.__all__ if not re.search(rf"\b{name}\b", LIBRARY)] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [("events.md", COUNTERS), ("control.md", Behaviour.model_fields)],
    ids=["counters", "settings that can change"],
)
def test_a_list_in_the_manual_is_complete(page, names):
    text = prose(ROOT / "docs" / page)
    assert [name for name in names if not re.search(rf"`{name}[`{{]", text)] == []
