"""Training and tuning beside the peers, in turns, so that each ratio comes from neighbouring runs.

python -m benchmarks.training [--rounds N] [--plot FILE.png] [WORK ...]

Every run goes into training.csv, in place of the earlier runs of the same work.
"""

import argparse
import csv
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from benchmarks.measure import ROOT, ZOO, machine, markdown, measure, spread
from zoo.system import hardware

Row = dict[str, Any]
RESULTS = Path(__file__).with_suffix(".csv")
FIGURES = ("seconds", "whole command", "accuracy", "megabytes")
PRECISIONS = ("float32", "bfloat16")
SCRIPT, COMPILED_KERAS = "zoo, the plain script", "Keras, with `steps_per_execution` and `jit_compile`"
PEERS = ROOT / "benchmarks" / "peers"
PEER_PYTHON = ROOT / ".venv-peers" / ("Scripts" if os.name == "nt" else "bin") / "python"
# The zoo tells glibc to keep freed memory. An expert would do the same for PyTorch and JAX.
MALLOC = {
    f"MALLOC_{name}_": str(size << 20)
    for name, size in (("MMAP_THRESHOLD", 256), ("TRIM_THRESHOLD", 256), ("TOP_PAD", 64))
}
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


class Contender(NamedTuple):
    name: str
    command: list[Any]  # the seed comes last
    environment: dict[str, str]
    most_rounds: int = 3  # unless --rounds is given


def ours(words: str, name: str = "zoo", **environment: str) -> Contender:
    return Contender(name, [*ZOO, *words.split(), "--json", "--seed"], environment)


def expert(name: str, words: str, **environment: str) -> Contender:
    script, *arguments = words.split()
    return Contender(name, [PEER_PYTHON, PEERS / script, *arguments], MALLOC | environment)


def stock(name: str, words: str) -> Contender:
    script, *arguments = words.split()
    return Contender(name, [sys.executable, PEERS / script, *arguments], {})


def beside_the_speed_run(network: str, recipe: str, is_long: bool = False) -> list[Contender]:
    """Return the speed run, and a recipe as the zoo and as PyTorch train it. A long one gets fewer rounds."""
    precision = "bfloat16" if is_long and hardware.has_bfloat16() else "float32"
    name, words = f"{network} {recipe}", f"train {network} --recipe {recipe} --precision"
    found = [expert("PyTorch, the speed run", "torch_training.py speedrun float32")]
    if name == "compact default":
        found.append(expert("PyTorch, the speed run in bfloat16", "torch_training.py speedrun bfloat16"))
    found += [ours(f"{words} {one}", f"zoo, {name} in {one}") for one in PRECISIONS]
    found.append(expert(f"PyTorch, {name} in {precision}", f"torch_recipes.py {network} {recipe} {precision}"))
    if not is_long:
        return [one._replace(most_rounds=5) for one in found]
    in_full = (found[0].name, f"zoo, {name} in {precision}")
    return [one if one.name in in_full else one._replace(most_rounds=1) for one in found]


def list_script_contenders(batch_size: int) -> list[Contender]:
    """Return the README's script and stock Keras, each with and without the two `compile` arguments."""
    # The script's own settings, for the command.
    settings = "--set preprocessing=none schedule=constant label_smoothing=0 weight_decay=0 distortion.jitter=0"
    return [
        stock(SCRIPT, f"keras_script.py zoo compiled {batch_size}"),
        stock(f"{SCRIPT} without its two arguments", f"keras_script.py zoo default {batch_size}"),
        ours(f"train mlp {settings} --epochs 5 --batch-size {batch_size} --learning-rate 0.001", "zoo, the command"),
        stock("Keras", f"keras_script.py stock default {batch_size}"),
        stock(COMPILED_KERAS, f"keras_script.py stock compiled {batch_size}"),
    ]


def works() -> dict[str, Callable[[], list[Contender]]]:
    """Return each piece of work with its contenders. The first is the one that the ratios refer to."""
    short, torch = "train cnn --recipe tutorial-short", "torch_training.py"
    return {
        "recipe-compact": lambda: beside_the_speed_run("compact", "default"),
        "recipe-mlp": lambda: beside_the_speed_run("mlp", "default"),
        "recipe-cnn": lambda: beside_the_speed_run("cnn", "default", is_long=True),
        "recipe-accurate": lambda: beside_the_speed_run("compact", "accurate", is_long=True),
        "mlp": lambda: [
            ours("train mlp --recipe tutorial"),
            stock("Keras", "keras_stock.py mlp"),
            expert("PyTorch", f"{torch} mlp float32"),
            expert("JAX", "jax_mlp.py"),
            stock("`tf.compat.v1`", "tf1.py mlp")._replace(most_rounds=1),
        ],
        "cnn": lambda: [ours(short, **AVX2), expert("PyTorch", f"{torch} cnn float32", **AVX2)],
        "script": lambda: list_script_contenders(batch_size=100),
        "script-batch-250": lambda: list_script_contenders(batch_size=250),
        "search": lambda: [
            ours("tune mlp --strategy grid --units 128,512 --dropout 0.1,0.3 --epochs 3 --batch-size 100"),
            stock("KerasTuner", "keras_stock.py search"),
            expert("Optuna with PyTorch", "optuna_search.py grid"),
        ],
    }


def run(contender: Contender, seed: int) -> dict[str, float]:
    measured = measure([*contender.command, seed], None, 0, **contender.environment)
    result = measured.result
    if "trials" in result:
        # The peers have no untuned trial. It kept one core busy, so it added its share of them to the time.
        untuned = result["default"]["seconds"] / min(hardware.cores(), len(result["trials"]))
        result = {
            "seconds": result["seconds"]["search"] - untuned,
            "accuracy": max(trial["score"] for trial in result["trials"] if trial["trial"]),
        }
    elif "test" in result:
        result = {"seconds": result["seconds"]["train"], "accuracy": result["test"]["accuracy"]}
    figures = (result["seconds"], measured.wall, 100 * result["accuracy"], measured.megabytes)
    return {name: round(figure, 2) for name, figure in zip(FIGURES, figures, strict=True)}


def stored() -> list[Row]:
    with RESULTS.open(newline="") as file:
        return [row | {name: float(row[name]) for name in FIGURES} for row in csv.DictReader(file)]


def store(rows: list[Row]) -> None:
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def by_contender(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["work"], row["run by"]].append(row)
    return groups


def report(rows: list[Row]) -> str:
    lines, firsts = [], dict[str, list[Row]]()
    for (work, name), runs in by_contender(rows).items():
        first = firsts.setdefault(work, runs)
        ratios = spread(one["seconds"] / other["seconds"] for one, other in zip(runs, first, strict=False))
        lines.append(
            (
                work if runs is first else "",
                name,
                spread(one["seconds"] for one in runs),
                "" if runs is first else ratios,
                f"{statistics.median(one['whole command'] for one in runs):.1f}",
                f"{statistics.mean(one['accuracy'] for one in runs):.2f}",
                f"{max(one['megabytes'] for one in runs):,.0f}",
            )
        )
    return markdown(
        ("Work", "Run by", "Seconds", "Time ÷ the first's", "Whole command", "Accuracy, %", "Peak MB"), lines
    )


def describe_script_speedups(rows: list[Row]) -> list[str]:
    """Return the script's speedup over stock Keras, and how much of it the two `compile` arguments give alone."""
    groups, lines = by_contender(rows), []
    for work in (work for work, name in groups if name == SCRIPT):
        seconds = ([row["seconds"] for row in groups[work, name]] for name in (SCRIPT, "Keras", COMPILED_KERAS))
        rounds = list(zip(*seconds, strict=True))
        speedup = spread(default / script for script, default, _ in rounds)
        argument_speedup = spread(default / compiled for _, default, compiled in rounds)
        share = spread((100 * (default - compiled) / (default - script) for script, default, compiled in rounds), 0)
        lines.append(
            f"{work}: the script is {speedup} times as fast as stock Keras. The two `compile` arguments alone make "
            f"stock Keras {argument_speedup} times as fast, which is {share}% of the time saved."
        )
    return lines


def plot(rows: list[Row], path: Path) -> None:
    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots()
    colours: dict[str, str] = {}
    for (work, name), runs in by_contender(rows).items():
        if work.startswith("recipe") and (work == "recipe-compact" or "speed run" not in name):
            recipe = name.split(", ")[1].split(" in ")[0]
            colour = colours.setdefault(recipe, f"C{len(colours)}")
            seconds, accuracy = (
                statistics.median(one["seconds"] for one in runs),
                statistics.mean(one["accuracy"] for one in runs),
            )
            fill, marker = colour if name.startswith("zoo") else "none", "s" if "bfloat16" in name else "o"
            axes.scatter(seconds, accuracy, 60, facecolors=fill, edgecolors=colour, marker=marker, label=name)
    axes.set(xscale="log", xlabel="seconds of training", ylabel="test accuracy, %")
    figure.legend(loc="outside right center", frameon=False)
    axes.set_xticks((0.5, 1, 2, 5, 10, 20, 50), ("0.5", "1", "2", "5", "10", "20", "50"))
    axes.minorticks_off()
    axes.grid(alpha=0.2)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=", ".join(works()))
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    setting = machine()
    for work in options.work or works():
        contenders = [one for one in works()[work]() if hardware.has_bfloat16() or "bfloat16" not in one.name]
        rows = []
        for seed in range(options.rounds or 5):
            for one in contenders:
                if options.rounds or seed < one.most_rounds:
                    rows.append({"work": work, "run by": one.name, "seed": seed, **run(one, seed), "machine": setting})
                    print(f"{work}, {one.name}, seed {seed}: {rows[-1]['seconds']} s", file=sys.stderr)
        store([row for row in stored() if row["work"] != work] + rows)
    print(setting, report(stored()), *describe_script_speedups(stored()), sep="\n\n")
    if options.plot:
        plot(stored(), options.plot)


if __name__ == "__main__":
    main()
