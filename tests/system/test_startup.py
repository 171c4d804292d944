import ast
import os
import sys
from pathlib import Path

import keras
import pytest
from helpers import ROOT

import zoo
from zoo.system import startup


def test_onednn_is_not_switched_on_when_it_is_too_late(monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    startup.set_defaults()
    assert "TF_ENABLE_ONEDNN_OPTS" not in os.environ


@pytest.mark.parametrize("imported", [False, True])
def test_a_program_on_another_backend_is_told_so_before_anything_is_written(imported, monkeypatch):
    if imported:
        monkeypatch.setattr(keras.config, "backend", lambda: "jax")
    else:
        monkeypatch.delitem(sys.modules, "keras")
        monkeypatch.setenv("KERAS_BACKEND", "jax")
    for call, name in ((zoo.train, "quadratic"), (zoo.tune, "quadratic"), (zoo.load, "compact")):
        with pytest.raises(zoo.InputError, match="KERAS_BACKEND=tensorflow"):
            call(name)
    assert not list(Path().iterdir())


def test_the_system_package_imports_nothing_above_it():
    imported = set()
    for path in (ROOT / "zoo/system").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module)
            elif isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
    zoo_modules = {".".join(name.split(".")[:2]) for name in imported if name.split(".")[0] == "zoo"}
    assert zoo_modules <= {"zoo.system", "zoo.errors", "zoo.version"}
