import os
import signal
from pathlib import Path

import pytest

import anabranch as ab

ROOT = Path(__file__).resolve().parent.parent

# A shell starts a background job with Ctrl-C ignored, and the tests of it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# TensorFlow's own kernels are the reference. With AVX-512 it would take oneDNN's, which differ at
# the edges: their convolution of an empty batch has the shape of its input.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


@pytest.fixture
def fixtures():
    return ROOT / "tests" / "fixtures"


@pytest.fixture
def collatz_path():
    return ROOT / "examples" / "collatz.pbtxt"


@pytest.fixture
def collatz(collatz_path):
    return ab.Session(ab.load(collatz_path))


@pytest.fixture(scope="session")
def gpu():
    """Skips a test where there is no GPU, unless ANABRANCH_REQUIRE_GPU is set."""
    try:
        ab.jit(lambda x: x + x, device="gpu", strict=True)(1.0)
    except ab.Error as error:
        if "ANABRANCH_REQUIRE_GPU" in os.environ or "there is no device" not in str(error):
            raise
        pytest.skip(str(error))
