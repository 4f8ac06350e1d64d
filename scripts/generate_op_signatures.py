"""Writes crates/front/tensorflow/graph/src/op_signatures.txt from TensorFlow's op registry,
and text_op_signatures.txt beside it from what TensorFlow Text adds to that.

One op a line, sorted by name:

    Name|inputs|outputs|attrs|flags

An argument is `name:[&][count*]type`, where `&` marks a reference and `type` is a dtype's number,
the name of a type attr, or `*` and the name of a type-list attr. An attr is
`name:kind[~allowed,values][>minimum][=default]`; a list's kind ends in `*`. Strings are
percent-encoded. The only flag is `s`, for stateful.
"""

import importlib
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session as c_api

OUTPUT = Path(__file__).parent.parent / "crates/front/tensorflow/graph/src/op_signatures.txt"
FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def argument(arg: Any) -> str:
    reference = "&" if arg.is_ref else ""
    count = f"{arg.number_attr}*" if arg.number_attr else ""
    kind = f"*{arg.type_list_attr}" if arg.type_list_attr else arg.type_attr or arg.type
    return f"{arg.name}:{reference}{count}{kind}"


def value(kind: str, item: Any) -> str:
    match kind:
        case "string":
            return quote(item, safe="") or "%"
        case "bool":
            return str(int(item))
        case "float":
            return f"{item:.9g}"
        case "shape":
            return "?" if item.unknown_rank else "x" + "x".join(str(d.size) for d in item.dim)
        case "func":
            return str(item.name)
        case "tensor":
            return str(item.dtype)
        case _:
            return str(item)


def attr(definition: Any) -> str:
    is_list = definition.type.startswith("list(")
    kind = definition.type[5:-1] if is_list else definition.type
    text = f"{definition.name}:{kind}{'*' if is_list else ''}"
    default, field = definition.default_value, FIELDS.get(kind, kind)
    if allowed := getattr(definition.allowed_values.list, field):
        text += "~" + ",".join(value(kind, item) for item in allowed)
    if definition.has_minimum:
        text += f">{definition.minimum}"
    if not definition.HasField("default_value"):
        return text
    items = getattr(default.list, field) if is_list else [getattr(default, field)]
    return text + "=" + ",".join(value(kind, item) for item in items)


def registered() -> list[str]:
    registry = op_def_pb2.OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList()))
    return [
        "|".join(
            [
                op.name,
                " ".join(map(argument, op.input_arg)),
                " ".join(map(argument, op.output_arg)),
                " ".join(map(attr, op.attr)),
                "s" if op.is_stateful else "",
            ]
        )
        for op in sorted(registry.op, key=lambda op: op.name)
    ]


def main() -> None:
    own = registered()
    importlib.import_module("tensorflow_text")
    added = [line for line in registered() if line not in own]
    for path, lines in (OUTPUT, own), (OUTPUT.with_name(f"text_{OUTPUT.name}"), added):
        path.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
