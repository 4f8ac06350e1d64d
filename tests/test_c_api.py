"""C programs against the installed library, with our header and with TensorFlow's."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

ROOT = Path(__file__).resolve().parent.parent
LIBRARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/libanabranch_c.so"
THEIR_INCLUDE = Path(tf.sysconfig.get_include())


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run(ROOT / "scripts/install-c-api", prefix, LIBRARY)
    return prefix


@pytest.fixture(params=["our header", "their header"])
def build(request, prefix, tmp_path):
    include = prefix / "include" if request.param == "our header" else THEIR_INCLUDE

    def build(source):
        link = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltensorflow", "-pthread"]
        run("cc", "-Wall", "-Werror", f"-I{include}", ROOT / source, *link, "-o", tmp_path / "a")
        return tmp_path / "a"

    return build


def test_the_example_prints_what_the_manual_says(build):
    output = run(build("examples/loop_gradient.c"))
    assert output == "derivative 0: 256\nderivative 1: 1024\nderivative 2: 3584\n"
    assert output in (ROOT / "docs/c-api.md").read_text()


def test_the_checks_pass_and_tensorflow_runs_the_exported_gradient(build, fixtures, tmp_path):
    assert run(build("tests/c/checks.c"), fixtures, tmp_path / "graph.pb") == "all passed\n"
    graph = tf.compat.v1.GraphDef.FromString((tmp_path / "graph.pb").read_bytes())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        assert session.run("slope/gradient:0", {"x:0": 2}) == 1024


def test_every_function_of_tensorflows_header_links():
    parts = ["c_api", "tf_buffer", "tf_datatype", "tf_status", "tf_tensor", "tf_tstring"]
    text = "".join((THEIR_INCLUDE / f"tensorflow/c/{part}.h").read_text() for part in parts)
    declared = set(re.findall(r"^TF_CAPI_EXPORT[^;(]*\b(TF_\w+)\(", text, re.MULTILINE))
    assert len(declared) > 200
    assert declared - set(run("nm", "--dynamic", "--defined-only", LIBRARY).split()) == set()


def test_the_header_compiles_as_cpp(prefix):
    run("cc", "-x", "c++", "-Wall", "-fsyntax-only", prefix / "include/tensorflow/c/c_api.h")
