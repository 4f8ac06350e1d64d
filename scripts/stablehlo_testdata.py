"""Runs the programs of `stablehlo/testdata` in a checkout of openxla/stablehlo.

Each is serialized by jaxlib and runs as an XlaCallModule. Its checks become results, which are
compared here.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from jax._src.interpreters.mlir import make_ir_context
from jax._src.lib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo
from tensorflow.core.framework import graph_pb2, types_pb2

import anabranch as ab

DTYPES = {"i1": "BOOL", "f16": "HALF", "bf16": "BFLOAT16", "f32": "FLOAT", "f64": "DOUBLE"}
DTYPES |= {"complex<f32>": "COMPLEX64", "complex<f64>": "COMPLEX128"}
DTYPES |= {f"{u}i{n}": f"{u.upper()}INT{n}" for u in ("", "u") for n in (8, 16, 32, 64)}
CHECK = re.compile(r"check\.(expect_\w+)")


def returning_checks(module: Any) -> tuple[list[str], list[str]]:
    """Makes `main` give the operands of its checks. Returns their kinds and dtypes."""
    main = ir.SymbolTable(module.operation)["main"]
    block, kinds, values = main.regions[0].blocks[0], [], []
    for op in list(block.operations):
        if "call_target_name" in op.attributes and (
            check := CHECK.match(op.attributes["call_target_name"].value)
        ):
            kinds.append(check[1])
            values += op.operands
            op.erase()
    list(block.operations)[-1].erase()
    with ir.InsertionPoint(block):
        func.ReturnOp(values)
    types = [value.type for value in values]
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get([], types))
    if "res_attrs" in main.attributes:
        del main.attributes["res_attrs"]
    return kinds, [DTYPES[str(it.element_type)] for it in types]


def compare(kind: str, got: Any, want: Any) -> None:
    """`expect_close` allows 3 units in the last place, and `expect_almost_eq` a thousandth."""
    assert got.shape == want.shape, f"shape {got.shape} instead of {want.shape}"
    if kind == "expect_eq":
        wide = np.float32 if got.dtype == ml_dtypes.bfloat16 else got.dtype
        np.testing.assert_array_equal(got.astype(wide), want.astype(wide))
        return
    info = ml_dtypes.finfo(got.dtype)
    rtol, atol = (3 * float(info.eps), float(info.tiny)) if kind == "expect_close" else (0, 1e-3)
    np.testing.assert_allclose(got.astype(np.complex128), want.astype(np.complex128), rtol, atol)


def run(program: Path, scratch: Path, engine: str) -> None:
    with make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(program.read_text())
        kinds, dtypes = returning_checks(module)
        artifact = _jax.mlir.serialize_portable_artifact(module, stablehlo.get_current_version())
    assert kinds, "the program checks nothing"
    graph = graph_pb2.GraphDef()
    attrs = graph.node.add(name="main", op="XlaCallModule").attr
    attrs["version"].i, attrs["module"].s = 9, artifact
    attrs["Tout"].list.type.extend(types_pb2.DataType.Value(f"DT_{it}") for it in dtypes)
    attrs["Tin"].list.SetInParent()
    attrs["Sout"].list.SetInParent()
    scratch.write_bytes(graph.SerializeToString())
    session = ab.Session(ab.load(scratch), engine=engine)
    results = session.run([f"main:{at}" for at in range(len(dtypes))])
    for kind, got, want in zip(kinds, results[::2], results[1::2], strict=True):
        compare(kind, np.asarray(got), np.asarray(want))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", type=Path, help="the files *.mlir")
    parser.add_argument("--engine", default="native")
    args, failed = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        for program in args.programs:
            try:
                run(program, Path(folder, "graph.pb"), args.engine)
            except Exception as error:
                failed += 1
                print(f"{program.stem}: {' '.join(str(error).split())[:240]}", flush=True)
    print(f"{len(args.programs) - failed} of {len(args.programs)} pass")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
