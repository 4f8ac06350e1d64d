#!/usr/bin/env python3
"""Runs a SavedModel, an ONNX file, a JAX script and plain Python on an installed anabranch.

Run it with the Python of an environment that has `anabranch[jax]`, on any platform. Arguments
are further builds of the command, which then run the two models too.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import anabranch as ab

ROOT = Path(__file__).resolve().parent.parent
JAX_SCRIPT = """
import jax
print(jax.jit(lambda x: jax.lax.while_loop(lambda y: y < 100, lambda y: y * x, x))(5.0))
"""


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_command(command: str, folder: Path) -> None:
    saved, onnx = ROOT / "examples" / "page_rank", folder / "page_rank.onnx"
    output(command, "convert", saved, onnx)
    for model in (saved, onnx):
        results = json.loads(output(command, "run", model, "--input", "damping=0.85", "--json"))
        assert (results["best"]["values"], results["steps"]["values"]) == ([13, 16, 47], 38)


def check_jax(folder: Path) -> None:
    (folder / "script.py").write_text(JAX_SCRIPT)
    # A function that goes to XLA instead gives a warning.
    python = sys.executable, "-W", "error::RuntimeWarning"
    assert float(output(*python, "-m", "anabranch.jax", folder / "script.py")) == 125


@ab.njit
def clipped_energy(xs: np.ndarray) -> float:
    total = 0.0
    for x in xs:
        if x > 500:
            break
        total += x * x
    return total


def main() -> None:
    package = Path(ab.__file__).parent
    assert not package.is_relative_to(ROOT / "python"), "this is the checkout's package"
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    command = shutil.which("anabranch", path=sysconfig.get_path("scripts"))
    assert command, "the command is missing"
    with tempfile.TemporaryDirectory() as folder:
        for each in [command, *sys.argv[1:]]:
            check_command(each, Path(folder))
        check_jax(Path(folder))
    xs = np.arange(1000.0)
    assert clipped_energy(xs) == clipped_energy.py_func(xs)
    assert np.array_equal(ab.jit(ab.grad(clipped_energy))(xs), np.where(xs > 500, 0, 2 * xs))
    print(f"anabranch {ab.__version__} in {package} works")


if __name__ == "__main__":
    main()
