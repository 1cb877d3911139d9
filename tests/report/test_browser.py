"""The report in a real browser."""

import os
import shutil
import subprocess
from dataclasses import replace
from html import escape

import pytest

from regsearch.report.page import write_report
from regsearch.spec.study import Objective
from tests.report.made_up import PARAMS, SPACE, candidate, figures, summary, trials, write_study

NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

# Each would show in the console or the page if it were taken for markup.
CLOSER = "</script><script>console.log('ran')</script><!--"
LINK = '<a href="#x">link</a>'
METRIC = "<b>loss</b> %{x}"


def open_page(page, profile):
    """The document once its scripts have run, and the console's messages."""
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--enable-logging=stderr", "--virtual-time-budget=20000", "--dump-dom"),
        f"--user-data-dir={profile}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    done = subprocess.run(
        [CHROMIUM, *flags, page.as_uri()],
        capture_output=True,
        encoding="utf-8",
        check=True,
        timeout=180,
    )
    console = [line for line in done.stderr.splitlines() if ":CONSOLE" in line]
    return done.stdout.partition("<body")[2].partition("</main>")[0], console


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    columns = ("<script>", CLOSER)
    records = [replace(t, params=t.params | {"model.<i>": LINK}) for t in trials(30, columns)]
    records[0] = replace(records[0], state="failed", value=None, error=CLOSER)
    best = candidate(params=PARAMS | {"l1": 1e-4, "model.<i>": LINK}, dropped_inputs=columns)
    result = summary(
        name=CLOSER,
        kind="other",
        data=CLOSER,
        objective=Objective(metric=METRIC),
        space=SPACE | {"model.<i>": [LINK, "<script>"]},
        best=best,
        leaders=[best],
        test={"best": {CLOSER: 0.1}},
        notes=[CLOSER],
        data_notes=[CLOSER, LINK],
    )
    folder = tmp_path_factory.mktemp("browser")
    page = write_report(write_study(folder / "study", result, records))
    # Shows that the console is being heard.
    page.write_bytes(page.read_bytes() + b"<script>console.log('listening')</script>")
    return page, *open_page(page, folder / "profile")


def test_no_script_errors(opened):
    _, _, console = opened
    assert len(console) == 1 and '"listening"' in console[0], console


def test_every_plot_is_drawn(opened):
    page, body, _ = opened
    assert body.startswith(' data-drawn="all"')
    plots = body.split("js-plotly-plot")[1:]
    assert len(plots) == len(figures(page)) == 8
    assert all('class="point"' in plot or 'class="js-line"' in plot for plot in plots)


def test_users_text_stays_text(opened):
    _, body, _ = opened
    assert not any(tag in body for tag in ("<script", "<a ", "<b>", "<!--", "font-weight:bold"))
    assert "l1 dropped 2 input columns: &lt;script&gt; and" in body
    # The first two are an axis's title and tick, which Plotly draws.
    for text, end in ((METRIC, "text"), ("<script>", "text"), ("<script>", "li"), (CLOSER, "h1")):
        assert f">{escape(text, quote=False)}</{end}>" in body
