"""`anabranch.ray.predict` against a session in this process."""

import os
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import tensorflow as tf

import anabranch as ab
import anabranch.ray

pytestmark = pytest.mark.usefixtures("two_nodes")

ROWS = 4000
X = np.random.default_rng(0).uniform(1, 99, (ROWS, 3)).astype(np.float32)
WORDS = [f"word {row}" for row in range(ROWS)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def score(x, word):
        def halve(x):
            return [tf.where(x > 1, x / 2, x)]

        [y] = tf.while_loop(lambda x: tf.reduce_any(x > 1), halve, [x])
        return {"y": y, "total": tf.reduce_sum(y, 1), "loud": tf.strings.upper(word)}

    def sums(values):
        return {"sums": tf.cumsum(values), "text": tf.as_string(values)}

    def traced(f, *specs):
        return tf.function(f, autograph=False).get_concrete_function(*specs)

    rows = tf.TensorSpec([None, 3])
    signatures = {
        "serving_default": traced(score, rows, tf.TensorSpec([None], tf.string)),
        "sums": traced(sums, tf.TensorSpec([None], tf.int64)),
        "mean": traced(lambda x: {"mean": tf.reduce_mean(x)}, rows),
    }
    folder = tmp_path_factory.mktemp("model")
    tf.saved_model.save(tf.Module(), folder, signatures)
    return ab.load(folder)


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    notes = [None if row % 3 else {"a": row} for row in range(ROWS)]
    table = pa.table({"id": range(ROWS), "x": X.tolist(), "word": WORDS, "note": notes})
    for part in range(4):
        pq.write_table(table.slice(part * ROWS // 4, ROWS // 4), folder / f"{part}.parquet")
    return folder


def test_workers_read_only_the_folders_that_are_granted(tmp_path):
    read = tf.function(lambda path: {"text": tf.io.read_file(path)}, autograph=False)
    signature = read.get_concrete_function(tf.TensorSpec((), tf.string))
    tf.saved_model.save(tf.Module(), tmp_path / "model", signature)
    (tmp_path / "note").write_text("mine")

    def scored(**options):
        rows = ray.data.from_items([{"path": str(tmp_path / "note")}])
        return anabranch.ray.predict(rows, tmp_path / "model", batch_size=None, **options).take()

    assert scored(allow_files=tmp_path)[0]["text"] == b"mine"
    with pytest.raises(Exception, match="ReadFile may not read"):
        scored()


def assert_scored(table, model):
    expected = ab.Session(model).signature()(x=X, word=WORDS)
    assert table["id"].to_pylist() == list(range(ROWS))
    np.testing.assert_array_equal(np.stack(table["y"].to_pylist()), expected["y"])
    np.testing.assert_array_equal(table["total"], expected["total"], strict=True)
    assert table["loud"].to_pylist() == expected["loud"].tolist()


def test_parquet_in_and_out(model, parquet, tmp_path):
    anabranch.ray.predict(parquet, model, batch_size=300).write_parquet(tmp_path)
    table = pq.read_table(tmp_path).sort_by("id")
    assert_scored(table, model)
    assert table.select(range(4)).to_pylist() == pq.read_table(parquet).to_pylist()


def test_tensor_columns_keep_their_order(model):
    items = [{"id": i, "features": X[i], "word": WORDS[i], "y": 0} for i in range(ROWS)]
    dataset = ray.data.from_items(items, override_num_blocks=1)
    scored = anabranch.ray.predict(dataset, model, feeds={"x": "features"}, keep=["id"], workers=2)
    table = scored.take_batch(ROWS, batch_format="pyarrow")
    assert table.column_names == ["id", "loud", "total", "y"]
    assert_scored(table, model)


def test_a_killed_worker_loses_no_row_and_doubles_none(model, parquet, tmp_path):
    def die_once(table):
        if 2500 in table["id"].to_pylist() and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return table

    # Ray fuses this step with the model's, so the task dies with some of its rows scored.
    scored = anabranch.ray.predict(parquet, model, batch_size=1000)
    scored = scored.map_batches(die_once, batch_format="pyarrow", batch_size=None, num_cpus=1)
    scored.write_parquet(tmp_path / "out")
    assert (tmp_path / "killed").exists()
    assert_scored(pq.read_table(tmp_path / "out").sort_by("id"), model)


def test_one_small_block_is_shared_out_and_no_rows_give_none(model):
    table = pa.table({"values": [[1]] * 16})
    scored = anabranch.ray.predict(ray.data.from_arrow(table), model, "sums")
    assert scored.materialize().num_blocks() == 8
    assert anabranch.ray.predict(ray.data.from_arrow(table[:0]), model, "sums").take_all() == []


def test_a_model_of_one_row_takes_rows_of_any_length(model):
    dataset = ray.data.from_arrow(pa.table({"values": [[1, 2], [3], [], [4, 5, 6]]}))
    rows = anabranch.ray.predict(dataset, model, "sums", workers=1).take_all()
    assert [list(row["sums"]) for row in rows] == [[1, 3], [3], [], [4, 9, 15]]
    assert list(rows[0]["text"]) == [b"1", b"2"]


def test_a_fixed_batch_is_filled_up():
    model = ab.export(lambda data: 60 // data, np.ones(4, np.int64))
    rows = anabranch.ray.predict(ray.data.from_numpy(np.arange(1, 7)), model, workers=1).take_all()
    assert [row["output"] for row in rows] == [60, 30, 20, 15, 12, 10]


def test_a_graph_without_signatures_is_fed_by_name(collatz_path):
    dataset = ray.data.from_arrow(pa.table({"start": [1, 6, 27]}))
    names = {"feeds": {"n": "start"}, "fetches": {"count": "steps"}}
    rows = anabranch.ray.predict(dataset, collatz_path, **names, batch_size=None).take_all()
    assert [row["count"] for row in rows] == [0, 8, 111]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feeds": {"x": "z"}}, r"no column 'z' for the input 'x'; it has \['id', 'x'"),
        ({"feeds": {"x": "word"}}, "column 'word' holds string, but the input 'x' takes float32"),
        ({"feeds": {"word": "note"}}, "column 'note' holds struct"),
        ({"feeds": {"nothing": "x"}}, "nothing"),
        ({"keep": ["name"]}, "no column 'name' to keep"),
        ({"fetches": {"id": "total"}}, "the output 'id' would replace a column"),
        ({"signature": "other"}, r"no signature 'other'; choose from \['mean'"),
        ({"workers": 0}, "workers must be at least 1"),
    ],
)
def test_a_mistake_is_reported_before_the_job_starts(options, message, model, parquet):
    with pytest.raises(ab.Error, match=message):
        anabranch.ray.predict(parquet, model, **options)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 2, 3], None], "column 'x' has nulls"),
        ([[1, None, 3]], "column 'x' has nulls"),
        ([[1, 2], [3, 4, 5, 6]], "column 'x' has rows of different shapes"),
        ([[1, 2], [3, 4]], r"column 'x' gives the shape \[2, 2\], but 'x' takes \[None, 3\]"),
        ([[1, 2, 3]], r"the output 'mean' has the shape \[\] for 1 rows"),
    ],
)
def test_bad_rows_stop_the_job(rows, message, model):
    dataset = ray.data.from_arrow(pa.table({"x": rows * 4}))
    with pytest.raises(ray.exceptions.RayTaskError, match=message):
        anabranch.ray.predict(dataset, model, "mean", workers=1).take_all()
