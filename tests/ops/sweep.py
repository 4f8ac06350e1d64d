"""Varies a case: over every dtype that TensorFlow has a kernel for, edge values and empty shapes.

TensorFlow runs each variation eagerly, and the graph is written by hand, since building thousands
of graphs in Python would take minutes.
"""

import dataclasses
import functools
import itertools

import numpy as np
import tensorflow as tf
from harness import Graph, words
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import kernels

import anabranch as ab

DTYPES = [
    tf.as_dtype(name)
    for name in words("""
        bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
        complex64 complex128 string
    """)
]
DOUBLED = {tf.float32: tf.float64, tf.complex64: tf.complex128}


def is_real(dtype):
    return tf.as_dtype(dtype).is_floating


def ties(dtype):
    """Small values that are exact in every dtype, so that many elements are equal."""
    return converted(np.array([0, -0.0, 1, -1, 2, 0.5]), dtype)


def extremes(dtype):
    """The values whose effect on a sum does not depend on its order."""
    if dtype.is_integer:
        return np.array([dtype.min, dtype.max], dtype.as_numpy_dtype)
    return converted(np.array([np.inf, -np.inf]), dtype)


def edges(dtype, with_subnormals):
    """What an elementwise op is tried on, in every combination."""
    kind = dtype.as_numpy_dtype
    if dtype.is_complex:
        parts = [0, -0.0, 1e-6, 0.5, 1, -1, 2, -3, 30, -100]
        return np.array([complex(re, im) for re in parts for im in parts], kind)
    if dtype.is_integer:
        width = 8 * dtype.size
        small = np.array([0, 1, -1, 2, 3, -7, width - 1, width, 100]).astype(kind)
        return np.concatenate([small, extremes(dtype), extremes(dtype)[1:] - 1])
    if not dtype.is_floating:
        return ties(dtype)
    tiny = float(np.finfo(np.float32 if dtype == tf.bfloat16 else kind).tiny)
    sizes = [0, 4 * tiny, 1e-4, 0.3, 0.5, 1, 1.5, 2, 2.5, 7, 100, float(dtype.max), np.inf]
    # Only arithmetic flushes those of bfloat16, and each kernel has its own mix of that and bits.
    sizes += [tiny / 4] * (with_subnormals and dtype != tf.bfloat16)
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(kind)


def converted(array, dtype):
    """Much the same numbers in another dtype."""
    if tf.as_dtype(array.dtype) == dtype:
        return array
    if array.dtype == object:
        array = np.vectorize(len, otypes=[int])(array)
    if dtype == tf.string:
        return np.array([b"%g" % x for x in array.real.flat], object).reshape(array.shape)
    if not dtype.is_complex:
        array = array.real
    if dtype.is_integer and is_real(array.dtype):
        array = np.nan_to_num(array.astype(float) * 2, posinf=9, neginf=-9).round()
    if dtype.is_unsigned and array.dtype != bool:
        array = np.abs(array)
    return np.asarray(array).astype(dtype.as_numpy_dtype)


@dataclasses.dataclass
class Variation:
    """One node, and a value for each of its inputs."""

    node: object
    attrs: dict
    values: list
    # The positions of the inputs that are fed, and of those among them that hold plain data.
    fed: list
    data: list
    outputs: int
    label: str = "as given"

    @classmethod
    def of(cls, case):
        graph = Graph(dataclasses.replace(case, then=None))
        op = graph.graph.get_operation_by_name("op")
        values = [(graph.arrays | graph.constants)[x.name] for x in op.inputs]
        fed = [at for at, x in enumerate(op.inputs) if x.name in graph.arrays]
        attrs = {attr.name: op.get_attr(attr.name) for attr in op.op_def.attr}
        self = cls(op.node_def, attrs, values, fed, [], len(op.outputs))
        self.data = [
            at
            for at, name in enumerate(self.type_attrs(op.op_def))
            if at in fed and (name == "T" or op.inputs[at].dtype.real_dtype.is_floating)
        ]
        return self, op.op_def

    def type_attrs(self, signature):
        """For each input, the attr that gives its dtype, if one does."""
        for arg in signature.input_arg:
            if arg.type_list_attr:
                yield from [""] * len(self.attrs[arg.type_list_attr])
            else:
                yield from [arg.type_attr] * self.attrs.get(arg.number_attr, 1)

    def retyped(self, signature, fixed):
        """This; each type attr but the `fixed` set to each other dtype; and all of them doubled."""
        yield self
        free = [it for it in signature.attr if it.type == "type" and it.name not in fixed]
        allowed = {it.name: it.allowed_values.list.type or DTYPES for it in free}
        changes = [
            {name: dtype} for name in allowed for dtype in DTYPES if dtype != self.attrs[name]
        ]
        doubled = {
            name: DOUBLED[self.attrs[name]] for name in allowed if self.attrs[name] in DOUBLED
        }
        for change in changes + [doubled] * (len(doubled) > 1):
            attrs = self.attrs | change
            is_allowed = all(dtype in list(allowed[name]) for name, dtype in change.items())
            if is_allowed and has_kernel(signature.name, attrs):
                values = [
                    converted(value, change[name]) if name in change else value
                    for value, name in zip(self.values, self.type_attrs(signature), strict=True)
                ]
                label = " ".join(f"{name}={dtype.name}" for name, dtype in change.items())
                yield dataclasses.replace(self, attrs=attrs, values=values, label=label)

    def with_data(self, label, change):
        values = [change(x) if at in self.data else x for at, x in enumerate(self.values)]
        return dataclasses.replace(self, values=values, label=f"{self.label}, {label}")

    def crossed(self, with_subnormals):
        """Every combination of edge values, for an elementwise op."""
        columns = [edges(tf.as_dtype(self.values[at].dtype), with_subnormals) for at in self.data]
        step = 1 if len(columns) == 1 else 1 + len(columns[0]) ** len(columns) // 1000
        picks = np.array(list(itertools.product(*map(range, map(len, columns))))[::step]).T
        grids = (column[pick] for column, pick in zip(columns, picks, strict=True))
        return self.with_data("edges", lambda _: next(grids))

    def sprinkled(self, label, special, share, rng):
        """A share of the data is replaced by the `special` values of its dtype."""

        def sprinkle(x):
            pool = special(tf.as_dtype(x.dtype))
            if not len(pool):
                return x
            chosen = pool[rng.integers(len(pool), size=x.shape)]
            return np.where(rng.random(x.shape) < share, chosen, x).astype(x.dtype)

        return self.with_data(label, sprinkle)

    def emptied(self):
        """The first axis of the first input that is fed is empty, as are others of its length."""
        lengths = [len(self.values[at]) for at in self.fed if self.values[at].ndim]
        values = [
            x[:0] if at in self.fed and x.ndim and len(x) == lengths[0] else x
            for at, x in enumerate(self.values)
        ]
        return dataclasses.replace(self, values=values, label=f"{self.label}, empty")

    def reference(self):
        attrs = [item for name, value in self.attrs.items() for item in (name, eager_attr(value))]
        inputs = [tf.constant(x, tf.as_dtype(x.dtype)) for x in self.values]
        results = execute.execute(
            self.node.op.encode(), self.outputs, inputs, tuple(attrs), context.context()
        )
        return [np.asarray(y.numpy(), y.dtype.as_numpy_dtype) for y in results]

    def model(self, path):
        definition = tf.compat.v1.GraphDef()
        for at, value in enumerate(self.values):
            source = definition.node.add(name=f"x{at}", op="Placeholder")
            source.attr["dtype"].type = tf.as_dtype(value.dtype).as_datatype_enum
            if at not in self.fed:
                source.op = "Const"
                source.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
        node = definition.node.add(name="op", op=self.node.op, attr=self.node.attr)
        node.input.extend(f"x{at}" for at in range(len(self.values)))
        for name, value in self.attrs.items():
            if isinstance(value, tf.DType):
                node.attr[name].type = value.as_datatype_enum
        path.write_bytes(definition.SerializeToString())
        return ab.load(path)

    def run(self, session):
        fetches = [f"op:{port}" for port in range(self.outputs)]
        return session.run(fetches, {f"x{at}:0": self.values[at] for at in self.fed})


def eager_attr(value):
    if isinstance(value, list):
        return list(map(eager_attr, value))
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    return tf.TensorShape(value) if hasattr(value, "unknown_rank") else value


@functools.cache
def cpu_kernels(op):
    """For each kernel, the dtypes that it allows for each attr."""
    return [
        {rule.name: rule.allowed_values.list.type for rule in kernel.constraint}
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
        if kernel.device_type == "CPU" and not kernel.label
    ]


def has_kernel(op, attrs):
    return any(
        all(
            attrs[name].as_datatype_enum in allowed
            for name, allowed in kernel.items()
            if isinstance(attrs[name], tf.DType)
        )
        for kernel in cpu_kernels(op)
    )
