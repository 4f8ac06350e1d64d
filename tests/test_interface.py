"""The listings in `interface/` match the product, so that a change to it shows in review."""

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
    assert not gone, f"these have been removed or changed; see CONTRIBUTING.md:\n{gone}"
    assert not new, f"if these are meant to be public, run scripts/list_interface.py:\n{new}"
