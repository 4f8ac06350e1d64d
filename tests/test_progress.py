"""The command shows long work on a terminal, and only there."""

import contextlib
import os
import pty
import subprocess
import sys

import pytest

import anabranch as ab


@pytest.fixture
def endless(tmp_path):
    model = ab.export(lambda x: ab.while_loop(lambda x: x > 0, lambda x: x + 1, x), 1.0)
    model.save(tmp_path / "model")
    arguments = ["run", tmp_path / "model", "--input", "x=1", "--timeout", "1.5"]
    return [sys.executable, "-m", "anabranch", *arguments]


def test_a_terminal_shows_the_step_until_it_ends(endless):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(endless, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
        while chunk := file.read(4096):
            shown += chunk
    assert process.wait() == 1
    before, _, after = shown.rpartition(b"\x1b[2K")
    assert b"Compiling and running" in before
    assert after.startswith(b"error: DeadlineExceeded")


def test_a_pipe_gets_only_the_error(endless):
    [line] = subprocess.run(endless, stderr=subprocess.PIPE).stderr.splitlines()
    assert line.startswith(b"error: DeadlineExceeded")
