"""What a step's communication costs against its arithmetic.

python -m benchmarks.scaling

Two workers with one thread each train over loopback. One process with one thread then does a single worker's share,
half the batch, alone. The difference is the cost of working together.
"""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import machine, markdown, measure
from zoo.recipes import recipe
from zoo.system.progress import ProgressReporter
from zoo.training import runner
from zoo.training.options import parse_options

STEPS = {"softmax": 1200, "mlp": 600, "cnn": 90, "quadratic": 1200, "compact": 300}
ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "OMP_NUM_THREADS": "1"}


class ProgressTimer(ProgressReporter):
    """Records the time at which each step count is reported."""

    def __init__(self) -> None:
        self.times: dict[float, float] = {}

    def update_progress(self, completed: float, total: float, status: str) -> None:
        self.times[completed] = time.perf_counter()


def print_step_time(network: str, batch_size: str) -> None:
    """Print the milliseconds of a step, without the first interval, which traces, and the last, which validates."""
    timer, step_count = ProgressTimer(), STEPS[network]
    interval = step_count // 6
    options = {"steps": step_count, "batch_size": int(batch_size), "report_every": interval, "validate": "end"}
    runner.train(parse_options(network, options | {"precision": "float32"}), timer)
    first_step, last_step = interval, step_count - interval
    seconds = timer.times[last_step] - timer.times[first_step]
    print(json.dumps({"ms": 1000 * seconds / (last_step - first_step)}), flush=True)


def measure_step(network: str, batch_size: int, **environment: str) -> float:
    command = [sys.executable, "-m", "benchmarks.scaling", network, batch_size]
    return measure(command, None, 0, **ONE_THREAD, **environment).result["ms"]


def measure_distributed_step(network: str, batch_size: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    with ThreadPoolExecutor(2) as pool:
        return next(pool.map(lambda config: measure_step(network, batch_size, TF_CONFIG=config), configs))


def main() -> None:
    rows = []
    for network in STEPS:
        batch_size = recipe.load(network).batch_size
        whole_ms, half_ms = measure_step(network, batch_size), measure_step(network, batch_size // 2)
        distributed_ms = measure_distributed_step(network, batch_size)
        times = (whole_ms, half_ms, distributed_ms, distributed_ms - half_ms)
        rows.append((network, batch_size, *(f"{ms:.2f}" for ms in times)))
    header = ("Network", "Batch", "One worker, ms", "Half the batch, ms", "Two workers, ms", "Communication, ms")
    print(machine(), markdown(header, rows), sep="\n\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        print_step_time(*sys.argv[1:])
    else:
        main()
