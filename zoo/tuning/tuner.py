"""The KerasTuner tuner of a search. Each instance runs its trials in a worker process of its own."""

import math
import time
from typing import Any

import keras_tuner
import msgspec
from keras_tuner.engine.trial import Trial, TrialStatus

from zoo.tuning import space
from zoo.tuning.oracle import LENGTH_KEY, NUMBER_KEY, RESULT_KEY
from zoo.tuning.state import SearchState, TrialResult
from zoo.tuning.workers import TrialProcess

_IDLE_SECONDS = 0.05


class SearchStoppedError(keras_tuner.errors.FatalError):
    """The process was stopped, because the search is over or was interrupted."""


class ProcessTuner(keras_tuner.Tuner):
    """Runs KerasTuner's search loop in a thread. `oracle` is the search's own, or a client of the chief's."""

    def __init__(self, oracle: Any, state: SearchState, process: TrialProcess, tuner_id: str) -> None:
        # The constructor requires a local oracle and a directory, neither of which is used.
        placeholder = keras_tuner.Oracle(oracle.objective)
        super().__init__(placeholder, directory="ram://zoo", tuner_id=tuner_id, executions_per_trial=state.limits.seeds)
        self.oracle, self.trial_count = oracle, 0
        self._state, self._process, self._is_idle = state, process, False

    def pre_create_trial(self) -> None:
        if self._is_idle:  # KerasTuner would poll without a pause
            time.sleep(_IDLE_SECONDS)
        if self._process.is_stopped:
            raise SearchStoppedError
        self._is_idle = True

    def run_trial(self, trial: Trial) -> list[dict[str, float | None]]:
        """Return the score of each execution. The executions differ in their seed, and share the data's splits."""
        self._is_idle, metadata = False, trial.hyperparameters.values
        values = space.decode_values(self._state.space, metadata)
        results: list[TrialResult] = []
        while len(results) < self.executions_per_trial and not any(result.error for result in results):
            results.append(self._process.train_trial(metadata[NUMBER_KEY], values, metadata[LENGTH_KEY], len(results)))
        if self._process.is_stopped:
            raise SearchStoppedError
        last = results[-1]
        summary = msgspec.structs.replace(
            last if last.error else results[0], seconds=sum(result.seconds for result in results)
        )
        metadata[RESULT_KEY] = msgspec.json.encode(summary).decode()
        self.trial_count += 1
        trial.message = last.error
        worst_score = -math.inf if self._state.direction == "max" else math.inf
        return [{"score": worst_score if result.error else result.score} for result in results]

    def on_trial_end(self, trial: Trial) -> None:
        if trial.message:  # raising `FailedTrialError` in `run_trial` would do this too, and print a traceback
            trial.status = TrialStatus.FAILED
        super().on_trial_end(trial)

    def save(self) -> None:
        """The oracle stores everything."""
