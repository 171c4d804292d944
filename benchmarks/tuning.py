"""Whole searches beside Optuna with PyTorch, in turns. The fixed grid is `python -m benchmarks.training search`.

python -m benchmarks.tuning [--rounds 3] [--trials N] [default] [table]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import ZOO, Measurement, machine, markdown, measure, spread
from benchmarks.training import MALLOC, PEER_PYTHON, PEERS


def ours(seed: int, trials: int | None, *words: Any) -> Measurement:
    return measure([*ZOO, "tune", *words, "--seed", seed, "--json", *(["--trials", trials] if trials else [])])


def theirs(*words: Any) -> Measurement:
    return measure([PEER_PYTHON, PEERS / "optuna_search.py", *words], None, 0, **MALLOC)


def default(rounds: int, trials: int | None) -> str:
    """`zoo tune mlp` from start to exit, against the same space, recipe and number of trials."""
    pairs = []
    for seed in range(rounds):
        pairs.append((ours(seed, trials, "mlp"), theirs("default", seed, *([trials] if trials else []))))
        print(f"default, seed {seed}: {pairs[-1][0].wall:.1f} s and {pairs[-1][1].wall:.1f} s", file=sys.stderr)
    zoo, peer = zip(*pairs, strict=True)
    ratios = spread(other.wall / one.wall for one, other in pairs)
    gains = ", ".join(f"{100 * one.result['gain']['value']:.2f}" for one in zoo)
    rows = [
        ("zoo", spread((one.wall for one in zoo), 1), "", _percents([one.result["best"] for one in zoo]), gains),
        (
            "Optuna with PyTorch",
            spread((one.wall for one in peer), 1),
            ratios,
            _percents([one.result for one in peer]),
            "",
        ),
    ]
    header = (
        "Run by",
        "Whole command, s",
        "Peer's time ÷ ours",
        "Winner's test accuracy, %",
        "Gain on validation, points",
    )
    return markdown(header, rows)


def table(rounds: int, trials: int | None) -> str:
    """The `quadratic` network on a table that its untuned recipe is too small for."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(rounds):
            data = ("quadratic", "--data", friedman(Path(folder, "friedman.npz"), seed))
            untuned = measure([*ZOO, "train", *data, "--seed", seed, "--json"]).result
            zoo = ours(seed, trials, *data)
            # The peer's trials alone get as long as our whole command. Its imports and its winner come on top.
            peer = theirs("table", seed, data[-1], zoo.wall)
            errors = [f"{one['test']['mse']:.3f}" for one in (untuned, zoo.result["best"], peer.result)]
            counts = f"{len(zoo.result['trials']) - 1}, {peer.result['trials']}"
            rows.append((seed, *errors, f"{zoo.wall:.1f}, {peer.wall:.1f}", counts))
    header = (
        "Seed",
        "Untuned test MSE",
        "Tuned by the zoo",
        "Tuned by Optuna",
        "Seconds: zoo, Optuna",
        "Trials: zoo, Optuna",
    )
    return markdown(header, rows)


def friedman(path: Path, seed: int) -> Path:
    """Write Friedman's first regression problem (1991): five of ten columns count, and the noise's variance is 1."""
    random = np.random.default_rng(seed)
    arrays: dict[str, np.ndarray] = {}
    for split, count in (("train", 10_000), ("val", 3000), ("test", 5000)):
        x = random.random((count, 10), np.float32)
        y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
        arrays |= {f"x_{split}": x, f"y_{split}": y + random.standard_normal(count, np.float32)}
    np.savez(path, allow_pickle=False, **arrays)
    return path


def _percents(results: list[dict[str, Any]]) -> str:
    values = [100 * result["test"]["accuracy"] for result in results]
    return f"{', '.join(f'{value:.2f}' for value in values)}; mean {statistics.mean(values):.2f}"


def main() -> None:
    works = {"default": default, "table": table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=", ".join(works))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trials", type=int, help="in place of the network's own number")
    options = parser.parse_args()
    print(machine())
    for work in options.work or works:
        print(f"\n{works[work](options.rounds, options.trials)}", flush=True)


if __name__ == "__main__":
    main()
