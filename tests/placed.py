"""Building graphs with devices, and reading their placement reports."""

import tensorflow as tf

import anabranch as ab

v1 = tf.compat.v1


def build(folder, function, example, v2=True):
    """The model from `x`, which is like `example`, to `y`."""
    (v1.enable_control_flow_v2 if v2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            tf.identity(function(v1.placeholder(example.dtype, example.shape, "x")), "y")
    finally:
        v1.enable_control_flow_v2()
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return ab.load(folder / "graph.pb")


def on(device, function):
    def placed(*arguments):
        with tf.device(device):
            return function(*arguments)

    return placed


def devices_of(report, name=None):
    """The devices of the nodes or the primitives of this name, or of all."""
    return {it["device"] for it in report["nodes"] if name in (None, it["node"], it["op"])}


def moved(report, source=None, target=None):
    """The bytes that went between two devices, or any."""
    ours = (it for it in report["transfers"] if source in (None, it["from"]))
    return sum(it["bytes"] for it in ours if target in (None, it["to"]))
