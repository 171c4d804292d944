"""The docs' commands and Python examples, run in short form."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, finish, start
from msgspec.structs import replace
from PIL import Image, ImageOps

import zoo
from zoo import cli
from zoo.data import built_in
from zoo.server import listening
from zoo.training import resolution
from zoo.tuning import planning, space

PAGES = sorted(page for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")) if page.name != "architecture.md")
SLOW = ("README", "tuning", "scaling", "tutorials")  # they start processes, or score the CNN on all of MNIST
COMMAND = re.compile(r"^(?:zoo (.*)|python (train|tune)\.py(.*))$", re.MULTILINE)


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(block) for block in found]


@pytest.fixture
def short_form(monkeypatch):
    resolve_recipe, parse_search_options = resolution.resolve_recipe, planning.parse_search_options

    def resolve_short_recipe(*arguments):
        recipe, source = resolve_recipe(*arguments)
        return replace(recipe, epochs=None, steps=3), source

    monkeypatch.setattr(resolution, "resolve_recipe", resolve_short_recipe)
    monkeypatch.setattr(
        planning,
        "parse_search_options",
        lambda network, keywords: parse_search_options(network, keywords | {"jobs": 1}),
    )
    monkeypatch.setattr(listening.Server, "run", lambda server: None)
    monkeypatch.setattr(space, "count_points", lambda *arguments: 1)
    monkeypatch.setattr(built_in, "download", lambda *arguments: ROOT / "zoo/data/mnist")


@pytest.fixture
def users_files(mnist):
    x, y = mnist.test.x[:100, ..., 0], mnist.test.y[:100]
    for index, (pixels, label) in enumerate(zip(x, y, strict=True)):
        Path(f"scans/{label}").mkdir(parents=True, exist_ok=True)
        ImageOps.invert(Image.fromarray(pixels)).save(f"scans/{label}/{index}.png")
    shutil.copytree(ROOT / "examples", "examples")
    shutil.make_archive("pets", "zip", "scans")
    for name in ("photo.jpg", "seven.jpg"):
        ImageOps.invert(Image.fromarray(x[0])).resize((200, 200)).save(name)
    header = ",".join(f"pixel{index}" for index in range(784))
    np.savetxt("train.csv", np.c_[y, x.reshape(100, -1)], "%d", ",", header=f"label,{header}", comments="")
    np.savetxt("test.csv", x.reshape(100, -1), "%d", ",", header=header, comments="")
    for name in ("penguins.csv", "new-penguins.csv"):
        Path(name).write_text("species,mass\n" + "".join(f"{'AB'[row % 2]},{row % 7}\n" for row in range(60)))


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.stem in SLOW else []) for page in PAGES]
)
@pytest.mark.usefixtures("short_form", "users_files")
def test_a_pages_examples_work_and_its_links_lead_somewhere(page):
    for block in blocks(page, "toml"):
        if named := re.match(r"# (\S+\.toml)", block):
            Path(named[1]).write_text(block)
    for block in blocks(page, "sh"):
        for parts in COMMAND.findall(block):
            words = shlex.split(" ".join(parts), comments=True)
            if words[0] == "serve":  # the usual port may be in use
                words += ["--port", "0"]
            if "--devices" in words:  # that needs a TensorFlow that has not started yet
                finish(start(*words, "--steps", 3))
            else:
                assert cli.main(words) == 0, words
    for block in blocks(page, "python"):
        exec(block, {})
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.slow
def test_a_network_added_as_the_architecture_page_says_trains_tunes_and_exports():
    page = ROOT / "docs/architecture.md"
    shutil.copytree(ROOT / "zoo", "zoo")
    Path("zoo/networks/linked.py").write_text(blocks(page, "python")[0])
    Path("zoo/recipes/linked").mkdir()
    Path("zoo/recipes/linked/default.toml").write_text(blocks(page, "toml")[0])
    line = re.search(r'`("linked": Entry.*)`', page.read_text(encoding="utf-8"))[1]
    catalog = Path("zoo/recipes/catalog.py")
    catalog.write_text(catalog.read_text().replace("NETWORKS = {", f"NETWORKS = {{{line}"))

    def run(command):
        done = subprocess.run(
            [sys.executable, "-m", "zoo", *command.split(), "--json"], capture_output=True, check=True
        )
        return json.loads(done.stdout)

    assert run("tune linked --epochs 1 --trials 2 --run-dir search")["best"]["test"]["accuracy"] > 0.85
    assert run("export search/best --format onnx --output linked.onnx")["largest_difference"] < 1e-4


def test_the_readme_shows_the_plain_script_as_it_is():
    assert (ROOT / "examples/plain_keras.py").read_text().endswith(blocks(ROOT / "README.md", "python")[0])


@pytest.mark.usefixtures("short_form")
@pytest.mark.slow
def test_the_other_examples_run(capsys):
    assert zoo.train(ROOT / "examples/custom_step.py", push=0.1, verbose=False).metrics["test"]["accuracy"] > 0.2
    runpy.run_path(str(ROOT / "examples/fine_tune.py"))
    assert capsys.readouterr().out.count("%") == 6
