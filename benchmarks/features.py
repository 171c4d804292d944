"""Every feature, through the command line and through Python, beside the plain way to do the same job.

python -m benchmarks.features [WORD ...]      runs the features whose name holds one of the words

Each figure is one whole process, from its start to its exit. A run of all the features is kept in features.csv.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import inputs
from benchmarks.measure import ROOT, ZOO, machine, markdown, measure
from zoo.system import files


class Feature(NamedTuple):
    name: str
    words: list[str] | None  # for the command line
    python: str
    plain: str


def options_as_words(options: dict[str, Any]) -> list[str]:
    values = {name: ",".join(map(str, value)) if isinstance(value, tuple) else value for name, value in options.items()}
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def training(name: str, network: str, data: str, epochs: int = 1, batch_size: int = 250, **sizes: Any) -> Feature:
    options = {"data": data, "epochs": epochs, "batch_size": batch_size, "hidden": (256, 256), "dropout": 0.0} | sizes
    python, plain = f"zoo.train({network!r}, **{options})", f"plain.train({network!r}, **{options})"
    return Feature(f"train {name}", ["train", network, *options_as_words(options)], python, plain)


def features() -> Iterator[Feature]:
    options: dict[str, Any]
    yield training("mlp, batch 1", "mlp", "small.npz", batch_size=1)
    yield training("mlp, batch 37, dropout", "mlp", "mnist.npz", 2, 37, dropout=0.3)
    yield training("mlp, batch 2,048", "mlp", "mnist.npz", 5, 2048)
    yield training("mlp, hidden 16", "mlp", "mnist.npz", 5, hidden=(16,))
    yield training("mlp, hidden 2,048", "mlp", "mnist.npz", hidden=(2048, 2048))
    yield training("cnn, 32×32 colour, 100 classes", "cnn", "colour.npz", 1, 37, hidden=(1024,), dropout=0.5)
    yield training("compact, 32×32 colour, 100 classes", "compact", "colour.npz", 3, 37, hidden=(256,))
    yield training("on IDX, 60,000 images", "mlp", "idx-60000")
    yield training("on IDX, 600,000 images", "mlp", "idx-600000")
    yield training("on a pixel CSV, 42,000 rows", "mlp", "train.csv")
    yield training("on folders, 10,000 pictures", "mlp", "classes")
    yield training("on a table, 100,000 rows", "mlp", "table-100000.csv")
    yield training("on a table, 1,000,000 rows", "mlp", "table-1000000.csv")
    yield training("on Parquet, 1,000,000 rows", "mlp", "table-1000000.parquet")
    table = training("on a table, 1,000,000 rows, without bins or ensemble", "mlp", "table-1000000.csv")
    yield table._replace(
        words=[*(table.words or ()), "--set", "members=1", "preprocessing=standard"],
        python=table.python.replace("**", "members=1, preprocessing='standard', **"),
    )
    for data in ("small.npz", "mnist.npz"):
        lenet, options = str(ROOT / "examples" / "lenet.py"), {"data": data, "epochs": 2, "batch_size": 100}
        words = options_as_words(options)
        plain = f"plain.train_model(plain.lenet, **{options})"
        yield Feature(
            f"train your own network on {data}", ["train", lenet, *words], f"zoo.train({lenet!r}, **{options})", plain
        )
    options = {"data": "mirrored.npz", "epochs": 3, "batch_size": 100}
    yield Feature(
        "train from trained weights",
        ["train", "compact", "--from", "compact", *options_as_words(options)],
        f"zoo.train('compact', start_from='compact', **{options})",
        f"plain.train_model(lambda outputs: plain.load(), **{options})",
    )
    for name, hidden, dropout, data in (
        ("MLP", (256, 256), 0.3, "mnist"),
        ("CNN", (1024,), 0.5, "small"),
        ("Compact", (256,), 0.0, "mnist"),
    ):
        fit = f"x, y = plain.read('{data}.npz'); plain.fit(model, x[..., None] / 255, y, batch_size=37, epochs=2"
        compile_arguments = {"steps_per_execution": 64, "jit_compile": name == "MLP"}
        zoo_script = (
            f"import zoo.networks; model = zoo.networks.{name}(dropout={dropout}); {fit}, {compile_arguments=})"
        )
        stock_script = f"model = plain.network({name.lower()!r}, 10, {hidden}, {dropout}); {fit})"
        yield Feature(f"plain fit, {name}", None, zoo_script, stock_script)
    for data in ("small.npz", "mnist.npz"):
        options = {"data": data, "units": (16, 256), "epochs": 3, "strategy": "grid"}
        words = ["tune", "mlp", *options_as_words(options)]
        yield Feature(
            f"tune, 4 trials on {data}", words, f"zoo.tune('mlp', **{options})", f"plain.tune({data!r}, [16, 256], 3)"
        )
    yield Feature(
        "resume",
        ["train", "--resume", "scratch"],
        "zoo.train(resume='scratch')",
        "plain.train('mlp', 'mnist.npz', 10, 250, (256, 256))",
    )
    yield Feature("evaluate", ["evaluate", "run"], "zoo.evaluate('run')", "plain.evaluate()")
    yield Feature(
        "predict a photo with a run",
        ["predict", "run", "photo.jpg"],
        "zoo.predict('run', 'photo.jpg')",
        "plain.predict('photo.jpg', 'run/model.keras')",
    )
    for name, path in (
        *((f"a 12-megapixel {suffix.upper()}", f"photo.{suffix}") for suffix in ("jpg", "png", "heic")),
        ("a sheet of 600 digits", "sheet.jpg"),
        ("100 photos", "photos"),
        ("1,000 pictures", "drawings"),
        ("28,000 rows", "test.csv"),
    ):
        yield Feature(
            f"predict {name}",
            ["predict", "compact", path],
            f"zoo.predict('compact', {path!r})",
            f"plain.predict({path!r})",
        )
    for path in ("table-10.csv", "table-100000.csv"):
        python, plain = f"zoo.predict('table-run', {path!r})", f"plain.predict({path!r}, 'table-run/model.keras')"
        yield Feature(f"predict the rows of {path}", ["predict", "table-run", path], python, plain)
    for format in ("savedmodel", "onnx", "litert"):
        words = ["export", "compact", "--format", format, "--output", f"cli.{format}"]
        yield Feature(
            f"export {format}",
            words,
            f"zoo.export('compact', {format!r}, 'python.{format}')",
            f"plain.export({format!r})",
        )
    yield Feature("runs, 1,000", ["runs", "runs"], "zoo.list_runs('runs')", "plain.runs()")


def interrupt_a_run(folder: Path) -> None:
    command = [*ZOO, "train", "mlp", "--data", str(folder / "mnist.npz"), "--run-dir", str(folder / "interrupted")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (folder / "interrupted" / "history.csv").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)


def timed(command: list[str], folder: Path) -> tuple[float, int]:
    shutil.rmtree(folder / "scratch", ignore_errors=True)
    shutil.copytree(folder / "interrupted", folder / "scratch")
    measured = measure(command, folder)
    return round(measured.wall, 2), round(measured.megabytes)


def main(words: list[str]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        inputs.write_all(folder)
        interrupt_a_run(folder)
        for feature in features():
            if not words or any(word in feature.name for word in words):
                prelude = "from benchmarks import plain; "
                cli = timed([*ZOO, *feature.words], folder) if feature.words else ("", "")
                python = timed([sys.executable, "-c", f"{prelude}import zoo; {feature.python}"], folder)
                plain = timed([sys.executable, "-c", prelude + feature.plain], folder)
                ratio = plain[0] / max(float(cli[0] or 0), python[0])
                rows.append((feature.name, *cli, *python, *plain, f"{ratio:.2f}"))
                print(*rows[-1], sep=" | ", file=sys.stderr)
    columns = [f"{way} {unit}" for way in ("command line", "Python", "plain") for unit in ("seconds", "peak MB")]
    header = ["feature", *columns, "plain time over our slower"]
    if not words:
        files.write_csv(Path(__file__).with_suffix(".csv"), header, rows)
    print(machine(), markdown(header, rows), sep="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:])
