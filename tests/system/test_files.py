import os
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import zoo
from zoo import cli
from zoo.system import files


@pytest.fixture
def held_open(monkeypatch):
    """Hold a file as Excel does. Only Windows then refuses to replace it, so elsewhere the refusal is acted."""
    held = set()

    def wrap_method(method):
        def call_unless_open(*paths, **options):
            if Path(paths[-1]).name in held:
                raise PermissionError(13, "Access is denied")
            return method(*paths, **options)

        return call_unless_open

    if os.name != "nt":
        for name in ("replace", "unlink"):
            monkeypatch.setattr(Path, name, wrap_method(getattr(Path, name)))

    @contextmanager
    def hold_open(path):
        held.add(Path(path).name)
        with Path(path).open():
            yield
        held.remove(Path(path).name)

    return hold_open


def read_directory():
    return {path.name: path.read_text() for path in Path().iterdir()}


def test_a_table_that_is_open_gets_its_new_content_beside_it_until_it_is_closed(held_open):
    path = Path("history.csv")
    files.write_csv(path, ["step"], [[1]])
    with held_open(path):
        with pytest.warns(zoo.ZooWarning, match="history.while-open-1.csv") as warned:
            for step in (2, 3):
                written = files.write_csv(path, ["step"], [[step]])
        assert len(warned) == 1
        assert read_directory() == {"history.csv": "step\n1\n", written.name: "step\n3\n"}
        with held_open(written), pytest.warns(zoo.ZooWarning):
            assert files.write_csv(path, ["step"], [[4]]).read_text() == "step\n4\n"
    files.write_csv(path, ["step"], [[5]])
    assert read_directory() == {"history.csv": "step\n5\n"}


def test_a_run_whose_history_is_open_finishes_with_a_warning_line(held_open, capsys):
    words = ["train", "quadratic", "--steps", "5", "--run-dir", "run"]
    assert cli.main(words) == 0
    history = Path("run/history.csv").read_text()
    Path("run/metrics.json").unlink()
    with held_open("run/history.csv"):
        assert cli.main(["train", "--resume", "run"]) == 0
    assert "\nWarning: Another program has" in capsys.readouterr().err
    assert len(Path("run/history.while-open-1.csv").read_text().splitlines()) == len(history.splitlines())


def test_other_files_wait_for_a_brief_reader_and_name_a_lasting_one(held_open, monkeypatch):
    path = Path("search.json")
    files.write_text(path, "old")
    with ExitStack() as reader:
        reader.enter_context(held_open(path))
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        with pytest.raises(zoo.RunError, match="another program has it open"):
            files.write_text(path, "new")
        assert read_directory() == {"search.json": "old"}
        monkeypatch.setattr(time, "sleep", lambda seconds: reader.close())
        files.write_text(path, "new")
    assert read_directory() == {"search.json": "new"}


def test_predict_names_the_file_that_has_the_predictions(held_open, trained, capsys):
    np.save("x.npy", np.zeros((3, 1)))
    Path("predictions.csv").touch()
    with held_open("predictions.csv"):
        assert cli.main(["predict", str(trained("quadratic").path), "x.npy", "--output", "predictions.csv"]) == 0
    assert capsys.readouterr().out == "Wrote 3 predictions to predictions.while-open-1.csv\n"
