"""Optuna with PyTorch, one trial on each core, with the recipe and the space read from the zoo's own files.

python optuna_search.py grid SEED                     the eight trials of the fixed grid, none of them pruned
python optuna_search.py default SEED [TRIALS]         `zoo tune mlp`, with Optuna's usual sampler and median pruner
python optuna_search.py table SEED FILE.npz SECONDS   `zoo tune quadratic --data FILE.npz`, for so long
"""

import copy
import itertools
import json
import math
import os
import random
import sys
import time
import tomllib
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
import optuna
import torch
import torch_training as peer
from torch import nn

RECIPES = common.MNIST.parents[1] / "recipes"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
Settings = dict[str, Any]
# The settings that this file follows, with the zoo's defaults, and those that do not change the training.
FOLLOWED: Settings = {
    **{
        "hidden": [],
        "dropout": 0.0,
        "preprocessing": "none",
        "distortion": {},
        "epochs": 0,
        "steps": 0,
        "min_steps": 0,
    },
    **{"batch_size": 100, "learning_rate": 0.001, "warmup": 0.2, "betas": [0.9, 0.999], "epsilon": 1e-8},
    **{"weight_decay": 0.0, "label_smoothing": 0.0, "early_stopping": 0},
    **dict.fromkeys(("description", "data", "report_every", "validate", "calibrate")),
}
ASSUMED = {"activation": "relu", "members": 1}


def read_recipe(network: str, *names: str) -> Settings:
    recipe = dict(FOLLOWED)
    for name in names:
        recipe |= tomllib.loads((RECIPES / network / f"{name}.toml").read_text())
    unknown = [name for name in recipe if name not in FOLLOWED and recipe[name] != ASSUMED.get(name)]
    if unknown := unknown + [name for name in recipe["distortion"] if name != "jitter"]:
        raise SystemExit(f"The {network} recipe has settings that this peer does not follow: {unknown}")
    return recipe


def suggest(trial: Any, recipe: Settings, space: Settings) -> Settings:
    def one(name: str, dimension: Any) -> Any:
        if isinstance(dimension, list):
            return trial.suggest_categorical(name, dimension)
        low, high = map(float, dimension.split(":"))
        if name.startswith("units"):
            return trial.suggest_int(name, int(low), int(high), log=True)
        return trial.suggest_float(name, low, high, log=low > 0 and name != "dropout")

    if unknown := space.keys() - {"units", *FOLLOWED}:
        raise SystemExit(f"This peer cannot search {unknown}.")
    chosen = {name: one(name, dimension) for name, dimension in space.items() if name != "units"}
    if "units" in space:
        chosen["hidden"] = [one(f"units_{index + 1}", space["units"]) for index in range(len(recipe["hidden"]))]
    return recipe | chosen


def jittered(batches: Iterator[peer.Split], share: float) -> Iterator[peer.Split]:
    """Move a share of the batches by up to a pixel, as the zoo does: by one roll of each image as a row."""
    moves = [28 * down + right for down, right in itertools.product((-1, 0, 1), repeat=2)]
    for x, y in batches:
        yield (x.flatten(1).roll(random.choice(moves), 1) if random.random() < share else x), y


@torch.inference_mode()
def error(model: nn.Module, split: peer.Split) -> float:
    """Return the share of wrong answers, or the mean squared error."""
    if not split[1].is_floating_point():
        return 1 - peer.accuracy(model, split)
    return nn.functional.mse_loss(model(split[0]), split[1]).item()


def fit(recipe: Settings, train: peer.Split, validation: peer.Split, trial: Any = None) -> tuple[nn.Module, float]:
    torch.set_flush_denormal(True)
    x, y = train
    is_regression = y.is_floating_point()
    model = peer.dense(recipe["hidden"], recipe["dropout"], x[0].numel(), 1 if is_regression else 10)
    for layer in model:
        if isinstance(layer, nn.Linear):  # as Keras starts them
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    per_epoch = math.ceil(len(y) / recipe["batch_size"])
    epochs = recipe["epochs"] and max(recipe["epochs"], math.ceil(recipe["min_steps"] / per_epoch))
    steps = epochs * per_epoch or recipe["steps"]
    rates = (recipe["learning_rate"], tuple(recipe["betas"]), recipe["epsilon"], recipe["weight_decay"])
    optimizer = torch.optim.AdamW(model.parameters(), *rates, fused=True)
    schedule = peer.one_cycle(optimizer, steps, recipe["warmup"])
    stream = itertools.islice(
        jittered(peer.batches(train, recipe["batch_size"]), recipe["distortion"].get("jitter", 0)), steps
    )

    kept, score = None, math.inf
    for epoch in range(math.ceil(steps / per_epoch)):
        peer.train(model, optimizer, itertools.islice(stream, per_epoch), schedule, recipe["label_smoothing"])
        now = error(model, validation)
        if not recipe["early_stopping"]:
            score = now
        elif now < score:
            kept, score = copy.deepcopy(model), now
        if trial:
            trial.report(now, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
    return kept or model, score


def images(recipe: Settings) -> list[peer.Split]:
    splits = [peer.as_tensors(split) for split in common.splits()]
    if recipe["preprocessing"] == "none":
        return splits
    mean = splits[0][0][::20].mean(0)
    spread = (splits[0][0][::20] - mean).std()
    return [(x.sub_(mean).div_(spread), y) for x, y in splits]


def table(path: str) -> tuple[list[peer.Split], float]:
    """Return the splits, standardised, and the target's variance."""
    arrays = np.load(path)
    x, y = arrays["x_train"], arrays["y_train"]
    splits = [
        ((arrays[f"x_{name}"] - x.mean(0)) / x.std(0), (arrays[f"y_{name}"][:, None] - y.mean()) / y.std())
        for name in ("train", "val", "test")
    ]
    return [(torch.from_numpy(x).float(), torch.from_numpy(y).float()) for x, y in splits], float(y.var())


def main(work: str, seed: str, *more: str) -> None:
    torch.manual_seed(int(seed))
    random.seed(int(seed))
    torch.set_num_threads(1)
    torch.optim.Adam([nn.Parameter(torch.zeros(1))])  # its first use imports much of PyTorch
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    network = "quadratic" if work == "table" else "mlp"
    recipe = read_recipe(network, "default", *(["table"] if work == "table" else []))
    search = tomllib.loads((RECIPES / network / "search.toml").read_text())
    space, limit = search["space"], {"n_trials": int(more[0]) if work == "default" and more else search["trials"]}
    sampler, pruner = optuna.samplers.TPESampler(seed=int(seed)), optuna.pruners.MedianPruner()
    if work == "table":
        (train, validation, test), variance = table(more[0])
        limit = {"timeout": float(more[1])}
    else:
        train, validation, test = images(recipe)
    if work == "grid":
        recipe |= {"epochs": 3, "batch_size": 100}
        space, limit = {"units": [128, 512], "dropout": [0.1, 0.3]}, {"n_trials": 8}
        points = {"units_1": space["units"], "units_2": space["units"], "dropout": space["dropout"]}
        sampler, pruner = optuna.samplers.GridSampler(points, seed=int(seed)), optuna.pruners.NopPruner()

    started = time.perf_counter()
    study = optuna.create_study(sampler=sampler, pruner=pruner)
    study.optimize(lambda one: fit(suggest(one, recipe, space), train, validation, one)[1], n_jobs=CORES, **limit)
    if work == "grid":
        common.report(time.perf_counter() - started, 1 - study.best_value)
        return
    torch.set_num_threads(CORES)
    winner, _ = fit(suggest(optuna.trial.FixedTrial(study.best_params), recipe, space), train, validation)
    figure = {"mse": error(winner, test) * variance} if work == "table" else {"accuracy": 1 - error(winner, test)}
    print(json.dumps({"trials": len(study.trials), "test": figure}))


if __name__ == "__main__":
    main(*sys.argv[1:])
