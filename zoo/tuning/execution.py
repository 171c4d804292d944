"""Run a search's trials until it is over: on this machine, as the chief, or as a worker of the chief."""

import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import TrialStatus

from zoo.data.messages import format_count
from zoo.system.interrupts import Interrupts
from zoo.system.progress import ProgressReporter
from zoo.training.plan import TrainingPlan
from zoo.tuning import distributed
from zoo.tuning.objective import format_score
from zoo.tuning.oracle import SuccessiveHalvingOracle, get_identity
from zoo.tuning.state import UNTUNED, SearchState, write_state
from zoo.tuning.tuner import ProcessTuner
from zoo.tuning.workers import TrialProcess

_POLL_SECONDS = 0.05


def run_trials(
    state: SearchState,
    plan: TrainingPlan,
    directory: Path,
    processes: list[TrialProcess],
    chief_address: str | None,
    interrupts: Interrupts,
    reporter: ProgressReporter,
) -> None:
    """Run the trials in `processes` or, as the chief, serve them to other machines."""
    oracle = SuccessiveHalvingOracle(state, plan, directory)
    with ExitStack() as stack:
        stack.callback(reporter.close_progress)
        server = chief_address and stack.enter_context(distributed.OracleServer(oracle, chief_address, reporter))
        stack.callback(write_state, directory, state)
        loops = stack.enter_context(_start_tuners(oracle, state, processes, "tuner"))
        stack.callback(oracle.close)
        while not oracle.is_over:
            reporter.update_progress(*oracle.get_progress(), _describe_progress(state))
            interrupts.check()
            _raise_loop_errors(loops)
            if server:
                server.check_workers()
            time.sleep(_POLL_SECONDS)
        if oracle.error:
            raise oracle.error
        interrupts.check()
        reporter.update_progress(1, 1, _describe_progress(state))


def work_for_chief(
    state: SearchState, plan: TrainingPlan, processes: list[TrialProcess], name: str, address: str
) -> int:
    """Run trials until the chief ends the search, and return their number."""
    client = distributed.OracleClient(keras_tuner.Oracle(keras_tuner.Objective("score", state.direction)), address)
    client.verify_identity(get_identity(state, plan), name)
    with _start_tuners(client, state, processes, f"{name}#{uuid.uuid4().hex}") as loops:  # a restarted worker is new
        while not any(loop.done() and not loop.exception() for loop in loops.values()):
            _raise_loop_errors(loops)
            statuses = [client.create_trial(tuner.tuner_id).status for tuner in loops]  # the heartbeat
            if TrialStatus.STOPPED in statuses:
                break
            time.sleep(min(client.timeout_seconds / 10, 0.5))
        return sum(tuner.trial_count for tuner in loops)


@contextmanager
def _start_tuners(
    oracle: Any, state: SearchState, processes: list[TrialProcess], name: str
) -> Iterator[dict[ProcessTuner, Future[None]]]:
    tuners = [ProcessTuner(oracle, state, process, f"{name}/{index}") for index, process in enumerate(processes)]
    threads = ThreadPoolExecutor(max(len(tuners), 1))
    try:
        yield {tuner: threads.submit(tuner.search) for tuner in tuners}
    finally:
        for process in processes:
            process.stop()
        threads.shutdown(wait=False)  # a thread may be waiting for a chief that has left


def _raise_loop_errors(loops: dict[ProcessTuner, Future[None]]) -> None:
    for loop in loops.values():
        if loop.done():
            loop.result()


def _describe_progress(state: SearchState) -> str:
    ended = [trial for trial in state.rank_trials() if trial.number != UNTUNED]
    text = f"{format_count(len(ended), 'trial')} done"
    if not ended or ended[0].score is None:
        return text
    return f"{text}, best {format_score(state.metric, ended[0].score)} after {ended[0].steps:,} steps"
