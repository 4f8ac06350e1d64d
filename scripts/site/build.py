#!/usr/bin/env python3
"""Builds the manual as a site, in the folder given. A broken link or anchor is an error."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from list_interface import ROOT, document  # noqa: E402

# Copied under the paths that they have here, so that one link serves the site and the repository.
SOURCES = "*.md", "LICENSE", "docs/*", "examples/*.*", "crates/anabranch-c/include/**/*.h"
MODULES = "", ".numpy", ".numpy.fft", ".numpy.linalg", ".numpy.random", ".jax", ".torch", ".ray"


def stage(pages: Path) -> None:
    for source in (path for pattern in SOURCES for path in ROOT.glob(pattern)):
        copy = pages / source.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    (pages / "reference").mkdir()
    for module in (f"anabranch{suffix}" for suffix in MODULES):
        (pages / "reference" / f"{module}.md").write_text(f"# {module}\n\n::: {module}\n")
    document(pages / "rust")


def main(site: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        stage(Path(name, "pages"))
        settings = shutil.copy(HERE / "mkdocs.yml", name)
        options = ["--strict", "--config-file", settings, "--site-dir", str(site)]
        subprocess.run([sys.executable, "-m", "mkdocs", "build", *options], check=True)
    print(f"Open {site / 'index.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
