"""The report in a real browser, with a thousand classes and hostile names."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch

from cropmill.data import Split
from cropmill.launch.job import Job
from cropmill.reports.run import worst_mistakes, write_report
from cropmill.runs.history import History
from cropmill.training.scores import Scores

HOSTILE = '"><script>document.title="sprung"</script><img src=http://127.0.0.1:9/x>'
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(params=[5, 1000])
def page(request, tmp_path):
    count = request.param
    classes, labels, scores = [f"{HOSTILE}{n}" for n in range(count)], torch.arange(2 * count) % count, Scores()
    torch.manual_seed(0)
    scores.update(torch.randn(2 * count, count) + torch.eye(count)[labels], labels, torch.arange(2 * count))
    outcomes, history = scores.outcomes(), History(tmp_path / "metrics.csv", 0)
    for step in range(2000):
        history.add(
            {"step": step, "epoch": step / 100, "seconds": step, "lr": 0.1, "train/loss": 1 / step if step else np.nan}
        )
    split = Split(np.zeros((2 * count, 4, 4), np.uint8), labels.numpy(), classes)
    job = Job("train", str(tmp_path), {"overrides": [HOSTILE], "note": HOSTILE}, name=HOSTILE)
    write_report(
        job, {"test": outcomes.summary(), "tta": "none"}, "test", outcomes, classes, worst_mistakes(split, outcomes), []
    )
    return tmp_path / "report.html", count


def test_the_page_is_small_and_self_contained(page):
    path, _ = page
    text = path.read_text()
    assert len(text) < 1_000_000
    assert "<script" not in text
    assert all(source.startswith("data:") for source in re.findall(r'<img[^>]* src="([^"]*)', text))


@pytest.mark.skipif(not BROWSER, reason="there is no Chromium")
def test_a_browser_sees_names_as_text(page, tmp_path):
    path, count = page
    quiet = (
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    )
    sealed = "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    words = [BROWSER, "--headless", "--disable-gpu", *quiet, *sealed, *as_root, "--dump-dom", path.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=60, check=True).stdout
    assert re.search(r"<title>(.*)</title>", dom)[1].startswith('"&gt;&lt;script&gt;')
    assert re.search(r'<table id="classes">(.*?)</table>', dom, re.DOTALL)[1].count("<tr>") == count + 1
    assert dom.count("<polyline") == 2
