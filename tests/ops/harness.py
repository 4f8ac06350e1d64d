"""Runs a case in TensorFlow and in anabranch, and compares values, errors and gradients.

A case is an op with its inputs in order and its attrs. NumPy arrays are fed, and other values are
constants; a tuple stands for a list of tensors. In place of an op's name it may have a function
that builds a few ops from the inputs.
"""

import dataclasses
import functools
import inspect
import tempfile

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

import anabranch as ab

v1 = tf.compat.v1
rng = np.random.default_rng(0)


def words(names):
    return names.split()


def floats(*shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape), dtype)


def between(low, high, *shape, dtype=np.float32):
    return np.asarray(rng.uniform(low, high, shape), dtype)


def doubles(*shape):
    return floats(*shape, dtype=np.float64)


def complexes(*shape, dtype=np.complex64):
    return np.asarray(doubles(*shape) + 1j * doubles(*shape), dtype)


def ints(low, high, *shape, dtype=np.int32):
    return np.asarray(rng.integers(low, high, shape), dtype)


def bools(*shape):
    return np.asarray(rng.random(shape) < 0.5)


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def text(values):
    return np.array(values, object)


@dataclasses.dataclass
class Known:
    """An array that is a constant."""

    array: np.ndarray


@dataclasses.dataclass
class Case:
    op: object
    inputs: tuple
    attrs: dict
    fails: bool
    grad: bool
    # Turns the outputs into what is compared, where they are not unique.
    then: object

    @property
    def name(self):
        return self.op if isinstance(self.op, str) else self.op.__name__


def case(op, *inputs, fails=False, grad=True, then=None, **attrs):
    return Case(op, inputs, attrs, fails, grad, then)


def failing(op, *inputs, **attrs):
    return case(op, *inputs, fails=True, **attrs)


# What the compiler knows: everything; not the dimensions of fed inputs; not the values of constant
# inputs either; not even their ranks.
KNOWLEDGE = ["shapes", "ranks", "no_values", "nothing"]


class Graph:
    def __init__(self, case):
        self.case, self.graph = case, tf.Graph()
        self.arrays, self.constants = {}, {}
        with self.graph.as_default():
            if isinstance(case.op, str) and op_def_registry.get(case.op).HasField("deprecation"):
                # Importing an old graph makes this one old enough for a retired op.
                tf.import_graph_def(v1.GraphDef(versions={"producer": 1}))
            inputs = [self.input(value) for value in case.inputs]
            outputs = (apply_op if isinstance(case.op, str) else call)(case.op, inputs, case.attrs)
            self.outputs = tf.nest.flatten(case.then(outputs) if case.then else outputs)

    def input(self, value):
        """A case that fails hides what it can from TensorFlow, so that the graph can be built."""
        if isinstance(value, tuple):
            return [self.input(item) for item in value]
        if isinstance(value, np.ndarray):
            dtype = tf.string if value.dtype == object else value.dtype
            source = v1.placeholder(dtype, None if self.case.fails else value.shape)
            self.arrays[source.name] = value
            return source
        constant = tf.constant(value.array if isinstance(value, Known) else value)
        self.constants[constant.name] = np.array(
            tf.get_static_value(constant), constant.dtype.as_numpy_dtype
        )
        return v1.placeholder_with_default(constant, None) if self.case.fails else constant

    def reference(self, fetches):
        config = v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        with v1.Session(graph=self.graph, config=config) as session:
            return session.run(names(fetches), {name: x.copy() for name, x in self.arrays.items()})

    def model(self, knowledge, folder):
        """The graph as a model, and its feeds."""
        definition, feeds = self.graph.as_graph_def(), dict(self.arrays)
        if knowledge != "shapes":
            feeds |= disguise(definition, self.arrays, extra_axes=[1] * (knowledge == "nothing"))
        if knowledge in ("no_values", "nothing"):
            feeds |= self.constants
        (folder / "graph.pb").write_bytes(definition.SerializeToString())
        return ab.load(folder / "graph.pb"), feeds


def call(function, inputs, attrs):
    return function(*inputs, **attrs)


def apply_op(op, inputs, attrs):
    signature = op_def_registry.get(op)
    args = signature.input_arg
    inferred = {
        name for arg in args for name in (arg.type_attr, arg.type_list_attr, arg.number_attr)
    }
    defaults = {
        a.name: None
        for a in signature.attr
        if a.HasField("default_value") and a.name not in inferred
    }
    inputs = dict(zip((arg.name for arg in args), inputs, strict=True))
    return op_def_library.apply_op(op, name="op", **inputs, **defaults | attrs)


def disguise(definition, arrays, extra_axes):
    """Passes each array through a branch whose other side has another shape. Gives its feeds."""
    sources = {name.removesuffix(":0"): array for name, array in arrays.items()}
    for node in definition.node:
        node.input[:] = [f"{name}/merge" if name in sources else name for name in node.input]
    definition.node.add(name="truth", op="Placeholder").attr[
        "dtype"
    ].type = tf.bool.as_datatype_enum
    feeds = {"truth:0": np.array(True)}
    for name, array in sources.items():
        dtype = tf.as_dtype(array.dtype).as_datatype_enum
        feeds[f"{name}/other:0"] = np.full(
            [n + 1 for n in array.shape] + extra_axes,
            "" if array.dtype == object else 0,
            array.dtype,
        )
        definition.node.add(name=f"{name}/other", op="Placeholder").attr["dtype"].type = dtype
        for side in [name, f"{name}/other"]:
            definition.node.add(name=f"{side}/switch", op="Switch", input=[side, "truth"]).attr[
                "T"
            ].type = dtype
        merge = definition.node.add(
            name=f"{name}/merge", op="Merge", input=[f"{name}/switch:1", f"{name}/other/switch"]
        )
        merge.attr["T"].type, merge.attr["N"].i = dtype, 2
    return feeds


def weighted_sum(outputs, weights):
    terms = [
        tf.math.real(y * (weight * (1 + 0.5j) if y.dtype.is_complex else weight))
        for y, weight in zip(outputs, weights, strict=True)
        if y.dtype.is_floating or y.dtype.is_complex
    ]
    return sum(
        (tf.reduce_sum(tf.cast(term, tf.float64)) for term in terms), tf.zeros([], tf.float64)
    )


def names(tensors):
    return [tensor.name for tensor in tensors]


TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "complex64": 1e-4}


def assert_same(actual, expected, label, slack=1):
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        theirs = np.asarray(theirs, object if isinstance(theirs, bytes) else None)
        where = f"output {number}, {label}"
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if theirs.dtype.kind in "biuO":
            np.testing.assert_array_equal(ours, theirs, where)
        else:
            tolerance = slack * TOLERANCES.get(theirs.dtype.name, 1e-8)
            ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 10, err_msg=where)


def runs(graph, folder):
    """A function that runs the graph, and a label, for each engine and degree of knowledge."""
    for engine, knowledge in [("interpreter", "shapes")] + [("native", k) for k in KNOWLEDGE]:
        if knowledge != "no_values" or graph.constants:
            model, feeds = graph.model(knowledge, folder)
            run = functools.partial(
                ab.Session(model, engine=engine, allow_files=tempfile.gettempdir()).run,
                names(graph.outputs),
                feeds,
            )
            yield run, f"{engine}, knowing {knowledge}"


def check_error(graph, folder):
    with pytest.raises(tf.errors.OpError) as theirs:
        graph.reference(graph.outputs)
    for run, label in runs(graph, folder):
        with pytest.raises(ab.Error) as ours:
            run()
        assert f"{ours.value.code}Error" == theirs.typename, f"{label}: {ours.value}"
        assert ours.value.node, label


def check_gradients(graph, expected, folder):
    """Compares those gradients of a weighted sum of the outputs that TensorFlow has."""
    seeded = np.random.default_rng(1)
    sources = [
        name
        for name, array in graph.arrays.items()
        if tf.as_dtype(array.dtype).real_dtype.is_floating
    ]
    with graph.graph.as_default():
        loss = weighted_sum(
            graph.outputs, [seeded.uniform(0.5, 1.5, np.shape(y)) for y in expected]
        )
        try:
            gradients = tf.gradients(loss, list(map(graph.graph.get_tensor_by_name, sources)))
        except LookupError:
            return
        theirs = {
            x: tf.convert_to_tensor(g)
            for x, g in zip(sources, gradients, strict=True)
            if g is not None
        }
    if not theirs:
        return
    expected = graph.reference(theirs.values())
    for knowledge in ["shapes", "ranks"]:
        model, feeds = graph.model(knowledge, folder)
        ours = model.add_gradients([loss.name], list(theirs))
        assert_same(
            ab.Session(model).run(ours, feeds), expected, f"gradient, knowing {knowledge}", 5
        )


def check(case, folder):
    graph = Graph(case)
    if case.fails:
        check_error(graph, folder)
        return
    expected = graph.reference(graph.outputs)
    for run, label in runs(graph, folder):
        assert_same(run(), expected, label)
    if case.grad:
        check_gradients(graph, expected, folder)


def ops_of(case):
    if inspect.isfunction(case.op):
        return {op.type for op in Graph(case).graph.get_operations()}
    return {case.op}
