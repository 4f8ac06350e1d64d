"""`anabranch.ray.value_and_grad` against `anabranch.value_and_grad`."""

import os
import signal
import threading

import numpy as np
import pytest
import ray

import anabranch as ab
import anabranch.ray
from anabranch import numpy as anp

pytestmark = pytest.mark.usefixtures("two_nodes")

RANDOM = np.random.default_rng(0)
PARAMS = {"w": RANDOM.normal(size=(3, 2)), "b": (np.float64(0.5),)}
BATCH = {"x": RANDOM.normal(size=(11, 3)), "y": RANDOM.normal(size=11)}


def make_loss(reduce=anp.sum):
    def loss(params, batch, limit, *, power=1.0):
        def row(x, y):
            start = anp.sum((x @ params["w"]) ** 2) + params["b"][0]
            return (ab.while_loop(lambda h: h > limit, lambda h: h / 2, start) - y) ** 2

        return reduce(ab.vmap(row)(batch["x"], batch["y"])) * power

    return loss


def assert_close(got, expected):
    ab.tree_map(lambda a, b: np.testing.assert_allclose(a, b, 1e-12, strict=True), got, expected)


@pytest.mark.parametrize("workers", [2, 3, 20])
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_uneven_shards_give_the_gradient_of_the_whole(workers, reduction):
    loss = make_loss(getattr(anp, reduction))
    sharded = anabranch.ray.value_and_grad(loss, workers=workers, reduction=reduction)
    expected = ab.value_and_grad(loss)(PARAMS, BATCH, 1.0, power=2.0)
    assert_close(sharded(PARAMS, BATCH, 1.0, power=2.0), expected)


def test_shards_are_summed_first_to_last():
    x = np.float32([1e8, 1, -1e8, 1])
    value, grad = anabranch.ray.value_and_grad(lambda w, x: (w * x).sum(), workers=4)(x[1], x)
    assert (value, grad, grad.dtype) == (1, 1, np.float32)


def test_axes_choose_what_is_split():
    def loss(x, w, table):
        return anp.sum(anp.sin(w @ x)) * table[0]

    args = BATCH["x"].T, PARAMS["w"].T, np.array([3.0, 4.0])
    sharded = anabranch.ray.value_and_grad(loss, (0, -2), workers=2, in_axes=(-1, None, None))
    assert_close(sharded(*args), ab.value_and_grad(loss, (0, -2))(*args))
    with pytest.raises(ValueError, match=r"different lengths, \[2, 3\]; give in_axes"):
        anabranch.ray.value_and_grad(loss, 1, workers=2)(*args)


def test_each_worker_compiles_once(tmp_path):
    def loss(w, x):
        with (tmp_path / "traces").open("a") as file:
            print(os.getpid(), file=file)
        return anp.sum(w * x)

    sharded = anabranch.ray.value_and_grad(loss, workers=2)
    assert [float(sharded(1.0, np.full(4, n))[1]) for n in range(20)] == list(range(0, 80, 4))
    traces = (tmp_path / "traces").read_text().split()
    assert len(traces) == len(set(traces)) < 10


def test_a_killed_shard_counts_once(tmp_path):
    inner = make_loss()

    def loss(*args):
        try:
            (tmp_path / "killed").touch(exist_ok=False)
        except FileExistsError:
            return inner(*args)
        os.kill(os.getpid(), signal.SIGKILL)

    got = anabranch.ray.value_and_grad(loss, workers=2)(PARAMS, BATCH, 1.0)
    assert (tmp_path / "killed").exists()
    assert_close(got, ab.value_and_grad(inner)(PARAMS, BATCH, 1.0))


def test_a_shard_that_always_dies_is_unavailable():
    with pytest.raises(ab.Error, match="worker of shard 0 was lost") as caught:
        anabranch.ray.value_and_grad(lambda w, x: os._exit(1), workers=1)(1.0, np.ones(2))
    assert caught.value.code == "Unavailable"


def test_a_failure_keeps_its_code():
    def loss(w, x):
        ab.check(anp.all(x > 0), "x must be positive")
        return anp.sum(w * x)

    with pytest.raises(ab.Error, match="x must be positive") as caught:
        anabranch.ray.value_and_grad(loss, workers=2)(1.0, np.array([1.0, -1.0]))
    assert caught.value.code == "InvalidArgument"


def test_a_timeout_and_ctrl_c_free_the_workers():
    def endless(w, x):
        return anp.sum(w * x) + ab.while_loop(lambda n: n > 0, lambda n: n + 1, x[0])

    with pytest.raises(ab.Error) as caught:
        anabranch.ray.value_and_grad(endless, workers=2, timeout=2)(1.0, np.ones(2))
    assert caught.value.code == "DeadlineExceeded"
    sharded = anabranch.ray.value_and_grad(endless, workers=2)
    threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        sharded(1.0, np.ones(2))
    assert sharded(1.0, np.zeros(2)) == (0, 0)


def test_another_address_is_refused():
    assert ray.is_initialized()
    with pytest.raises(ab.Error, match="already uses the Ray at"):
        anabranch.ray.Cluster(address="192.0.2.2:6379")
