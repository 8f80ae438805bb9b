"""The examples in the manual and the docstrings run, and so do those of the released manuals."""

import doctest
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

import symdis

ROOT = Path(__file__).parent.parent
CURRENT_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED_PAGES = sorted((ROOT / "tests").glob("manual_*/*.txt"))
EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def extract_examples(page):
    return tuple(EXAMPLE_PATTERN.findall(page.read_text("utf-8")))


def select_distinct_pages():
    """Return the pages with examples, without those whose examples equal another page's."""
    page_by_examples = {extract_examples(page): page for page in [*RELEASED_PAGES, *CURRENT_PAGES]}
    return [page for examples, page in page_by_examples.items() if examples]


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", select_distinct_pages(), ids=lambda page: page.relative_to(ROOT).as_posix())
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in extract_examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", CURRENT_PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text("utf-8"), flags=re.DOTALL)
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            assert anchor in extract_anchors(target), f"{relative_path}#{anchor}"


def test_docstring_examples_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    modules = pkgutil.walk_packages(symdis.__path__, "symdis.")
    results = [doctest.testmod(import_module(module.name)) for module in modules if module.name != "symdis.__main__"]
    assert sum(result.attempted for result in results) > 0
    assert not any(result.failed for result in results)
