"""Runs a script or a module as Python would, with `jax.jit` compiling here."""

import os
import runpy
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import anabranch.jax

USAGE = "usage: python -m anabranch.jax (script.py | -m module) [argument ...]"


class _InstallOnImport:
    """JAX reads its settings from the environment as it is imported, so the script goes first."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "jax" or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        # Someone may only be asking whether JAX is there.
        sys.meta_path.insert(0, self)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            execute(module)
            anabranch.jax.install()

        spec.loader.exec_module = execute_and_install
        return spec  # type: ignore[no-any-return]


def main(arguments: list[str]) -> None:
    is_module = arguments[:1] == ["-m"]
    sys.argv[:] = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(USAGE, file=sys.stderr)
        sys.exit(0 if sys.argv[:1] in (["-h"], ["--help"]) else 2)
    sys.meta_path.insert(0, _InstallOnImport())
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif os.path.exists(sys.argv[0]):
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        sys.exit(f"anabranch.jax: there is no file '{sys.argv[0]}'")


if __name__ == "__main__":
    main(sys.argv[1:])
