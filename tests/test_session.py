"""The Python interface to models and sessions."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import anabranch as ab


def python(*arguments):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("engine", ["native", "interpreter"])
def test_run_and_compile_agree(collatz_path, engine):
    session = ab.Session(ab.load(str(collatz_path)), engine=engine, threads=1)
    assert session.run(["steps:0", "peak:0"], {"n:0": 27}) == [111, 9232]
    assert session.compile(fetches=["steps:0", "peak:0"], feeds=["n:0"])(27) == [111, 9232]


def test_a_loop_with_a_branch_is_native(collatz):
    call = collatz.compile(["steps:0"], ["n:0"])
    assert call(6) == [8]
    assert call.fallbacks == []


def test_a_profile_counts_trips(collatz_path):
    call = ab.Session(ab.load(collatz_path), profile=True).compile(["steps:0"], ["n:0"])
    call(27)
    assert "111" in call.profile()


def test_a_signature_takes_and_gives_keys(fixtures):
    model = ab.load(fixtures / "object_model", tags=["serve"])
    assert model.signatures["serving_default"]["inputs"]["x"][1:] == ("float32", [2])
    grow = ab.Session(model).signature("serving_default")
    assert {key: it.tolist() for key, it in grow(x=[1, 1]).items()} == {"y": [32, 243], "trips": 5}
    with pytest.raises(ab.Error, match="needs a value for input 'x'"):
        grow()
    with pytest.raises(ab.Error, match="has no input 'z'"):
        grow(x=[1, 1], z=1)


def test_the_init_op_reads_assets_from_any_working_directory(fixtures, monkeypatch, tmp_path):
    monkeypatch.chdir(fixtures)
    model = ab.load("session_model")
    monkeypatch.chdir(tmp_path)
    lookup = ab.Session(model).signature("lookup")
    assert lookup(word=["branch", "sea"])["ids"].tolist() == [1, -1]


def test_each_session_has_its_own_variables(fixtures):
    model = ab.load(fixtures / "checkpoint" / "model.ckpt.meta")
    bumped, fresh = ab.Session(model), ab.Session(model)
    assert bumped.run([], targets=["bump"]) == []
    assert bumped.run("found:0", {"row:0": 150}).tolist() == [451.5, 453.5, 455.5]
    assert fresh.run("found:0", {"row:0": 150}).tolist() == [450.5, 452.5, 454.5]


def test_an_error_has_a_code_and_a_node_and_leaves_the_session_usable(collatz):
    with pytest.raises(ab.Error) as raised:
        collatz.run(["steps:0"])
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.code, copy.node, str(copy)) == ("InvalidArgument", "n", str(raised.value))
    with pytest.raises(ab.Error, match="n:0"):
        collatz.compile(["steps:0"], ["n:0"])(1, 2)
    assert collatz.run("steps:0", {"n:0": 1}) == 0


def test_mistaken_arguments_are_named(collatz_path):
    with pytest.raises(ab.Error, match=r"absent\.pb") as raised:
        ab.load("absent.pb")
    assert (raised.value.code, raised.value.node) == ("NotFound", None)
    for name, value in [("engine", "jit"), ("device", "tpu"), ("threads", 0)]:
        with pytest.raises(ab.Error, match=name):
            ab.Session(ab.load(collatz_path), **{name: value})


def test_a_timeout_stops_an_endless_loop(collatz):
    with pytest.raises(ab.Error) as raised:
        collatz.run("steps:0", {"n:0": 0}, timeout=0.05)
    assert raised.value.code == "DeadlineExceeded"
    assert collatz.run("steps:0", {"n:0": 2}) == 1


def test_ctrl_c_stops_an_endless_loop_while_other_threads_run(collatz):
    call = collatz.compile(["steps:0"], ["n:0"])
    for _ in range(2):
        assert call(2) == [1]
        # As Jupyter does for each cell.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt) as raised:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            call(0, timeout=60)
        assert raised.value.__context__ is None


def test_threads_share_a_call(collatz):
    call = collatz.compile(["steps:0", "peak:0"], ["n:0"])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(1, 400))) == [call(n) for n in range(1, 400)]


def test_importing_starts_no_thread():
    done = python("-c", "import anabranch, os; print(len(os.listdir('/proc/self/task')))")
    assert done.stdout == "1\n"


def test_the_package_includes_the_command(collatz_path):
    done = python("-m", "anabranch", "run", collatz_path, "--input", "n=27", "--fetch", "steps")
    assert (done.returncode, done.stdout) == (0, "steps: int32[] = 111\n")
    assert python("-m", "anabranch", "run", "absent.pb").returncode == 1


def test_the_stubs_match_the_native_module(tmp_path):
    # PyO3 makes the first, and a slot such as the second does not show its signature.
    (tmp_path / "allowed").write_text(".*__all__\n.*Signature.__call__\n")
    done = python("-m", "mypy.stubtest", "anabranch._native", "--allowlist", tmp_path / "allowed")
    assert done.returncode == 0, done.stdout
