#!/usr/bin/env python3
"""Pickles a model and an array with this version, for the tests of every later one to open."""

import pickle
from pathlib import Path

import anabranch as ab
import anabranch.numpy as anp

TESTS = Path(__file__).parent.parent / "tests"


def main() -> None:
    model = ab.load(TESTS / "fixtures" / "session_model")
    row = ab.Session(model).signature()(row=150)["y"].tolist()
    # An earlier release's file is never written again.
    with (TESTS / "stored" / f"{ab.__version__}.pickle").open("xb") as file:
        pickle.dump((model, row, anp.arange(3)), file)


if __name__ == "__main__":
    main()
