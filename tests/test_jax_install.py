"""Scripts that know nothing of anabranch, under `python -m anabranch.jax`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("jax")

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture
def run(tmp_path):
    """Gives the finished process, and the text of all that XLA was asked to compile."""

    def run(source, *arguments):
        (tmp_path / "script.py").write_text(source)
        environment = {"PYTHONPATH": str(ROOT / "python"), "JAX_DUMP_IR_TO": str(tmp_path / "xla")}
        # NumPyro hides its progress bar from what these announce.
        environment |= {
            k: v
            for k, v in os.environ.items()
            if k not in ("CI", "PYTEST_XDIST_WORKER", *environment)
        }
        command = [sys.executable, "-m", "anabranch.jax", tmp_path / "script.py", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stderr
        # Single draws outside `jit` stay with XLA, which writes the generator's rounds as a loop.
        modules = (tmp_path / "xla").glob("*.mlir")
        others = [it for it in modules if not re.search("_(threefry_.*|uniform|normal)_c", it.name)]
        return done, "".join(it.read_text() for it in others)

    return run


def assert_no_fallback(done, compiled):
    assert "runs on XLA" not in done.stderr
    assert "python_cpu_callback" in compiled
    assert "stablehlo.while" not in compiled


DIFFRAX = """
import os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import diffrax, equinox, jax, jax.numpy as jnp

def solve(rate, steps=4096):
    control = diffrax.PIDController(1e-10, 1e-10)
    term = diffrax.ODETerm(lambda t, y, rate: -rate * y)
    return diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0, 1, 0.1, 1.0, rate, stepsize_controller=control, max_steps=steps
    ).ys[0]

value, slope = jax.value_and_grad(solve)(float(sys.argv[1]))
assert isinstance(value, jax.Array)
print(value.dtype, f"{value:.8f} {slope:.8f}")
try:
    solve(2.0, steps=2)
except equinox.EquinoxRuntimeError as error:
    print("steps" in str(error))
"""


def test_a_diffrax_script(run):
    done, compiled = run(DIFFRAX, "2")
    assert done.stdout == "float64 0.13533528 -0.13533528\nTrue\n"
    assert_no_fallback(done, compiled)


SAMPLER = """
import jax, numpyro
from numpyro.infer import MCMC, NUTS

def model():
    numpyro.sample("x", numpyro.distributions.Normal(3, 1))

mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=400, progress_bar=True)
mcmc.run(jax.random.key(0))
print(round(float(mcmc.get_samples()["x"].mean())))
"""


def test_a_sampler_with_a_progress_bar(run):
    done, compiled = run(SAMPLER)
    assert (done.stdout, "600/600" in done.stderr) == ("3\n", True)
    assert_no_fallback(done, compiled)


ARGUMENTS = """
import functools, jax, jax.numpy as jnp
from jax.experimental import io_callback

@functools.partial(jax.jit, static_argnames="count", donate_argnums=0)
def halve(x, key, count):
    def step(i, x):
        jax.debug.print("trip {}", i, ordered=True)
        io_callback(lambda: print("io"), None, ordered=True)
        return x / 2
    return jax.lax.fori_loop(0, count, step, x), jax.random.fold_in(key, 1)

x, key = jnp.full(2, 8.0), jax.random.key(0)
y, folded = halve(x, key, count=2)
jax.effects_barrier()
print(y, x.is_deleted(), folded == jax.random.fold_in(key, 1))
total = jax.new_ref(jnp.zeros(()))
jax.jit(lambda x: total.__setitem__(..., total[...] + x.sum()))(y)
print(total[...], jax.jit(lambda x: x + 1).lower(y).compile()(y))

@jax.jit
def reduced(a):
    return jax.lax.linalg.hessenberg(a)[0].sum()

print(reduced(jnp.eye(2)), reduced(jnp.eye(3)))
print("callback" in jax.export.export(jax.jit(lambda x: x * 2))(y).mlir_module())
"""


def test_jit_keeps_its_arguments_and_falls_back_with_one_warning(run):
    done, compiled = run(ARGUMENTS)
    lines = ["trip 0", "io", "trip 1", "io", "[2. 2.] True True", "4.0 [3. 3.]", "2.0 3.0", "False"]
    assert done.stdout.splitlines() == lines
    (warning,) = [it for it in done.stderr.splitlines() if "RuntimeWarning" in it]
    assert "reduced" in warning and "'hessenberg'" in warning
    assert "stablehlo.divide" not in compiled
