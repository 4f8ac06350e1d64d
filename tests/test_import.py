"""Graphs with functions, state and unknown shapes give TensorFlow's results on both engines."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import function
from tensorflow.python.ops import control_flow_ops, functional_ops, list_ops

import anabranch as ab

v1, raw = tf.compat.v1, tf.raw_ops
ROWS = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)
CASES = {}


def case(build):
    """`build` gives the runs to make in order: each a list of fetches, or that and its feeds."""
    CASES[build.__name__] = build
    return build


def defun(name, body, *types, **options):
    return function.Defun(*types, func_name=name, **options)(body)


def outcome(run):
    try:
        return run()
    except ab.Error as error:
        return error.code
    except tf.errors.OpError as error:
        return type(error).__name__.removesuffix("Error")


def load(graph, folder):
    path = folder / "graph.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return ab.load(path)


def agree(build, folder):
    with tf.Graph().as_default() as graph:
        runs = [run if isinstance(run, tuple) else (run, {}) for run in build()]
        runs.insert(0, ([v1.global_variables_initializer()], {}))
    config = v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    reference, model = v1.Session(graph=graph, config=config), load(graph, folder)
    sessions = [ab.Session(model, engine=engine) for engine in ("native", "interpreter")]
    for wanted, feeds in runs:
        fetches = [x.name for x in wanted if not isinstance(x, tf.Operation)]
        targets = [x.name for x in wanted if isinstance(x, tf.Operation)]
        feeds = {x.name: np.asarray(v, x.dtype.as_numpy_dtype) for x, v in feeds.items()}
        expected = outcome(lambda: reference.run([fetches, targets], feeds)[0])  # noqa: B023
        for session in sessions:
            got = outcome(lambda: session.run(fetches, feeds, targets))  # noqa: B023
            if isinstance(expected, str) or isinstance(got, str):
                assert got == expected, wanted
                continue
            for name, ours, theirs in zip(fetches, got, map(np.asarray, expected), strict=True):
                assert ours.shape == theirs.shape, name
                if theirs.dtype.kind == "f":
                    np.testing.assert_allclose(ours, theirs, 2e-5, 2e-6, err_msg=name)
                else:
                    assert ours.tolist() == theirs.tolist(), name


@case
def any_tensor_can_be_a_predicate():
    yes, no = defun("yes", lambda: tf.constant(1)), defun("no", lambda: tf.constant(0))
    for dtype, values in [(tf.float32, [0, 2, [0], []]), (tf.string, ["", "a"])]:
        x = v1.placeholder(dtype)
        choice = functional_ops.If(x, [], yes, no)
        yield from ((choice, {x: value}) for value in values)


@case
def a_counted_loop_goes_either_way():
    body = defun("body", lambda i, total: 2 * total + i, tf.int32, tf.int32)
    bounds = v1.placeholder(tf.int32, [3])
    total = functional_ops.For(*tf.unstack(bounds), [0], body)
    return [(total, {bounds: b}) for b in ([0, 7, 2], [7, 0, -3], [3, 3, 0], [0, 7, -1])]


@case
def pruning_reaches_into_a_choice():
    flag, unfed = v1.placeholder(tf.bool, []), v1.placeholder(tf.float32, [])
    first, second = tf.cond(flag, lambda: (1.0, unfed + 1), lambda: (2.0, unfed - 1))
    return [([first], {flag: True}), ([second], {flag: True})]


@case
def a_bad_shape_fails_only_if_its_branch_is_taken():
    flag, x = v1.placeholder(tf.bool, []), v1.placeholder(tf.float32)
    y = tf.cond(flag, lambda: tf.reshape(x, [5]), lambda: x)
    return [([y], {flag: taken, x: ROWS}) for taken in (False, True)]


@case
def axes_and_ranks_may_wait_for_run_time():
    x, axis = v1.placeholder(tf.float32), v1.placeholder(tf.int32, [None])
    y = tf.transpose(tf.reduce_sum(tf.sin(x), axis))
    return [([y], {x: ROWS.reshape(2, 2, 3), axis: a}) for a in ([0], [2], [0, 1], [], [3])]


@case
def a_stream_of_new_shapes_stays_right():
    x = v1.placeholder(tf.float32, [None, 3])
    y = tf.scan(lambda total, row: tf.tanh(total + row), x)
    return [([y], {x: np.resize(ROWS, (n, 3))}) for n in [*range(1, 9), 2]]


@case
def a_read_sees_every_earlier_write():
    weight, value = tf.Variable(ROWS), v1.placeholder(tf.float32, ROWS.shape)
    read, write = [tf.reduce_sum(weight * 2)], [weight.assign(value).op]
    for step in range(5):
        yield from [read, read, (write, {value: ROWS + step})]


@case
def a_variable_may_change_its_shape():
    variable = v1.Variable(ROWS, use_resource=False)
    grow = v1.assign(variable, tf.concat([variable, variable], 0), validate_shape=False)
    size = raw.Size(input=variable)
    return [[size], [grow], [size], [grow], [size]]


@case
def a_variable_of_unknown_rank_can_be_scattered_into():
    variable = raw.VariableV2(shape=None, dtype=tf.float32)
    added = raw.ScatterAdd(ref=variable, indices=[1], updates=ROWS[:1]) * 2
    return [[added], [raw.Assign(ref=variable, value=ROWS, validate_shape=False)], [added], [added]]


@case
def a_variable_chosen_at_run_time_can_be_written():
    flag, variables = v1.placeholder(tf.bool, []), [tf.Variable(1.0), tf.Variable(2.0)]
    first = defun("first", lambda a, b: a, tf.resource, tf.resource)
    second = defun("second", lambda a, b: b, tf.resource, tf.resource)
    [chosen] = functional_ops.If(flag, [v.handle for v in variables], first, second)
    add = raw.AssignAddVariableOp(resource=chosen, value=10.0)
    return [([add], {flag: False}), [v + 0 for v in variables]] * 2


@case
def scatters_take_repeated_indices_in_turn():
    for resource in (False, True):
        variable = v1.Variable(ROWS + 3, use_resource=resource)
        for name in ["update", "add", "sub", "mul", "div", "min", "max"]:
            slices = tf.IndexedSlices(tf.constant(ROWS[:3] + 2), tf.constant([2, 0, 2]))
            yield [getattr(variable, f"scatter_{name}")(slices).op]
            yield [variable + 0]
        yield [variable[1:3, 0].assign([7.0, 8.0]) + 0]
        yield [variable.scatter_nd_add([[0, 1]], [5.0]) + 0]


@case
def optimisers_update_whole_variables_and_rows():
    train = v1.train
    for optimiser in [
        train.GradientDescentOptimizer(0.1),
        train.ProximalGradientDescentOptimizer(0.1, 0.2, 0.3),
        train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
        train.AdagradOptimizer(0.1),
        train.ProximalAdagradOptimizer(0.1, 0.1, 0.2, 0.3),
        train.AdadeltaOptimizer(0.5),
        train.RMSPropOptimizer(0.1, momentum=0.5),
        train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
        train.FtrlOptimizer(0.1, -0.4, 0.1, 0.2, 0.3, l2_shrinkage_regularization_strength=0.1),
        train.AdamOptimizer(0.1),
    ]:
        whole, rows = tf.Variable(ROWS), v1.Variable(ROWS, use_resource=False)
        loss = tf.reduce_sum(tf.sin(whole)) + tf.reduce_sum(tf.sin(tf.gather(rows, [3, 1])))
        step = optimiser.minimize(loss, var_list=[whole, rows])
        yield from [[step], [step], [whole + 0, rows + 0]]


@case
def seeded_streams_match():
    v1.set_random_seed(7)
    random, draws = tf.random, []
    for dtype in (tf.float32, tf.float64):
        for draw in (random.uniform, random.normal, random.truncated_normal):
            draws.append(draw([3, 7], dtype=dtype))
    draws += [random.uniform([9], -3, 50, dtype) for dtype in (tf.int32, tf.int64)]
    draws += [random.uniform([9], dtype=tf.float16), random.shuffle(tf.range(11))]
    draws += [random.categorical(ROWS, 5), random.gamma([4], [0.5, 1.0, 3.0])]
    generator = tf.random.Generator.from_seed(3)
    return [draws, draws, *[[generator.normal([5])]] * 2]


@case
def stateless_draws_match():
    random, seed = tf.random, v1.placeholder(tf.int32, [2])
    draws = [
        random.stateless_uniform([7], seed),
        random.stateless_uniform([7], seed, 2, 9, tf.int64),
        random.stateless_uniform([7], seed, None, None, tf.uint32),
        random.stateless_normal([7], seed),
        random.stateless_truncated_normal([7], seed),
        random.stateless_categorical(ROWS, 3, seed),
        random.experimental.stateless_shuffle(tf.range(9), seed),
        random.stateless_gamma([3, 2], seed, [0.5, 2.0]),
        raw.StatelessRandomUniform(shape=[5], seed=seed),
    ]
    return [(draws, {seed: pair}) for pair in ([1, 2], [-5, 0])]


@case
def queues_keep_order_pad_and_close():
    queue = tf.queue.PaddingFIFOQueue(8, [tf.int32], [[None]])
    yield from ([queue.enqueue([tf.range(n)])] for n in (2, 4, 1))
    yield from [[queue.size()], [queue.dequeue_many(2)], [queue.close()]]
    yield from [[queue.dequeue_many(2)], [queue.dequeue_up_to(2)], [queue.dequeue()]]
    yield [queue.enqueue([[1]])]
    queue = tf.queue.PriorityQueue(8, [tf.string], [[]])
    yield [queue.enqueue_many([tf.constant([3, 1, 2], tf.int64), ["c", "a", "b"]])]
    yield queue.dequeue_many(3)


@case
def lists_split_scatter_and_join():
    x, shape = v1.placeholder(tf.float32, [None, 3]), [-1, 3]
    parts = list_ops.tensor_list_split(x, shape, tf.constant([1, 0, 3], tf.int64))
    rows = list_ops.tensor_list_scatter(x, [5, 0, 2, 1], [3])
    picked = list_ops.tensor_list_gather(rows, [4, 5, 0], tf.float32)
    joined = list_ops.tensor_list_concat(parts, tf.float32)
    loss = tf.reduce_sum(tf.sin(picked)) + tf.reduce_sum(joined * joined)
    return [([picked, joined, *tf.gradients(loss, x)], {x: ROWS}), ([joined], {x: ROWS[:3]})]


@case
def ragged_and_sparse_rows_pass_through_a_map():
    ragged = tf.ragged.constant([[[1.0], []], [], [[2.0, 3.0], [4.0], [5.0]]])
    mapped = tf.map_fn(lambda row: row * 2, ragged)
    sparse = tf.map_fn(lambda row: row * 2.0, tf.sparse.from_dense(np.maximum(ROWS, 0)))
    text = tf.io.deserialize_many_sparse(tf.io.serialize_many_sparse(sparse), tf.float32)
    return [[mapped.flat_values, *mapped.nested_row_splits, tf.sparse.to_dense(text)]]


@case
def a_library_gradient_is_honoured():
    backward = defun("backward", lambda x, dy: dy * 3 + x, tf.float32, tf.float32)
    inner = defun("inner", lambda x: tf.square(x), tf.float32, grad_func=backward)
    outer = defun("outer", lambda x: tf.sin(inner(x)), tf.float32)
    x = v1.placeholder(tf.float32)
    return [(tf.gradients(outer(x), x), {x: ROWS})]


@case
def a_remote_call_runs_here():
    body = defun("body", lambda a, b: a - b, tf.int32, tf.int32)
    target = "/job:localhost/replica:0/task:0/cpu:0"
    return [functional_ops.remote_call(args=[7, 2], Tout=[tf.int32], f=body, target=target)]


@case
def poisson_draws_match():
    rates, seed = [0.0, 0.5, 9.0, 10.0, 300.0], tf.constant([4, 5])
    draws = [
        tf.random.poisson([6], tf.constant(rates, kind), dtype, seed=3)
        for kind, dtype in [
            (tf.float32, tf.float32),
            (tf.float64, tf.int64),
            (tf.float32, tf.int32),
        ]
    ]
    return [[*draws, tf.random.stateless_poisson([6, 5], seed, rates)]] * 2


@case
def a_gamma_sample_moves_with_alpha():
    alpha = tf.constant([0.3, 1.0, 7.0], tf.float64)
    return [tf.gradients(tf.random.stateless_gamma([4, 3], [1, 2], alpha, dtype=tf.float64), alpha)]


@case
def a_reference_can_be_selected():
    variables, index = [v1.Variable(x, use_resource=False) for x in ROWS], v1.placeholder(tf.int32)
    chosen = raw.RefSelect(index=index, inputs=variables)
    yield from (([v1.assign_add(chosen, ROWS[0]) + 0], {index: i}) for i in (2, 0, 4))
    yield [v + 0 for v in variables]


@case
def ragged_rows_have_a_gradient_graph():
    x = tf.constant(ROWS.ravel())
    ragged = tf.RaggedTensor.from_row_lengths(x, [2, 0, 7, 3])
    mapped = tf.map_fn(lambda row: row * tf.reduce_sum(row), ragged)
    return [tf.gradients(mapped.flat_values, x)]


@case
def calls_may_be_batched_or_name_an_executor():
    body = defun("body", lambda a, b: a - b, tf.float32, tf.float32)
    limits = {"num_batch_threads": 1, "max_batch_size": 8, "batch_timeout_micros": 1}
    yield raw.BatchFunction(
        in_tensors=[ROWS], captured_tensors=[ROWS[0]], f=body, Tout=[tf.float32], **limits
    )
    for executor in ("SINGLE_THREADED_EXECUTOR", "NO_SUCH"):
        yield raw.PartitionedCall(
            args=[3.0, 1.0], Tout=[tf.float32], f=body, executor_type=executor
        )


@case
def pipelines_give_their_elements_and_then_end():
    data = tf.data.Dataset
    numbers, rows = data.range(9, -2, -3), data.from_tensor_slices(ROWS)
    for dataset in [
        numbers.map(lambda n: n * n, num_parallel_calls=2).filter(lambda n: n > 0).prefetch(1),
        data.zip((numbers.repeat(), rows.repeat(2).skip(3))).batch(2),
        rows.batch(3, drop_remainder=True).unbatch().concatenate(data.from_tensors(ROWS[0])),
        numbers.take(2).flat_map(lambda n: data.range(n // 3)).take_while(lambda n: n < 2),
        numbers.scan(np.int64(1), lambda total, n: (total + n, total)),
        numbers.take(0).repeat(),
        numbers.map(lambda n: tf.range(n)).batch(2),
    ]:
        yield from [tf.nest.flatten(v1.data.make_one_shot_iterator(dataset).get_next())] * 5
    yield [d.cardinality() for d in (data.zip((numbers.repeat(), rows)).batch(3), rows.repeat())]


@case
def iterators_are_initialized_and_chosen_by_handle():
    limit, scale = v1.placeholder(tf.int64, []), tf.Variable(np.int64(2))
    dataset = tf.data.Dataset.range(limit).map(lambda n: n * scale)
    iterator = v1.data.make_initializable_iterator(dataset)
    chosen = v1.data.Iterator.from_string_handle(iterator.string_handle(), tf.int64, [])
    element, optional = [chosen.get_next()], iterator.get_next_as_optional()
    start = ([iterator.initializer], {limit: 3})
    yield from [element, [scale.assign(5).op], start, element, element, [optional.get_value()]]
    yield from [[optional.has_value()], element, start, element]
    yield [dataset.skip(2).get_single_element()], {limit: 3}


@case
def a_loop_over_a_dataset_keeps_its_effects():
    count = tf.Variable(0)

    def step(total, row):
        with tf.control_dependencies([count.assign_add(1)]):
            return total * 0.5 + row

    return [[tf.data.Dataset.from_tensor_slices(ROWS).reduce(ROWS[0], step)], [count + 0]]


def unstructured_loop(limit):
    """Counts up by twos, with no LoopCond to say which Switch ends the loop."""
    enter = lambda x, constant: raw.Enter(data=x, frame_name="loop", is_constant=constant)  # noqa: E731
    start = enter(0, False)
    count = control_flow_ops.merge([start, start])[0]
    done, going = raw.Switch(data=count, pred=count < enter(limit, True))
    count.op._update_input(1, raw.NextIteration(data=going + enter(2, True)))
    return raw.Exit(data=done)


@case
def a_loop_without_structure_runs():
    limit, flag = v1.placeholder(tf.int32, []), v1.placeholder(tf.bool, [])
    count = unstructured_loop(limit)
    dead = raw.Switch(data=count, pred=flag)[0]
    return [([count, dead], {limit: n, flag: f}) for n in (0, 7) for f in (False, True)]


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_tensorflow(name, tmp_path):
    agree(CASES[name], tmp_path)


def test_the_dataflow_executor_is_reported(tmp_path):
    with tf.Graph().as_default() as graph:
        count = unstructured_loop(tf.constant(5))
    call = ab.Session(load(graph, tmp_path)).compile([count.name])
    [reason] = call.fallbacks
    assert "dataflow executor" in reason
    call()
    assert call.explain() == [reason]


def test_every_unsupported_op_is_named_at_once(tmp_path):
    with tf.Graph().as_default() as graph:
        outputs = [raw.TPUOrdinalSelector(), raw.DummyIterationCounter()]
    with pytest.raises(ab.Error, match=r"DummyIterationCounter.*TPUOrdinalSelector"):
        ab.Session(load(graph, tmp_path)).run([x.name for x in outputs])


def test_a_deferred_op_has_derivatives_of_any_order(tmp_path):
    with tf.Graph().as_default() as graph:
        x, axis = v1.placeholder(tf.float64, name="x"), v1.placeholder(tf.int32, [1], "axis")
        tf.square(tf.reduce_sum(x**3, axis), "y")
    model, names = load(graph, tmp_path), ["y:0"]
    for _ in range(3):
        names += model.add_gradients(ys=names[-1:], xs=["x:0"])
    got = ab.Session(model).run(names[1:], {"x:0": np.array([[2.0]]), "axis:0": np.int32([1])})
    assert [g.item() for g in got] == [6 * 2**5, 30 * 2**4, 120 * 2**3]


def test_a_saver_writes_what_tensorflow_reads(tmp_path):
    with tf.Graph().as_default() as graph:
        variable = v1.Variable(ROWS, name="rows")
        saver = v1.train.Saver(sharded=True).saver_def
    model, path = load(graph, tmp_path), {saver.filename_tensor_name: bytes(tmp_path / "saved")}
    writer, reader = (ab.Session(model, allow_files=tmp_path) for _ in range(2))
    writer.run([], targets=[variable.initializer.name])
    writer.run([saver.save_tensor_name], path)
    np.testing.assert_array_equal(tf.train.load_variable(str(tmp_path / "saved"), "rows"), ROWS)
    reader.run([], path, [saver.restore_op_name])
    np.testing.assert_array_equal(reader.run(["rows/Read/ReadVariableOp:0"])[0], ROWS)


def test_a_partitioned_variable_is_saved_in_slices(tmp_path):
    with tf.Graph().as_default() as graph:
        parts = v1.fixed_size_partitioner(3)
        v1.get_variable("rows", ROWS.shape, initializer=ROWS, partitioner=parts)
        # A second device makes a second shard, to be merged.
        with tf.device("/cpu:0"):
            parts = v1.fixed_size_partitioner(2, axis=1)
            v1.get_variable("columns", ROWS.shape, initializer=ROWS, partitioner=parts)
        init, saver = v1.global_variables_initializer(), v1.train.Saver(sharded=True).saver_def
    session, path = ab.Session(load(graph, tmp_path), allow_files=tmp_path), tmp_path / "saved"
    session.run([], targets=[init.name])
    session.run([saver.save_tensor_name], {saver.filename_tensor_name: bytes(path)})
    for name in ("rows", "columns"):
        np.testing.assert_array_equal(tf.train.load_variable(str(path), name), ROWS)
