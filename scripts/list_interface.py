#!/usr/bin/env python3
"""Writes the listings of the public interface into `interface/`, one line for each entry.

Run it after `source scripts/environment.sh`. It builds the workspace as `scripts/test` does.
"""

import html
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "interface"
WHOLE_WORKSPACE = "--workspace", "--all-features"


def output(*command: Any) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def document(folder: Path) -> None:
    """Runs rustdoc on the libraries already built, since `cargo doc` would check them all anew."""
    log = output("cargo", "build", "--quiet", *WHOLE_WORKSPACE, "--message-format=json")
    built = [it for it in map(json.loads, log.splitlines()) if it["reason"] == "compiler-artifact"]
    # A build script may use the same crate with fewer features.
    built.sort(key=lambda artifact: len(artifact["features"]))
    libraries = {it["package_id"]: it for it in built if "lib" in it["target"]["kind"]}
    ours = next(it for it in libraries.values() if it["target"]["name"] == "anabranch")
    host = output("rustc", "--print=host-tuple").strip()
    metadata = output(
        "cargo", "metadata", "--format-version=1", "--all-features", f"--filter-platform={host}"
    )
    nodes = json.loads(metadata)["resolve"]["nodes"]
    flags = [f'--cfg=feature="{feature}"' for feature in ours["features"]]
    for dependency in next(node for node in nodes if node["id"] == ours["package_id"])["deps"]:
        if library := libraries.get(dependency["pkg"]):
            path = Path(library["filenames"][-1])
            flags += [f"--extern={dependency['name']}={path}", f"-Ldependency={path.parent}"]
    target = ours["target"]
    flags += [f"--edition={target['edition']}", "--crate-name=anabranch", "--deny=warnings"]
    output("rustdoc", target["src_path"], *flags, "--out-dir", folder)


def plain(markup: str) -> str:
    """The text of a declaration, on one line."""
    text = html.unescape(re.sub(r"<[^>]*>", "", re.sub("</?div", " <", markup)))
    text = re.sub(r"([(\[]) |,? ([)\]])", r"\1\2", " ".join(text.split()))
    return text.replace(" ⓘ", "").rstrip(",")


def rust_page(page: str) -> Iterator[str]:
    """Of what the compiler implements by itself, only Send and Sync are promised."""
    page = page.partition('id="blanket-implementations"')[0]
    page, _, automatic = page.partition('id="synthetic-implementations"')
    declaration = re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.S)[1]
    head = plain(re.sub(r"<summary.*?</summary>", "", declaration))
    yield head if head.startswith("macro_rules") else head.partition(" {")[0]
    for field in re.findall(r'class="structfield section-header">.*?<code>(.*?)</code>', page):
        yield plain(field)
    # The methods of a trait's implementation are the trait's.
    header = r'<section id="[^"]*" class="(?!\w+ trait-impl)[^>]*>.*?class="code-header">(.*?)</h'
    yield from (plain(it) for it in re.findall(header, page) if is_promised(it))
    automatic_entries = map(plain, re.findall(header, automatic))
    yield from (it for it in automatic_entries if re.search(r" (Send|Sync) for", it))


def is_promised(header: str) -> bool:
    """Leaves out implementations that name an inner crate's type, to which rustdoc has no link."""
    if not header.startswith("impl"):
        return True
    unlinked = plain(re.sub(r"<a .*?</a>", "", header))
    return (
        " for" in unlinked and not re.search("[A-Z][a-z]", unlinked) and "Structural" not in header
    )


def rust() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        document(Path(name))
        folder = Path(name) / "anabranch"
        for link in re.findall(r'<li><a href="([^"#]*)"', (folder / "all.html").read_text()):
            path = "::".join(["anabranch", *Path(link).parent.parts, link.split(".")[-2]])
            entries = list(rust_page((folder / link).read_text().replace("\n", " ")))
            # These belong to the crates that define them.
            if path.split("::")[-1] in ("f16", "bf16"):
                entries = entries[:1]
            yield from (f"{path}: {entry}" for entry in entries)


def python_entries(path: str, value: Any) -> Iterator[str]:
    """Annotations are left out, since callers do not depend on them."""
    is_ours = (getattr(value, "__module__", None) or "anabranch").startswith("anabranch")
    try:
        parameters = inspect.signature(value).parameters.values() if is_ours else None
    except (TypeError, ValueError):
        parameters = None
    if parameters is None:
        yield path
    else:
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        yield f"{path}{inspect.Signature(bare)}"
    kind = value if inspect.isclass(value) else type(value)
    if kind.__module__.startswith("anabranch"):
        for name, member in vars(kind).items():
            is_operator = name.startswith("__") and callable(member)
            if (
                is_operator and name not in ("__new__", "__init__", "__repr__")
            ) or not name.startswith("_"):
                yield from python_entries(f"{path}.{name}", getattr(kind, name))


def python() -> Iterator[str]:
    package, classes = importlib.import_module("anabranch"), set()
    update = importlib.import_module("anabranch.numpy").ones(1).at[0]
    yield from python_entries("anabranch.Array.at[index]", update)
    found = [it.name for it in pkgutil.walk_packages(package.__path__, "anabranch.")]
    for path in ["anabranch", *(name for name in found if "._" not in name)]:
        module = importlib.import_module(path)
        public = [name for name in vars(module) if not name.startswith("_")]
        for name in getattr(module, "__all__", public):
            value = getattr(module, name)
            if isinstance(value, ModuleType) or (inspect.isclass(value) and value in classes):
                yield f"{path}.{name}"
            else:
                classes.add(value if inspect.isclass(value) else None)
                yield from python_entries(f"{path}.{name}", value)


def c() -> Iterator[str]:
    header = (ROOT / "crates/anabranch-c/include/tensorflow/c/c_api.h").read_text()
    header = re.sub(r"//.*|(?s:/\*.*?\*/)|(?s:#ifdef __cplusplus.*?#endif)", "", header)
    yield from re.findall(r"#define TF_.*", header)
    for declaration in re.findall(r"(?:[^;{]|\{[^}]*\})+;", re.sub(r"#.*", "", header)):
        declaration = " ".join(declaration.split())
        if listed := re.fullmatch(r"typedef enum (\w+) \{ (.*) \}.*", declaration):
            yield from (f"enum {listed[1]}: {value}" for value in listed[2].split(", "))
        else:
            yield declaration


def command_line(*words: str) -> Iterator[str]:
    usage = output(sys.executable, "-m", "anabranch", *words, "-h")
    path = " ".join(["anabranch", *words])
    yield re.search(r"Usage: (.*)", usage)[1]
    option = r"(?m)^ +((?:-\w, )?--[\w-]+(?: <\S+)?)(.*(?:\n {8,}[^-\s].*)*)"
    for flag, about in re.findall(option, usage):
        choices = re.search(r"\[possible values: (.*?)\]", about)
        yield f"{path} {flag}"
        yield from (f"{path} {flag} = {it}" for it in (choices[1].split(", ") if choices else ()))
    commands = usage.partition("Commands:")[2].partition("Options:")[0]
    for command in re.findall(r"(?m)^  (\w+)", commands):
        if command != "help":
            yield from command_line(*words, command)


LISTINGS: dict[str, Callable[[], Iterator[str]]] = {
    "rust": rust,
    "python": python,
    "c": c,
    "command-line": command_line,
}


def main() -> None:
    output(ROOT / "scripts/dev-python", *WHOLE_WORKSPACE)
    FOLDER.mkdir(exist_ok=True)
    for name, entries in LISTINGS.items():
        (FOLDER / f"{name}.txt").write_text("".join(f"{it}\n" for it in sorted(set(entries()))))


if __name__ == "__main__":
    main()
