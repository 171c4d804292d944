"""The zoo's own recipes in PyTorch, to tell a recipe's share of a lead from the engine's.

python torch_recipes.py mlp|cnn|compact RECIPE float32|bfloat16 SEED
"""

import itertools
import math
import sys
import time
import tomllib
from collections.abc import Iterator
from typing import Any

import common
import torch
import torch_training as shared
from torch import Tensor, nn

Recipe = dict[str, Any]


def read(network: str, name: str) -> Recipe:
    folder = common.MNIST.parents[1] / "recipes" / network
    settings: Recipe = {"warmup": 0.2, "betas": (0.9, 0.999), "weight_decay": 0.0, "distortion": {}}
    for file in ("default", name):
        values = tomllib.loads((folder / f"{file}.toml").read_text())
        settings |= values
        if "epochs" in values:
            settings["steps"] = values["epochs"] * math.ceil(55_000 / settings["batch_size"])
    return settings


def mlp(recipe: Recipe) -> nn.Module:
    return shared.dense(recipe["hidden"], recipe["dropout"])


def cnn(recipe: Recipe) -> nn.Module:
    (first, second), (hidden,) = recipe["filters"], recipe["hidden"]
    head = [nn.Flatten(), nn.Linear(49 * second, hidden), nn.ReLU(inplace=True), nn.Dropout(recipe["dropout"])]
    convolutions = [*shared.block(1, first, 5, padding=2), *shared.block(first, second, 5, padding=2)]
    return shared.channels_last(*convolutions, *head, nn.Linear(hidden, 10))


def compact(recipe: Recipe) -> nn.Module:
    filters, (hidden,) = recipe["filters"], recipe["hidden"]
    layers: list[nn.Module] = []
    for position, (before, after) in enumerate(itertools.pairwise([1, *filters]), 1):
        if position == 1:
            layers.append(nn.Conv2d(before, after, 6, stride=2))
        else:
            layers.append(nn.Conv2d(before, after, 3, padding=int(position < len(filters)), bias=False))
        if position >= len(filters) - 1:
            layers.append(nn.MaxPool2d(2))
        if position > 1:
            layers.append(nn.BatchNorm2d(after, momentum=0.2))
        layers.append(nn.ReLU(inplace=True))
    head = [
        nn.Flatten(),
        nn.Linear(4 * filters[-1], hidden, bias=False),
        nn.BatchNorm1d(hidden, momentum=0.2),
        nn.ReLU(),
    ]
    return shared.channels_last(*layers, *head, nn.Linear(hidden, 10))


@torch.no_grad()
def whiten(first: nn.Conv2d, images: Tensor) -> None:
    patches = nn.functional.unfold(images, first.kernel_size, stride=3).transpose(1, 2).flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    leading = (directions / (variances + 0.5).sqrt()).T.flip(0)[: first.out_channels // 2]
    first.weight.copy_(torch.cat([leading, -leading]).view(first.weight.shape))


def augmented(batches: Iterator[shared.Split], limits: Recipe, mean: Tensor, spread: Tensor) -> Iterator[shared.Split]:
    scale, shear, shift = (limits.get(name, 0.0) for name in ("scale", "shear", "shift"))
    reach = torch.tensor([[scale, shear, shift / 14], [shear, scale, shift / 14]])
    for x, y in batches:
        if reach.any():
            maps = torch.eye(2, 3) + reach * (2 * torch.rand(len(x), 2, 3) - 1)
            grid = nn.functional.affine_grid(maps, list(x.shape), align_corners=False)
            x = nn.functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
        elif torch.rand(()) < limits.get("jitter", 0):
            x = x.roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3))
        yield x.sub_(mean).div_(spread), y


def main(network: str, name: str, precision: str, seed: str) -> None:
    shared.warm_up(int(seed))
    recipe = read(network, name)
    train, validation, test = map(shared.as_tensors, common.splits())

    started = time.perf_counter()
    mean = train[0][:2500].mean(0)
    spread = (train[0][:2500] - mean).std()
    model: Any = {"mlp": mlp, "cnn": cnn, "compact": compact}[network](recipe)
    for parameter in model.parameters():
        if parameter.dim() > 1:
            nn.init.xavier_uniform_(parameter)
    if recipe.get("whitening"):
        whiten(model[0], (train[0][:500] - mean) / spread)
    if recipe.get("frozen") == ["conv_1"]:
        model[0].requires_grad_(False)
    betas, decay = tuple(recipe["betas"]), recipe["weight_decay"]
    optimizer = torch.optim.AdamW(model.parameters(), recipe["learning_rate"], betas, weight_decay=decay, fused=True)
    schedule = shared.one_cycle(optimizer, recipe["steps"], recipe["warmup"])
    batches = augmented(shared.batches(train, recipe["batch_size"]), recipe["distortion"], mean, spread)
    per_epoch = math.ceil(len(train[1]) / recipe["batch_size"])
    for done in range(0, recipe["steps"], per_epoch):
        if done:
            shared.accuracy(model, ((validation[0] - mean) / spread, validation[1]))
        steps = itertools.islice(batches, min(per_epoch, recipe["steps"] - done))
        shared.train(model, optimizer, steps, schedule, recipe["label_smoothing"], precision == "bfloat16")
    common.report(time.perf_counter() - started, shared.accuracy(model, ((test[0] - mean) / spread, test[1])))


if __name__ == "__main__":
    main(*sys.argv[1:])
