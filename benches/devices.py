"""Times ten convolutions, as a loop and unrolled, on one device and across two.

Across two, the first device adds a bias after each convolution that the second does, so the image
crosses both ways on each trip. All results must equal those of the loop on one CPU.
"""

import argparse
import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

import anabranch as ab

TRIPS, DEPTH = 10, 16
LAYOUTS = {
    "cpu": ("/cpu:0", "/cpu:0"),
    "cpu + cpu": ("/cpu:0", "/cpu:1"),
    "gpu": ("/gpu:0", "/gpu:0"),
    "cpu + gpu": ("/cpu:0", "/gpu:0"),
}


def model(first: str, second: str, unrolled: bool) -> ab.Model:
    def step(trip: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.device(second):
            x = tf.nn.conv2d(x, kernel, 1, "SAME")
        return trip + 1, x + 0.01

    with tf.Graph().as_default() as graph, tf.device(first):
        state = tf.constant(0), tf.compat.v1.placeholder(tf.float32, [None] * 3 + [DEPTH], "image")
        kernel = tf.compat.v1.placeholder(tf.float32, [3, 3, DEPTH, DEPTH], "kernel")
        if unrolled:
            for _ in range(TRIPS):
                state = step(*state)
        else:
            state = tf.while_loop(lambda trip, _: trip < TRIPS, step, state)
        tf.identity(state[1], "result")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "graph.pb"
        path.write_bytes(graph.as_graph_def().SerializeToString())
        return ab.load(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=64, help="of each of four images")
    parser.add_argument("--repeats", type=int, default=30)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    image = rng.normal(size=(4, options.side, options.side, DEPTH)).astype(np.float32)
    kernel = (rng.normal(size=(3, 3, DEPTH, DEPTH)) / (9 * DEPTH) ** 0.5).astype(np.float32)

    print("| Devices | Form | Median ms | MB moved | Waits for the GPU | Largest difference |")
    print("|---|---|--:|--:|--:|--:|")
    expected = None
    for name, devices in LAYOUTS.items():
        for form in "loop", "unrolled":
            session = ab.Session(model(*devices, form == "unrolled"), strict=True)
            call = session.compile("result", ["image", "kernel"])
            try:
                (result,) = call(image, kernel)
            except ab.Error as error:
                if "there is no device" not in str(error):
                    raise
                print(f"| {name} | {form} | skipped: no GPU | | | |")
                continue
            expected = result if expected is None else expected
            np.testing.assert_allclose(result, expected, 1e-4, 1e-4, err_msg=f"{name}, {form}")
            report = call.placement()
            moved = sum(transfer["bytes"] for transfer in report["transfers"]) / 1e6
            times = timeit.repeat(partial(call, image, kernel), number=1, repeat=options.repeats)
            print(
                f"| {name} | {form} | {statistics.median(times) * 1e3:.2f} | {moved:.1f} "
                f"| {report['gpu_waits']} | {np.abs(result - expected).max():.1g} |"
            )


if __name__ == "__main__":
    main()
