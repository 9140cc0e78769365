"""Every relative link in the README and the docs leads to a file, and to a heading in it."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import thinksplit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCE = re.compile(r"^ *(`{3,})[^`\n]*\n.*?^ *\1`* *$", re.DOTALL | re.MULTILINE)
_CODE = re.compile(r"(`+).+?\1")
_TARGET = re.compile(
    r'\]\(([^)\s]+)|^\[[^]]+\]: (\S+)|\b(?:href|src|srcset)="([^"]+)', re.MULTILINE
)


def prose(page):
    return _FENCE.sub("", page.read_text("utf-8"))


def links(page):
    return ["".join(groups) for groups in _TARGET.findall(_CODE.sub("", prose(page)))]


@cache
def anchors(page):
    """As GitHub makes them: a heading that repeats gets a number."""
    seen, found = Counter(), set()
    for heading in re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE):
        text = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
        found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return found


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return False
    return not url.fragment or target.suffix != ".md" or url.fragment in anchors(target)


def broken_links(page):
    return [link for link in links(page) if not resolves(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        '## `tool_choice: "none"`\n## Twice\n## Twice\n'
        "```sh\n# comment\n[in a fence](gone.md)\n```\n"
        "[a](#tool_choice-none) [b](page.md#twice-1) [c](https://example.com) `[d](gone.md)`\n"
        '[e](gone.md) [`f`](#comment) ![g](gone.png) <img src="lost.png">\n'
    )
    assert broken_links(page) == ["gone.md", "#comment", "gone.png", "lost.png"]


def test_the_library_page_names_exactly_the_exported_classes():
    text = (ROOT / "docs" / "library.md").read_text("utf-8")
    named = set(re.findall(r"`([A-Z][a-z]+(?:[A-Z][a-z]+)*)[`.]", text))
    exported = {name for name in thinksplit.__all__ if name[0].isupper()}
    assert named - {"None", "TypeError", "ValueError"} == exported
