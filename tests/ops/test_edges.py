"""Every tensor op agrees with TensorFlow in every dtype, on edge values and on empty shapes."""

from tempfile import gettempdir

import exceptions
import numpy as np
import pytest
import tensorflow as tf
from cases import CASES, FAMILIES
from harness import TOLERANCES, words
from sweep import Variation, extremes, is_real, ties

import anabranch as ab

SEEDS = {}
for case in CASES:
    if isinstance(case.op, str) and not case.fails:
        SEEDS.setdefault(case.op, case)

ELEMENTWISE = {op for op in FAMILIES if FAMILIES[op] in ("Elementwise math", "Special functions")}
ELEMENTWISE -= set(words("Select SelectV2 Bitcast ToBool CumulativeLogsumexp AccumulateNV2"))
ELEMENTWISE |= {
    op + suffix
    for op in words("Relu Relu6 LeakyRelu Elu Selu Softplus Softsign")
    for suffix in ("", "Grad")
}


def nan(dtype):
    return np.array([np.nan] * dtype.is_floating).astype(dtype.as_numpy_dtype)


def real_extremes(dtype):
    return extremes(dtype) if dtype.is_floating or dtype.is_integer else []


def trials(variation, is_first, rng):
    op = variation.node.op
    kinds = {"empty": variation.emptied} if is_first else {}
    if op in ELEMENTWISE and variation.data:
        kinds["edges"] = lambda: variation.crossed(op not in exceptions.READS_SUBNORMALS)
    elif variation.data:
        kinds["ties"] = lambda: variation.sprinkled("ties", ties, 1, rng)
        kinds["extremes"] = lambda: variation.sprinkled("extremes", real_extremes, 0.4, rng)
        if any(is_real(variation.values[at].dtype) for at in variation.data):
            kinds["NaN"] = lambda: variation.sprinkled("NaN", nan, 0.15, rng)
    return [
        variation,
        *(make() for kind, make in kinds.items() if not exceptions.is_open(op, kind)),
    ]


def mismatches(ours, theirs, trial):
    """Which elements differ."""
    op, names = trial.node.op, [x.dtype.name for x in [theirs, *trial.values]]
    wrong = ours != theirs
    if theirs.dtype.kind not in "biuO":
        names += ["float32"] * (op in exceptions.SINGLE_PRECISION)
        tolerance = max(TOLERANCES.get(name, 1e-8) for name in names)
        ours, theirs = (x.astype(np.complex128) for x in (ours, theirs))
        scale = 0.1 if op in ELEMENTWISE else np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        wrong = ~np.isclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True)
        if "complex" in "".join(names):
            # Which part of a pole is infinite, and with which sign, is up to the kernel.
            wrong &= np.isfinite(ours) | np.isfinite(theirs)
    if op in exceptions.DOMAINS:
        wrong &= exceptions.DOMAINS[op](*trial.values)
    return np.asarray(wrong)


def difference(trial, expected, session, then):
    try:
        actual = trial.run(session)
    except ab.Error as error:
        lacking = exceptions.REFUSED.get(trial.node.op)
        is_known = error.code == "Unimplemented" or (lacking and f"on {lacking}" in str(error))
        return None if isinstance(expected, Exception) or is_known else f"fails: {error}"
    if isinstance(expected, Exception):
        return f"gives a result where TensorFlow says: {expected.message[-120:]}"
    if then:
        actual, expected = then(actual), then(expected)
    is_elementwise = trial.node.op in ELEMENTWISE
    for port, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"output {port} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        wrong = mismatches(ours, theirs, trial)
        if wrong.any():
            inputs = [x[wrong][:6].tolist() for x in trial.values if x.shape == wrong.shape]
            shown = f"{ours[wrong][:6].tolist()}, not {theirs[wrong][:6].tolist()}"
            return f"output {port} has {wrong.sum()} like {shown}, for {inputs * is_elementwise}"
    return None


def comparable(then):
    def apply(outputs):
        outputs = list(map(tf.constant, outputs))
        return [np.asarray(y) for y in tf.nest.flatten(then(outputs))]

    return apply


def differences(op, path):
    case, rng = SEEDS[op], np.random.default_rng(0)
    seed, signature = Variation.of(case)
    then = comparable(case.then) if case.then and seed.outputs > 1 else None
    variations = seed.retyped(signature, exceptions.FIXED.get(op, []))
    for variation in [seed] if exceptions.is_open(op, "dtypes") else variations:
        model = variation.model(path)
        # Compiling every dtype would take minutes, and random programs compare the engines on them.
        engines = ["interpreter"] + ["native"] * (variation is seed)
        sessions = {it: ab.Session(model, engine=it, allow_files=gettempdir()) for it in engines}
        for trial in trials(variation, variation is seed, rng):
            try:
                expected = trial.reference()
            except tf.errors.OpError as error:
                # It is no fault to take a dtype, or an empty tensor, that TensorFlow cannot.
                if trial is variation:
                    break
                if trial.label.endswith("empty"):
                    continue
                expected = error
            for engine, session in sessions.items():
                if found := difference(trial, expected, session, then):
                    yield f"{op}, {trial.label} ({engine}): {found}"
                    break


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", SEEDS)
def test_op_on_edges(op, tmp_path):
    assert list(differences(op, tmp_path / "graph.pb")) == []


def test_every_op_is_varied():
    """The rest need a resource or a quantized input, write other bytes than TensorFlow, or no
    longer run there."""
    rest = {op for op in FAMILIES if FAMILIES[op] != "Lookup tables"} - set(SEEDS)
    encoders = {"EncodeJpeg", "EncodeJpegVariableQuality", "EncodePng"}
    assert rest == {"DecodeBmp", "Dequantize", "TopK", *encoders}
