"""A run and two searches of one name, as a TensorBoard that was running during the searches serves and draws them."""

import json
import os
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import CHROMIUM, free_ports, wait_for

import zoo
from zoo import runs
from zoo.tuning import successive_halving

pytestmark = pytest.mark.slow
ALL_ROWS = {"allowedStatuses": ["STATUS_SUCCESS", "STATUS_FAILURE"], "sliceSize": 99}


@pytest.fixture
def address():
    (port,) = free_ports(1)
    Path("logs").mkdir()
    command = [sys.executable, "-m", "tensorboard.main", "--logdir=logs", f"--port={port}", "--reload_interval=1"]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    yield f"http://localhost:{port}"
    server.kill()


def fetch(address, path, body=None, **query):
    url = f"{address}/data/plugin/{path}?{urllib.parse.urlencode(query)}"
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "text/plain"})
    with urllib.request.urlopen(request) as response:
        return response.read()


def fetch_curve(address, run, tag):
    return [(step, value) for _, step, value in json.loads(fetch(address, "scalars/scalars", run=run, tag=tag))]


def test_a_running_tensorboard_shows_each_trial_once_and_marks_the_selected(address, digits_file, monkeypatch):
    monkeypatch.setattr(successive_halving, "_MIN_INPUT_VALUES", 0)
    options = {"jobs": 1, "verbose": False}
    run = zoo.train("mlp", data=digits_file, epochs=2, batch_size=25, hidden=[16], verbose=False)
    rates = {"learning_rate": "3e-3:3e-2", "trials": 8, "steps": 200, "hidden": [16]}
    searches = [
        zoo.tune("mlp", data=digits_file, recipe="default", run_dir="logs/a/search", **rates, **options),
        zoo.tune("quadratic", learning_rate=[0.01, 1e37], steps=40, run_dir="logs/b/search", **options),
    ]

    def fetch_rows():
        with suppress(OSError):
            return json.loads(fetch(address, "hparams/session_groups", ALL_ROWS)).get("sessionGroups", [])
        return []

    def list_selected_rows():
        metrics = [(row, metric) for row in fetch_rows() for metric in row["metricValues"]]
        return [row for row, metric in metrics if metric["name"]["tag"] == "trial/selected" and metric["value"]]

    wait_for(lambda: len(list_selected_rows()) == 2 and len(fetch_rows()) == 12)
    rows = fetch_rows()
    assert [len(row["sessions"]) for row in rows] == [1] * 12
    assert len({frozenset(row["hparams"]) for row in rows if row["hparams"]["status"] != "failed"}) == 1
    for row, search in zip(list_selected_rows(), searches, strict=True):
        assert row["hparams"]["score"] == pytest.approx(search.best["score"], rel=1e-3)
    assert len({row["hparams"]["search"] for row in rows}) == 2
    assert [row["hparams"]["learning_rate"] for row in rows if row["hparams"]["status"] == "failed"] == [1e37]
    assert [row["hparams"]["trial"] for row in list_selected_rows()] == [search.best["trial"] for search in searches]
    assert (
        len(json.loads(fetch(address, "scalars/tags"))) == 3 + 11 + 2
    )  # a trial with scalars is one run, as is a best run

    promoted = next(trial for trial in searches[0].trials if len(trial["rounds"]) > 1)
    name = f"a/search/trials/{promoted['trial']:03}"
    expected = [(row["step"], pytest.approx(row["loss"])) for row in runs.read_history(Path("logs", name))]
    assert fetch_curve(address, name, "trial/loss") == expected
    assert len(fetch_curve(address, name, "trial/val_score")) >= 5

    name = run.path.relative_to("logs").as_posix()
    curves = {split: fetch_curve(address, f"{name}/{split}", "accuracy") for split in ("train", "validation", "test")}
    assert len(curves["train"]) >= 15
    assert len(curves["validation"]) >= 4
    assert curves["test"][0][1] == pytest.approx(run.metrics["test"]["accuracy"])
    embedding = {"run": f"{name}/test", "name": "last hidden layer"}
    vectors = np.frombuffer(fetch(address, "projector/tensor", **embedding), np.float32).reshape(301, 16)
    labels = [line.split("\t") for line in fetch(address, "projector/metadata", **embedding).decode().splitlines()]
    assert list(map(str, np.argmax(run.network.head(vectors), axis=1))) == [line[1] for line in labels[1:]]
    assert fetch(address, "projector/sprite_image", **embedding).startswith(b"\x89PNG")

    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("no Chromium, so the browser's part did not run")
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which(CHROMIUM))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(f"{address}/#hparams")
        page.get_by_text("#001 failed").wait_for()
        for title in ("search", "score"):
            expect(page.locator("tf-hparams-table-view").get_by_text(title, exact=True)).to_be_in_viewport(ratio=1)
        page.get_by_text("Parallel Coordinates View").click()
        expect(page.locator("tf-hparams-parallel-coords-plot g.foreground path")).to_have_count(11, timeout=30_000)
        selectors = {
            "scalars": "tf-scalar-card svg path",
            "images": "tf-image-loader img",
            "text": "tf-text-loader code",
        }
        for tab, selector in selectors.items():
            page.goto(f"{address}/#{tab}")
            page.reload()
            page.locator(selector).first.wait_for(state="attached")
