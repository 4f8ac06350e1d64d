"""Every case, and the table of the ops that need one."""

import re
from pathlib import Path

import array_cases
import data_cases
import dtype_cases
import image_cases
import math_cases
import nn_cases

MODULES = [math_cases, array_cases, nn_cases, image_cases, data_cases, dtype_cases]
CASES = [case for module in MODULES for case in module.CASES]

MANUAL = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
ROWS = re.findall(r"^\| (.+) \| (`.+`) \|$", MANUAL[MANUAL.index("| Elementwise math |") :], re.M)
# The family of each tensor op, from the table that the registry writes.
FAMILIES = {op: family for family, ops in ROWS for op in re.findall(r"\w+", ops)}
