"""Runs the tests in `tests/ray`, which start Ray and so must not see the real network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
ISOLATED = TESTS.parent / "scripts" / "isolated"


def test_on_ray():
    trial = subprocess.run([ISOLATED, "ip", "link", "add", "type", "veth"], capture_output=True)
    if trial.returncode != 0:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"Ray's tests need a network namespace: {trial.stderr.decode().strip()}")
    # Ray's last words before it ends a process go to the file descriptor.
    options = ["--quiet", "--capture=sys"]
    command = [ISOLATED, sys.executable, "-m", "pytest", *options, TESTS / "ray"]
    assert subprocess.run(command, timeout=900).returncode == 0


def test_ray_is_imported_only_on_request():
    script = "import sys, anabranch as ab; ab.jit(abs)(1.0); assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_extra_is_named_if_ray_is_missing():
    script = "import sys; sys.modules['ray'] = None; import anabranch.ray"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'anabranch[ray]'" in result.stderr
