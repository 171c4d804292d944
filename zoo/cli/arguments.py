"""The commands and their options. This imports next to nothing, so that --help answers at once."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from zoo.cli import console
from zoo.errors import InputError, unknown
from zoo.recipes import catalog
from zoo.version import __version__

_MODEL = "a run directory, a .keras or .h5 file, or softmax, mlp or compact for the shipped weights"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)
        self.options: list[str] = []

    def option(self, name: str, metavar: str, help: str, kind: Any = str, **kwargs: Any) -> None:
        self.options.append(name)
        self.add_argument(name, metavar=metavar, type=kind, help=help, **kwargs)

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        known, extra = super().parse_known_args(*args, **kwargs)
        if extra and extra[0].startswith("--") and self.options:
            option = extra[0].partition("=")[0]
            raise InputError(f"{unknown('option', option, self.options)}{self._hint(option)}")
        return known, extra

    def _hint(self, option: str) -> str:
        if "--set" not in self.options:
            return ""
        from zoo.recipes.recipe import Recipe

        name = option.removeprefix("--").replace("-", "_")
        if name in Recipe.__struct_fields__:
            raise InputError(f"There is no option {option}, but {name} is a setting. Use --set {name}=VALUE.")
        return " Any other setting, or an argument of the network, is given as --set NAME=VALUE."

    def _print_message(self, message: str, file: Any = None) -> None:
        """Show the help or the version. argparse's own method would ignore a full disk."""
        console.show(message.rstrip())

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give whole numbers with commas between them, not {text!r}") from None


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="zoo", description="Train, tune and use small Keras networks.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> _Parser:
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        sub.add_argument("--json", action="store_true", help="print the result as one JSON document")
        return sub

    train = command("train", "train a network, and keep the run in a folder")
    _add_shared(train)
    train.option("--steps", "N", "train for this many batches, in place of --epochs", int)
    train.option("--learning-rate", "X", "the learning rate, or its peak", float)
    train.option("--hidden", "256,256", "the width of each hidden dense layer", sizes)
    train.option("--dropout", "X", "the fraction of hidden units to drop", float)
    train.option("--early-stopping", "N", "stop after N validations without a lower loss, and keep the best", int)
    train.option("--from", "MODEL", f"start from trained weights: {_MODEL}", dest="start_from")
    train.add_argument("--freeze", action="store_true", default=None, help="with --from, train only the head")
    train.add_argument("--eager", action="store_true", default=None, help="let print and a debugger work in a step")
    train.option("--seeds", "COUNT", "train this many seeds, and report their mean and spread", int)
    train.option("--devices", "N", "share each batch among this many GPUs, or logical CPUs", int)

    tune = command("tune", "search a network's settings with KerasTuner, and train the best trial")
    _add_shared(tune)
    tune.option("--strategy", "NAME", "race (the default), random, grid, bayesian or hyperband")
    tune.option("--trials", "N", "the most trials beside the untuned one; with --resume, the new total", int)
    tune.option("--minutes", "X", "end the search after this long, with the best so far", float)
    tune.option("--jobs", "N", "trials side by side (default: one for each GPU or core, as memory allows)", int)
    tune.option("--metric", "NAME", "the validation metric that ranks trials, such as auc or balanced_accuracy")
    tune.option("--seeds", "N", "average each trial over this many seeds", int)
    tune.option("--units", "64,128,256", "the choices, or LOW:HIGH, for the width of each hidden layer")
    tune.option("--hidden", "64,128,256", "the same as --units", dest="units")
    tune.option("--layers", "1,2,3", "the choices for the number of hidden layers")
    tune.option("--dropout", "0:0.5", "a range, choices or one value")
    tune.option("--learning-rate", "1e-4:1e-2", "a range, choices or one value")
    tune.option("--search", "NAME=SPACE", "search any setting or argument, such as batch_size=64,128", action="append")

    evaluate = command("evaluate", "score a model, with an interval and figures for each class")
    evaluate.add_argument("model", metavar="MODEL", help=_MODEL)
    evaluate.option("--data", "NAME|PATH", "other data than the run's own test split")

    predict = command("predict", "answer pictures, folders of pictures, or the rows of a file")
    predict.add_argument("model", metavar="MODEL", help=_MODEL)
    predict.add_argument("paths", metavar="PATH", nargs="+")
    predict.option("--output", "FILE.csv", "write the answers to this file", Path)
    predict.option("--sheet", "FILE.png", "draw each picture beside what the network saw", Path)
    for reader in (train, tune, evaluate, predict):
        reader.option("--encoding", "NAME", "of a table that is neither Unicode nor Windows-1252, such as cp1251")

    export = command("export", "write a model for another runtime, and check it there")
    export.add_argument("model", metavar="MODEL", help=_MODEL)
    export.option("--format", "NAME", "savedmodel, onnx, litert or keras", required=True)
    export.option("--output", "PATH", "the file or folder to write", Path, required=True)

    serve = command("serve", "serve a page to draw on, and an HTTP interface")
    serve.add_argument("models", metavar="MODEL", nargs="*", help=f"{_MODEL} (default: those and the runs in logs)")
    serve.option("--port", "N", "the port to listen on, or 0 for any free one (default: 8080)", int, default=8080)
    serve.option("--host", "ADDRESS", "0.0.0.0 lets other computers in (default: 127.0.0.1)", default="127.0.0.1")
    for user in (evaluate, predict, export, serve):
        user.option("--network", "FILE.py", "your own network, if the model needs its code")

    command("list", "show the networks, recipes and data sets")
    runs = command("runs", "show the runs so far, side by side")
    runs.add_argument("folder", metavar="DIR", nargs="?", help="where to look (default: logs)")
    runs.option("--plot", "FILE.png", "draw the runs' learning curves over each other", Path)
    for writer in (predict, export, runs):
        writer.add_argument("--overwrite", action="store_true", help="replace an output that exists")
    return top


def _add_shared(command: _Parser) -> None:
    command.add_argument(
        "network", metavar="NETWORK", nargs="?", help=f"{', '.join(catalog.NETWORKS)}, or FILE.py[:NAME]"
    )
    command.option(
        "--set", "NAME=VALUE", "any setting of a recipe, or argument of the network", action="extend", nargs="+"
    )
    command.option("--recipe", "NAME|FILE.toml", "the settings to start from; the other options override them")
    command.option("--data", "NAME|PATH", "a built-in data set, a table, IDX files, npz or folders of pictures")
    command.option("--target", "COLUMN", "a table's column to predict: its name, or its number from 1")
    command.option("--task", "NAME", "classification or regression")
    command.option("--ignore", "A,B", "a table's columns to leave out", names)
    command.option("--categorical", "A,B", "columns to read as categories", names)
    command.option("--numeric", "A,B", "columns to read as numbers", names)
    command.option("--epochs", "N", "passes over the training split", int)
    command.option("--batch-size", "N", "examples in each step", int)
    command.option("--precision", "NAME", "auto, float32 or bfloat16")
    command.option("--seed", "N", "the seed of the weights, the order and the splits (default: 0)", int)
    command.option("--run-dir", "DIR", "a new or empty folder (default: logs/NETWORK/DATE-TIME-RECIPE)")
    command.option("--resume", "DIR", "go on from where this folder's work was interrupted")
