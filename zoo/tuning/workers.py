"""This machine's worker processes, which train trials in parallel. This module loads no TensorFlow."""

import dataclasses
import threading

from loky.backend import reduction

from zoo.data import Split
from zoo.errors import InputError, describe_error
from zoo.models.user_code import UserNetwork
from zoo.system import hardware
from zoo.system.workers import Worker, WorkerDiedError
from zoo.training.plan import TrainingPlan, estimate_memory
from zoo.tuning import space
from zoo.tuning.space import Values
from zoo.tuning.state import SearchState, TrialResult

_PROCESS_BYTES = 900_000_000  # TensorFlow and a small network
_MAX_GROWTH_BYTES = 250_000_000
# One thread for each process is the best use of the cores. It also makes sums, and so scores, the same for any --jobs.
_THREAD_VARIABLES = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class TrialProcess:
    """A worker that starts loading TensorFlow at once, and that is replaced when it dies or has grown."""

    def __init__(self, state: SearchState, plan: TrainingPlan, pickled_network: bytes, gpu: str | None) -> None:
        self.is_stopped, self._initial_memory = False, 0
        self._search = (plan, pickled_network, state.space, state.metric)
        self._environment = dict.fromkeys(_THREAD_VARIABLES, "1") | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
        self._lock = threading.Lock()
        self._start_worker()

    def train_trial(self, number: int, values: Values, length: float, execution: int) -> TrialResult:
        # The plan, with its data, goes with a process's first trial only.
        self._worker.submit(number, values, length, execution, None if self._initial_memory else self._search)
        try:
            result = self._worker.result()
        except WorkerDiedError as error:
            result = TrialResult(error=f"{error}, as when memory runs out")
        except Exception as error:  # the worker could not set up the search, so every other trial would fail too
            result = TrialResult(error=f"{type(error).__name__}: {describe_error(error)}", is_fatal=True)
        memory = self._worker.memory()
        self._initial_memory = self._initial_memory or memory
        if not 0 < memory < self._initial_memory + _MAX_GROWTH_BYTES:  # TensorFlow never frees what XLA compiled
            with self._lock:
                if not self.is_stopped:
                    self._worker.stop()
                    self._start_worker()
        return result

    def stop(self) -> None:
        with self._lock:
            self.is_stopped = True
        self._worker.stop()

    def _start_worker(self) -> None:
        self._worker, self._initial_memory = Worker("zoo.tuning.trial:train_in_worker", self._environment), 0


def start_processes(state: SearchState, plan: TrainingPlan) -> list[TrialProcess]:
    """Start one process for each GPU, or else for each core, as far as the memory and the trials go."""
    largest = space.apply_values(state.space, plan.recipe, space.get_extreme_values(state.space, plan.recipe, max))
    process_bytes = (
        _PROCESS_BYTES
        + 2 * plan.dataset.train.x.nbytes
        + 2 * estimate_memory(dataclasses.replace(plan, recipe=largest))
    )
    gpus = hardware.gpus()
    count = state.limits.jobs or max(1, min(len(gpus) or hardware.cores(), hardware.free_memory() // process_bytes))
    point_count = space.count_points(state.space, plan.recipe) if state.space else count
    count = int(min(count, (state.limits.trials or count) + 1, point_count + 1))  # the untuned trial is one more
    # The test split never reaches a trial.
    dataset = dataclasses.replace(plan.dataset, test=Split(*(array[:0] for array in plan.dataset.test)))
    trial_plan = dataclasses.replace(plan, dataset=dataset, user_network=None)
    pickled_network = _pickle_network(plan.user_network)
    return [
        TrialProcess(state, trial_plan, pickled_network, gpus[index % len(gpus)] if gpus else None)
        for index in range(count)
    ]


def _pickle_network(user_network: UserNetwork | None) -> bytes:
    """Pickle it here, as loky would do so in a thread that drops the error's type and message."""
    try:
        return bytes(reduction.dumps(user_network))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The network cannot be sent to a worker process: {describe_error(error)}. Define it in a .py file, and "
            "pass that file's path."
        ) from error
