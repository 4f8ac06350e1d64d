"""Real and broken ONNX files, and the command on them."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, floats, oracle, parse, write

import anabranch as ab

LAYER = "g (float[N, 300] x) => (float[N, 2] y) { h = MatMul(x, w) y = Tanh(h) }"
WEIGHTS, X = floats(300, 2) / 20, floats(1, 300)


def run(path, **options):
    return ab.Session(ab.load(path, **options)).run("y", {"x": X})


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "anabranch", *words], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def with_data_at(folder, location, offset=0):
    model = parse(LAYER, w=WEIGHTS)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "MODEL.ONNX").write_bytes(model.SerializeToString())
    return folder / "MODEL.ONNX"


@pytest.mark.parametrize(("location", "offset"), [("w.bin", 0), ("w.bin", 3), ("data/w.bin", 64)])
def test_external_data_is_read_from_the_folder(tmp_path, location, offset):
    (tmp_path / "data").mkdir()
    (tmp_path / location).write_bytes(bytes(offset) + WEIGHTS.tobytes())
    path = with_data_at(tmp_path, location, offset)
    assert_same([run(path)], [np.tanh(X @ WEIGHTS)])
    (tmp_path / location).write_bytes(WEIGHTS.tobytes()[:-1])
    with pytest.raises(ab.Error, match=r"'w'.*w\.bin.*truncated"):
        ab.load(path)


@pytest.mark.parametrize("location", ["../w.bin", "{}/w.bin", "link", ".hidden/w.bin"])
def test_external_data_elsewhere_needs_a_grant(tmp_path, location):
    path = with_data_at(tmp_path / "model", location.format(tmp_path))
    (path.parent / ".hidden").mkdir()
    (path.parent / "link").symlink_to(tmp_path / "w.bin")
    for folder in (tmp_path, path.parent / ".hidden"):
        (folder / "w.bin").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(ab.Error) as caught:
        ab.load(path)
    assert caught.value.code == "PermissionDenied"
    assert run(path, allow_files=tmp_path).shape == (1, 2)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    path = write(tmp_path, LAYER, w=WEIGHTS[:2])
    ab.load(path).save(path)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ab.Error, match=r"model\.onnx"):
            ab.load(path)


def nested(depth):
    graph = b""
    for _ in range(depth):
        # A graph, whose node's attribute is a graph.
        for before, tag in [(b"\xa0\x01\x05", b"\x32"), (b"", b"\x2a"), (b"", b"\x0a")]:
            graph = before + tag + varint(len(graph)) + graph
    return b"\x42\x02\x10\x15\x3a" + varint(len(graph)) + graph


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def doubling(depth):
    header = '<domain: "local", opset_import: ["local" : 1]>'
    call = "F{0} (a) => (c) {{ b = local.F{1}(a) c = local.F{1}(b) }}"
    return "".join(f"{header} {call.format(n, (n + 1) % depth)}" for n in range(60))


def graph(nodes, functions="", opset=21):
    return parse(
        f"g (float[1, 300] x) => (float y) {{ {nodes} }} {functions}", opset
    ).SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (graph("y = Neg(x)", opset=99), "opset 99"),
        (graph("[a] b = Neg(c) [a] c = Neg(b) y = Neg(c)"), "'a'.*cycle"),
        (graph("y = Neg(q)"), "'q'"),
        (graph("y = Neg(x) y = Abs(x)"), "twice"),
        (graph("y = local.F0(x)", doubling(60)), "calls itself"),
        (graph("y = local.F0(x)", doubling(61)), "inlined"),
        (nested(2000), "nest over 100"),
        (graph("a = Frob(x) b = local.Twiddle(a) y = acme.Op(b)"), "Frob.*acme.Op.*local.Twiddle"),
        (graph("y = Softmax<axis = 5>(x)"), "axis 5"),
        (graph("y = Conv(x)"), "Conv needs"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ab.Error, match=message):
        run(tmp_path / "model.onnx")


def test_any_tensor_can_be_fed_or_fetched_and_nodes_may_come_in_any_order(tmp_path):
    path = write(tmp_path, "g (float[2] x) => (float[2] y) { y = Neg(h) h = Abs(x) q = Frob(x) }")
    model = ab.load(path)
    session = ab.Session(model)
    assert session.run("h", {"x": [-1, 2]}).tolist() == [1, 2]
    assert session.run("y", {"h": [-1, 2]}).tolist() == [1, -2]
    with pytest.raises(ab.Error, match=r"'x'.*must be fed"):
        session.run("y")
    model.save(path, inputs=["h"])
    onnx.checker.check_model(path, full_check=True)
    assert oracle(path).run(None, {"h": np.float32([3, 4])})[0].tolist() == [-3, -4]


def test_the_command(tmp_path, collatz_path):
    path = write(tmp_path, "g (float[N] x) => (float[N] y) { y = Mul(x, x) }")
    report = json.loads(command("inspect", "--json", path))
    assert (report["ops"], report["inputs"][0]["shape"]) == ({"Mul": 1}, [None])
    results = json.loads(command("run", path, "-i", "x=[1,3]", "--grad-wrt", "x", "--json"))
    assert {name: it["values"] for name, it in results.items()} == {"y": [1, 9], "grad/x": [2, 6]}
    command("draw", path, tmp_path / "model.html")
    assert "mul" in (tmp_path / "model.html").read_text()
    command("convert", path, tmp_path / "model.pb")
    assert ab.Session(ab.load(tmp_path / "model.pb")).run("y:0", {"x:0": [3]}) == [9]
    assert "difference is 0" in command("convert", collatz_path, path, "--verify")
    assert "Loop" in {node.op_type for node in onnx.load(path).graph.node}
