"""The page that `anabranch draw` writes, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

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
document.body.replaceChildren(document.createElement("output"));
document.querySelector("output").textContent = JSON.stringify(report);
"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_folds_searches_and_keeps_names_as_text(collatz_path, tmp_path):
    model, page = tmp_path / "model.pbtxt", tmp_path / "page.html"
    named = f'name: {json.dumps(NAME)} device: "/cpu:1"'
    model.write_text(collatz_path.read_text().replace('name: "peak"', named))
    assert command(["anabranch", "draw", str(model), str(page)]) == 0
    page.write_text(page.read_text().replace("</body>", f"<script>{PROBE}</script></body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--window-size=1400,1000"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    browser = [CHROMIUM, *flags, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=300).stdout
    report = json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))
    assert NAME in report["labels"]
    assert report["nested"] and report["folded"] and not report["overlaps"]
    assert (report["legend"], report["colour"]) == ("/cpu:1", "rgb(191, 220, 245)")
    assert "out 0: int64[]" in report["hover"]
    assert report["found"] == "Mul"
