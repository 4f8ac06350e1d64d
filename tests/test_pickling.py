"""Models and `jit` functions survive pickling, and a process compiles each function once."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ray import cloudpickle

import anabranch as ab
import anabranch.jax
from anabranch import numpy as anp

TRACES = []


def again(value):
    return pickle.loads(pickle.dumps(value))


def halve_until(x, limit):
    TRACES.append(limit)
    return ab.while_loop(lambda x: x > limit, lambda x: x / 2, x)


@ab.jit(static_argnums=1)
def decorated(x, limit):
    return halve_until(x, limit)


class Scaler:
    @ab.jit(static_argnums=0)
    def triple(self, x):
        return 3 * x


def test_a_model_carries_its_variables_and_assets(fixtures, tmp_path):
    shutil.copytree(fixtures / "session_model", tmp_path / "model")
    model = ab.load(tmp_path / "model")
    expected, data = ab.Session(model).signature()(row=150), pickle.dumps(model)
    shutil.rmtree(tmp_path / "model")
    model = copy.deepcopy(pickle.loads(data))
    assert pickle.dumps(model) == data
    session = ab.Session(model)
    np.testing.assert_array_equal(session.signature()(row=150)["y"], expected["y"])
    assert session.signature("lookup")(word=["branch", "sea"])["ids"].tolist() == [1, -1]


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("stored").glob("*.pickle")))
def test_what_a_release_pickled_still_opens(path):
    model, row, array = pickle.loads(path.read_bytes())
    session = ab.Session(model)
    np.testing.assert_allclose(session.signature()(row=150)["y"], row, rtol=1e-6)
    assert session.signature("lookup")(word=["branch", "sea"])["ids"].tolist() == [1, -1]
    assert isinstance(array, ab.Array) and array.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["session_model", "object_model", "checkpoint/model.ckpt.meta"])
def test_a_copy_saves_as_the_original_does(name, fixtures, tmp_path):
    def saved(model, folder):
        model.save(folder)
        return {it.relative_to(folder): it.read_bytes() for it in folder.rglob("*.*")}

    model = ab.load(fixtures / name)
    assert saved(again(model), tmp_path / "copy") == saved(model, tmp_path / "original")


def test_a_table_in_the_checkpoint_comes_along(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    module.table.insert(["river"], tf.constant([7], tf.int64))
    module.weights = tf.Variable(np.ones(50_000, np.float32))
    find = tf.function(lambda word: {"id": module.table.lookup(word)})
    signature = find.get_concrete_function(tf.TensorSpec([None], tf.string))
    tf.saved_model.save(module, tmp_path / "model", signature)
    data = pickle.dumps(ab.load(tmp_path / "model"))
    assert len(data) < 1.5 * 4 * 50_000, "the weights are written once"
    shutil.rmtree(tmp_path / "model")
    assert ab.Session(pickle.loads(data)).signature()(word=["river"])["id"].tolist() == [7]


def test_added_gradients_keep_their_names():
    model = ab.export(lambda x: halve_until(x * x, 1.0), 3.0)
    [x], [y] = (it.values() for it in model.signatures["serving_default"].values())
    names = model.add_gradients(y[0], x[0], checkpoints=2)
    assert ab.Session(again(model)).run(names, {x[0]: 3.0}) == [6 / 16]


def test_a_damaged_pickle_is_an_error(collatz_path):
    restore, (archive,) = ab.load(collatz_path).__reduce__()
    with pytest.raises(ab.Error):
        restore(archive[: len(archive) // 2])


@pytest.mark.parametrize("f", [decorated, ab.jit(halve_until, static_argnames="limit")])
def test_a_function_is_compiled_once_however_often_it_arrives(f):
    TRACES.clear()
    assert [float(again(again(f))(10.0, 2)) for _ in range(3)] == [1.25] * 3
    assert TRACES == [2]


@anabranch.jax.jit
def from_jax(x):
    TRACES.append("jax")
    return x + 1


def test_a_jax_function_is_compiled_once_too():
    TRACES.clear()
    assert [again(from_jax)(1.0) for _ in range(3)] == [2] * 3
    assert TRACES == ["jax"]


def test_a_transform_of_a_function_that_has_run_pickles():
    square = ab.jit(lambda x: x * x)
    assert square(3.0) == 9
    assert pickle.loads(cloudpickle.dumps(ab.grad(square)))(3.0) == 6


def test_a_method_binds_and_pickles():
    assert Scaler().triple(2.0) == again(Scaler.triple)(None, 2.0) == 6


def test_a_script_sends_its_functions_by_value(tmp_path):
    sender = """
import pickle, sys, anabranch as ab
from ray import cloudpickle

@ab.custom_vjp
def clipped(x): return x
clipped.defvjp(lambda x: (x, None), lambda _, dy: (dy.clip(-1, 1),))

@ab.jit
def slope(x): return ab.grad(lambda x: 5 * clipped(x))(x)

assert slope(2.0) == pickle.loads(pickle.dumps(slope))(2.0) == 1
sys.stdout.buffer.write(cloudpickle.dumps(slope))
"""
    data = subprocess.run([sys.executable, "-c", sender], check=True, stdout=subprocess.PIPE).stdout
    assert pickle.loads(data)(2.0) == 1


def test_a_number_stays_weak():
    assert (again(anp.asarray(2.0)) * np.ones(2, np.float32)).dtype == np.float32


def test_a_variable_is_refused():
    with pytest.raises(TypeError, match="would not see later writes"):
        pickle.dumps(ab.Variable(1.0))
