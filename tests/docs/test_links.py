"""Every relative link and heading anchor in README.md and docs/ resolves."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.docs import DOC_PATHS


def read_without_code_blocks(path):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", path.read_text())


def extract_link_targets(path):
    """Return the targets of the inline links, images and link reference definitions in a Markdown file."""
    text = re.sub(r"`[^`]*`", "code", read_without_code_blocks(path))
    return re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"(?m)^\[[^]^]+\]: +(\S+)", text)


def extract_heading_anchors(path):
    """Return the anchors that GitHub generates for the headings of a Markdown file."""
    slug_counts = Counter(
        re.sub(r"[^\w\- ]", "", re.sub(r"\]\([^)]*\)", "", heading).strip().lower()).replace(" ", "-")
        for heading in re.findall(r"(?m)^#{1,6} +(.*)", read_without_code_blocks(path))
    )
    return {f"{slug}-{index}" if index else slug for slug, count in slug_counts.items() for index in range(count)}


def find_broken_links(path):
    broken_links = []
    for target in extract_link_targets(path):
        url = urlsplit(target)
        if url.scheme:
            continue
        target_path = path.parent / unquote(url.path) if url.path else path
        if not target_path.exists() or (url.fragment and url.fragment not in extract_heading_anchors(target_path)):
            broken_links.append(target)
    return broken_links


@pytest.mark.parametrize("path", DOC_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    assert find_broken_links(path) == []


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# `Face.quality` by pose\n## Limits\n## Limits\n```sh\n# comment\n```\n")
    valid_targets = ["other.md", "other.md#facequality-by-pose", "other.md#limits-1", "#title", "https://example.com/a"]
    broken_targets = ["missing.md", "other.md#missing", "other.md#comment", "#limits"]
    links = "\n".join(f"[`text`]({target})" for target in valid_targets + broken_targets)
    (tmp_path / "page.md").write_text(f"# Title\n{links}\n`functions[0](argument)`\n")
    assert find_broken_links(tmp_path / "page.md") == broken_targets
