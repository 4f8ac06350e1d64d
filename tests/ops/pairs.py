"""One graph, open in TensorFlow and here, to be run on many inputs."""

import tempfile

import numpy as np
import tensorflow as tf

import anabranch as ab

v1 = tf.compat.v1


def opened(graph, **options):
    with tempfile.TemporaryDirectory() as folder:
        model = ab.load(tf.io.write_graph(graph, folder, "graph.pb", as_text=False))
    return ab.Session(model, **options)


class Pair:
    def __init__(self, build, *dtypes):
        with tf.Graph().as_default() as graph:
            inputs = [v1.placeholder(dtype) for dtype in dtypes]
            self.outputs = [y.name for y in tf.nest.flatten(build(*inputs))]
        self.inputs = [x.name for x in inputs]
        self.theirs, self.ours = v1.Session(graph=graph), opened(graph)

    def check(self, *values):
        """Both give the same, or both refuse. Tells whether there was a result."""
        feeds = dict(zip(self.inputs, values, strict=True))
        try:
            expected = self.theirs.run(self.outputs, feeds)
        except (tf.errors.InvalidArgumentError, ValueError):  # It misreads [[ in its own message.
            expected = None
        try:
            actual = self.ours.run(self.outputs, feeds)
        except ab.Error as error:
            assert expected is None and error.code == "InvalidArgument", (values, error)
            return False
        assert expected is not None, (values, actual)
        for ours, theirs in zip(actual, expected, strict=True):
            theirs = np.asarray(theirs, object if isinstance(theirs, bytes) else None)
            np.testing.assert_array_equal(ours, theirs, repr(values)[:300], strict=True)
        return True
