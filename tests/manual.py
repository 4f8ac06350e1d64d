"""Runs the examples of a page of the manual, in order, in the current folder.

A `python` block is run, unless it has a `title`, and then is saved under that name. A comment after
`print(...)` is what it prints. Commands of anabranch in `sh` and `console` blocks are run, and the
latter must print what they show. `...` stands for any text. Rust's examples are doctests, and C's
is compiled by `test_c_api.py`.
"""

import contextlib
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```', re.M)
OURS = re.compile(r"(\$ )?(python -m )?anabranch\b")
ALIASES = 'python() { "$0" "$@"; }; anabranch() { python -m anabranch "$@"; }'


def examples(page):
    """The language, the title and the code of each, with the code's line as on the page."""
    text = page.read_text()
    for block in BLOCK.finditer(text):
        language, title, code = block.groups()
        if language == "python" or (language in ("sh", "console") and OURS.match(code)):
            yield language, title, text.count("\n", 0, block.start(3)), code


def assert_shown(printed, shown):
    pattern = ".*".join(map(re.escape, shown.split("...")))
    assert re.search(f"^{pattern}$", printed, re.M | re.S), f"{shown!r} is not in {printed!r}"


def run_python(code, path, namespace):
    path.write_text(code)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, str(path), "exec"), namespace)
    for shown in re.findall(r"^ *print\(.*\)(?:  |\n)# (.*)", code, re.M):
        assert_shown(printed.getvalue(), shown)


def run_shell(code):
    command = ["bash", "-ec", f"{ALIASES}\n{code}", sys.executable]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run(page):
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {"__name__": "__main__"}
    for language, title, line, code in examples(page):
        if title:
            Path(title).write_text(code)
        elif language == "python":
            run_python("\n" * line + code, Path(f"{page.stem}_{line}.py").resolve(), namespace)
        elif language == "sh":
            run_shell(code)
        else:
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.M):
                assert_shown(run_shell(command), shown.rstrip("\n"))


def check(page, folder, under=()):
    """Runs a page in a process of its own, since examples may change how JAX compiles."""
    command = [*under, sys.executable, __file__, ROOT / page]
    subprocess.run(command, cwd=folder, check=True, timeout=900)


if __name__ == "__main__":
    run(Path(sys.argv[1]))
