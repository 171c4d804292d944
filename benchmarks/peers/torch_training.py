"""PyTorch as its experts run it on a CPU: data in memory, fused Adam, channels last, pooling before the ReLU.

python torch_training.py mlp|cnn|speedrun float32|bfloat16 SEED
"""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import common
import torch
from torch import Tensor, nn

Split = tuple[Tensor, Tensor]


def as_tensors(split: Any) -> Split:
    x, y = map(torch.from_numpy, split)
    return x.unsqueeze(1).contiguous(memory_format=torch.channels_last), y


def batches(split: Split, size: int) -> Iterator[Split]:
    x, y = split
    while True:
        for rows in torch.randperm(len(y)).split(size):
            yield x.index_select(0, rows), y.index_select(0, rows)


@torch.inference_mode()
def accuracy(model: nn.Module, split: Split) -> float:
    model.eval()
    answers = torch.cat([model(x).argmax(1) for x in split[0].split(500)])
    model.train()
    return (answers == split[1]).float().mean().item()


def train(
    model: nn.Module,
    optimizer: Any,
    steps: Iterator[Split],
    schedule: Any = None,
    smoothing: float = 0.0,
    bfloat16: bool = False,
) -> None:
    for x, y in steps:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            if y.is_floating_point():
                loss = nn.functional.mse_loss(model(x), y)
            else:
                loss = nn.functional.cross_entropy(model(x), y, label_smoothing=smoothing)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if schedule:
            schedule.step()


def one_cycle(optimizer: Any, steps: int, warmup: float = 0.2) -> Any:
    rise = round(warmup * steps)
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / rise, (steps - n) / (steps + 1 - rise)))


def dense(widths: list[int], dropout: float = 0.0, inputs: int = 784, outputs: int = 10) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in itertools.pairwise([inputs, *widths]):
        layers += [nn.Linear(before, after), nn.ReLU(inplace=True), *([nn.Dropout(dropout)] if dropout else [])]
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs))


def block(inputs: int, filters: int, size: int, **options: Any) -> list[nn.Module]:
    return [nn.Conv2d(inputs, filters, size, **options), nn.MaxPool2d(2), nn.ReLU(inplace=True)]


def channels_last(*layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def mlp(data: Split, validation: Split, bfloat16: bool) -> nn.Module:
    model = dense([256, 256])
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    optimizer, stream = torch.optim.Adam(model.parameters(), 0.01, fused=True), batches(data, 100)
    for epoch in range(15):
        if epoch:
            accuracy(model, validation)
        train(model, optimizer, itertools.islice(stream, 550), bfloat16=bfloat16)
    return model


def cnn(data: Split, validation: Split, bfloat16: bool) -> nn.Module:
    head = [nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Linear(1024, 10)]
    model = channels_last(*block(1, 32, 5, padding=2), *block(32, 64, 5, padding=2), *head)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.constant_(parameter, 0.1)
        else:
            nn.init.trunc_normal_(parameter, std=0.1, a=-0.2, b=0.2)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    train(model, optimizer, itertools.islice(batches(data, 50), 1000), bfloat16=bfloat16)
    return model


def speedrun(data: Split, validation: Split, bfloat16: bool) -> nn.Module:
    """The settings of tuomaso/train_mnist_fast: one epoch of all 60,000 images."""
    head = [nn.Flatten(), nn.Linear(800, 256), nn.ReLU(inplace=True), nn.Linear(256, 10)]
    model = channels_last(*block(1, 24, 5), *block(24, 32, 3), *head)
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.7, 0.9), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=235, cycle_momentum=False)
    train(model, optimizer, itertools.islice(batches(data, 256), 235), schedule, bfloat16=bfloat16)
    return model


def warm_up(seed: int) -> None:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # as TensorFlow does; Adam's averages would otherwise slow the MLP down
    torch.optim.Adam([nn.Parameter(torch.zeros(1))])  # its first use imports much of PyTorch, and imports are not timed


def main(name: str, precision: str, seed: str) -> None:
    warm_up(int(seed))
    everything, test = as_tensors(common.mnist("train")), as_tensors(common.mnist("t10k"))
    if name == "speedrun":
        for x, _ in (everything, test):
            x.sub_(0.1307).div_(0.3081)
    x, y = everything
    data = everything if name == "speedrun" else (x[common.VALIDATION :], y[common.VALIDATION :])
    recipes: dict[str, Callable[..., nn.Module]] = {"mlp": mlp, "cnn": cnn, "speedrun": speedrun}
    started = time.perf_counter()
    model = recipes[name](data, (x[: common.VALIDATION], y[: common.VALIDATION]), precision == "bfloat16")
    common.report(time.perf_counter() - started, accuracy(model, test))


if __name__ == "__main__":
    main(*sys.argv[1:])
