"""The reports as Chromium shows them, at the width of a phone."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from nnfit.reports.run_page import write_run_report
from nnfit.reports.standings import rank
from nnfit.reports.sweep_page import write_sweep_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Chromium does not start as root with its sandbox on.
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")


def browse(site, profile):
    """What probe.js sees in the report of each folder under `site`."""
    frames = "".join(
        f'<iframe name="{folder.name}" src="{folder.name}/report.html" width="375"></iframe>'
        for folder in site.iterdir()
    )
    probe = Path(__file__).with_name("probe.js").read_text()
    (site / "index.html").write_text(f"<script>{probe}</script><body>{frames}</body>")
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        command = [CHROMIUM, *FLAGS, f"--user-data-dir={profile}", "--dump-dom", address]
        try:
            dom = subprocess.check_output(command, encoding="utf-8", timeout=120)
        finally:
            server.shutdown()
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.fixture(scope="module")
def pages(make_records, make_sweep, hostile_text, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    sweeps = {
        "sweep": {"0.5": [10.0, "diverged"], "1e-3": [9.0, 100.0], "0.02": [0.5, 2.0]},
        "hostile_sweep": {hostile_text: [1.0], "long" * 200: [2.0]},
    }
    for name, record in make_records().items():
        (site / name).mkdir()
        write_run_report(record, site / name)
    for name, losses in sweeps.items():
        (site / name).mkdir()
        write_sweep_report(rank(make_sweep(losses)), site / name)
    return browse(site, tmp_path_factory.mktemp("profile"))


def test_no_page_fetches_anything(pages):
    assert {name: page["fetched"] for name, page in pages.items() if page["fetched"]} == {}


def test_every_page_fits_a_phone_and_leaves_room_for_its_charts(pages):
    for name, page in pages.items():
        assert page["overflow"] == 0, name
        assert min(page["chartWidths"]) > 120, name


@pytest.mark.parametrize("name", ["hostile", "hostile_classes", "explained", "hostile_sweep"])
def test_names_stay_text(pages, name):
    assert "<img src=x" in pages[name]["text"]
    assert pages[name]["images"] == 0


def test_the_leaderboard_sorts_numbers_as_numbers_and_text_as_text(pages):
    rising, falling, rates, statuses = pages["sweep"]["sorted"]
    assert rising == ["0.50000", "2.0000", "9.0000", "10.000", "100.00", "-"]
    assert falling == [*rising[-2::-1], "-"]
    assert rates == ["1e-3", "1e-3", "0.02", "0.02", "0.5", "0.5"]
    assert statuses == ["diverged"] + ["ok"] * 5
