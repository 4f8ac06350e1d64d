"""The page that `anabranch draw` writes, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import anabranch as ab
import anabranch.numpy as anp
from anabranch._native import command

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NAME = '</script><b>"'

# Runs after the page's own script, uses the page as a reader would, and leaves a report in it.
PROBE = """
const report = {};
const heads = () => [...document.querySelectorAll(".head")];
const headed = (text) => heads().find((head) => head.firstChild.textContent.endsWith(text));
const overlap = (a, b) =>
  a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
report.labels = heads().map((head) => head.lastChild.textContent);
report.nested = Boolean(document.querySelector(".loop .branch .part .op"));
report.overlaps = [...document.querySelectorAll(".panel")].some((panel) => {
  const items = [...panel.querySelectorAll(":scope > .item")];
  const boxes = items.map((item) => item.getBoundingClientRect());
  return boxes.some((a, i) => boxes.slice(i + 1).some((b) => overlap(a, b)));
});
report.colour = getComputedStyle(heads().find((head) => head.item.device !== null)).backgroundColor;
report.legend = document.querySelector("#legend").textContent;
headed("Placeholder").dispatchEvent(new MouseEvent("mousemove", { bubbles: true }));
report.hover = document.querySelector("#details").textContent;
headed("While").click();
report.folded = !headed("If");
document.querySelector("#search").value = "Mul";
document.querySelector("#search").dispatchEvent(new Event("input"));
report.found = document.querySelector(".loop .branch .found b")?.textContent;
"""

# Counts the loops that are on the screen, at first and after unfolding all and going back.
OUTLINE = """
const view = document.querySelector("main").getBoundingClientRect();
const isShown = ({ top, left }) =>
  top >= view.top && top < view.bottom && left >= view.left && left < view.right;
const loops = () => [...document.querySelectorAll(".loop > .head")]
  .filter((head) => isShown(head.getBoundingClientRect())).length;
const report = { first: loops(), items: document.querySelectorAll(".item").length };
for (const button of ["#unfold", "#fold"]) document.querySelector(button).click();
report.again = loops();
"""
REPORT = """
document.body.replaceChildren(document.createElement("output"));
document.querySelector("output").textContent = JSON.stringify(report);
"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


def probed(model, probe):
    page = model.with_name("page.html")
    assert command(["anabranch", "draw", str(model), str(page)]) == 0
    script = f"<script>{probe}{REPORT}</script></body>"
    page.write_text(page.read_text().replace("</body>", script))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--window-size=1400,1000"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    browser = [CHROMIUM, *flags, f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))


@pytest.mark.parametrize("name", ["saved_model", "model.onnx"])
def test_the_loops_of_a_large_model_show_while_the_rest_is_folded(name, tmp_path):
    def layers(x):
        for i in range(150):
            x = anp.sin(x + i)
        return x

    def network(x, n):
        for _ in range(2):
            x = ab.fori_loop(0, n, lambda _, x: layers(x), layers(x))
        return layers(x)

    ab.export(network, 1.0, 3).save(tmp_path / name)
    report = probed(tmp_path / name, OUTLINE)
    assert (report["first"], report["again"]) == (2, 2) and report["items"] < 100


def test_the_page_folds_searches_and_keeps_names_as_text(collatz_path, tmp_path):
    model, named = tmp_path / "model.pbtxt", f'name: {json.dumps(NAME)} device: "/cpu:1"'
    model.write_text(collatz_path.read_text().replace('name: "peak"', named))
    report = probed(model, PROBE)
    assert NAME in report["labels"]
    assert report["nested"] and report["folded"] and not report["overlaps"]
    assert (report["legend"], report["colour"]) == ("/cpu:1", "rgb(191, 220, 245)")
    assert "out 0: int64[]" in report["hover"]
    assert report["found"] == "Mul"
