from pathlib import Path

import pytest

import anabranch as ab

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture
def fixtures():
    return ROOT / "tests" / "fixtures"


@pytest.fixture
def collatz_path():
    return ROOT / "examples" / "collatz.pbtxt"


@pytest.fixture
def collatz(collatz_path):
    return ab.Session(ab.load(collatz_path))
