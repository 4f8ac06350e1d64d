"""What is public is kept for good, so the listings in `interface/` must match the product."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "list_interface.py"))


@pytest.mark.parametrize("name", SCRIPT["LISTINGS"])
def test_the_interface_is_as_listed(name):
    listed = set((SCRIPT["FOLDER"] / f"{name}.txt").read_text().splitlines())
    actual = set(SCRIPT["LISTINGS"][name]())
    gone, new = ("\n".join(sorted(entries)) for entries in (listed - actual, actual - listed))
    assert not gone, f"these have been removed or changed, which breaks their users:\n{gone}"
    assert not new, f"if these are meant to be public, run scripts/list_interface.py:\n{new}"
