"""The manual's examples run, and its site builds with no broken link."""

import importlib.util
import subprocess
import sys

import manual
import pytest
from manual import ROOT

# `scripts/test-torch` and `scripts/test-generator` install these. `tests/ray` runs Ray's page.
NEEDS = {"docs/pytorch.md": "torch", "docs/generation.md": "transformers"}
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if any(manual.examples(page)) and page.name != "ray.md"
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of(page, tmp_path):
    if page in NEEDS and not importlib.util.find_spec(NEEDS[page]):
        pytest.skip(f"needs {NEEDS[page]}")
    manual.check(page, tmp_path)


def test_an_example_that_prints_something_else_fails(tmp_path):
    (tmp_path / "page.md").write_text("```python\nprint(1 + 1)  # 3\n```\n")
    with pytest.raises(subprocess.CalledProcessError):
        manual.check(tmp_path / "page.md", tmp_path)


def test_the_site_builds_with_a_reference_from_the_docstrings(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/site/build.py", tmp_path], check=True)
    reference = (tmp_path / "reference/anabranch.html").read_text()
    assert all(f'id="anabranch.{name}"' in reference for name in ("njit", "Session.run", "scan"))
    assert (tmp_path / "rust/anabranch/struct.Session.html").is_file()
